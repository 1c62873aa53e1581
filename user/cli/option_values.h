/* The setters of the option table: each parses one kind of value. */
#pragma once

#include "cli/option_table.h"

typedef int option_setter(struct options *options, const struct option_spec *spec, const char *value,
                          struct error *error);

/* These store the value at spec->field_offset. */
option_setter set_true, set_false;                                         /* bool */
option_setter set_text, set_text_once;                                     /* const char * */
option_setter add_text;                                                    /* text_list */
option_setter set_size, set_positive_size, set_record_limit;               /* uint64_t bytes */
option_setter set_time, set_positive_time, set_interval, set_time_or_none; /* uint64_t nanoseconds */
option_setter set_seconds;                                                 /* double */
option_setter set_positive_count, set_top;                                 /* uint64_t */

option_setter add_match, set_listen; /* const char *, stored after validation */

option_setter add_pids, add_only, set_patch, add_allocator, set_events, set_overhead, set_format, set_view,
    set_weight;
