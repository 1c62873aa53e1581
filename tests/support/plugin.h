/* Traces tests/workloads/plugin_host.c, for tests that modify or corrupt the libraries it loads. */
#pragma once

#include <jansson.h>

#include "support/child.h"
#include "support/workload.h"

constexpr int PLUGIN_BYTES = 54321; /* a size that the dynamic loader never allocates */

struct traced_host {
    struct workload *host;
    struct child *tracer;
};

/* Copies a workload library to name in the temporary directory. Returns the path of the copy. */
const char *plugin_copy(const char *library, const char *name);
/* Moves the library's symbols and DWARF to debug_file, without adding a debuglink. */
void plugin_split_debug_info(const char *library, const char *debug_file);
/* Returns the build ID that readelf prints for path. */
const char *read_build_id(const char *path);

/* Attaches before any library is loaded. options and environment apply to the tracer. */
struct traced_host plugin_host_trace(const char *const *libraries, const char *const *options,
                                     const char *const *environment);
json_t *plugin_host_report(struct traced_host traced);
/* Makes library leak PLUGIN_BYTES and returns the process object of the final report. */
json_t *plugin_trace(const char *library, const char *const *options);
