/* Queries JSON reports. A missing value fails the test, except in functions with "find" in the name. */
#pragma once

#include <jansson.h>
#include <sys/types.h>

json_t *report_parse(const char *text);

/* path is a dot-separated list of keys and indexes: "dropped.events", "stack.0.function". */
json_t *json_get_field(const json_t *json, const char *path);
json_t *json_find_field(const json_t *json, const char *path);
long long json_get_integer(const json_t *json, const char *path);
double json_get_real(const json_t *json, const char *path);
const char *json_get_string(const json_t *json, const char *path);

/* Returns the process with this PID that has the highest instance number. */
json_t *report_get_process(const json_t *report, pid_t pid);
json_t *find_process(const json_t *report, pid_t pid);
json_t *get_named_thread(const json_t *process, const char *name);
json_t *find_warning(const json_t *process, const char *code);
bool uses_allocator(const json_t *process, const char *allocator);

/* Returns the index of the innermost frame of function, or -1. "f" also matches the C++ name "f(int)". */
int find_frame_index(const json_t *site, const char *function);
/* Returns the site whose stack contains function. Fails unless there is exactly one. */
json_t *get_unique_site(const json_t *process, const char *function);

struct matched_totals {
    long long bytes, blocks, allocated_bytes, allocated_blocks, site_count;
};

/* Sums the sites of this kind ("heap", "mmap") whose stacks contain function. */
struct matched_totals sum_matching_sites(const json_t *process, const char *kind, const char *function);
/* Formats the totals, warnings and first 12 sites, for failure messages. */
const char *process_describe(const json_t *process);
