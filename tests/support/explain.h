/* Runs `unfreed explain` and queries its JSON output. */
#pragma once

#include <jansson.h>
#include <sys/types.h>

/* Both fail the test on a nonzero exit status. --max-pause is none unless options sets it. */
json_t *explain_process(pid_t pid, const char *const *options);
json_t *explain_core(const char *path, const char *const *options);

/* Looks up a holder by its root's name, or by the root's kind if it has no name. */
json_t *explanation_find_holder(const json_t *explanation, const char *root);
json_t *explanation_get_holder(const json_t *explanation, const char *root);
json_t *explanation_get_type(const json_t *explanation, const char *name);
/* Formats a holder path without byte sizes, as in "g_retry > 100 > 100 Session". */
const char *format_holder_path(const json_t *path);
