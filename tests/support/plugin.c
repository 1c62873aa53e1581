#include "support/plugin.h"

#include <string.h>

#include "support/environment.h"
#include "support/report.h"
#include "support/tracer.h"

const char *plugin_copy(const char *library, const char *name) {
    const char *path = get_temp_path(name);
    child_check_output(ARGS("install", "-D", workload_get_path(library, nullptr), path));
    return path;
}

void plugin_split_debug_info(const char *library, const char *debug_file) {
    child_check_output(ARGS("install", "-D", library, debug_file));
    child_check_output(ARGS("objcopy", "--only-keep-debug", "--compress-debug-sections", debug_file));
    child_check_output(ARGS("strip", library));
}

const char *read_build_id(const char *path) {
    static const char label[] = "Build ID: ";
    const char *found = strstr(child_check_output(ARGS("readelf", "-n", path)), label);
    if (!found)
        fail_test("%s has no build id", path);
    found += strlen(label);
    return format_string("%.*s", (int)strcspn(found, "\n"), found);
}

struct traced_host plugin_host_trace(const char *const *libraries, const char *const *options,
                                     const char *const *environment) {
    require_root();
    struct workload *host = workload_new("plugin_host", nullptr);
    host->argv = args_join(host->argv, libraries);
    workload_spawn(host);
    struct child *tracer =
        child_start(tracer_build_command(args_join(options, ARGS("-p", format_string("%d", host->pid)))),
                    &(struct child_options){.environment = environment});
    tracer_wait_until_ready(tracer);
    return (struct traced_host){host, tracer};
}

json_t *plugin_host_report(struct traced_host traced) {
    return report_get_process(tracer_request_report(traced.tracer), traced.host->pid);
}

json_t *plugin_trace(const char *library, const char *const *options) {
    struct traced_host traced = plugin_host_trace(ARGS(library), options, nullptr);
    workload_run_step(traced.host, "load 0");
    workload_run_step(traced.host, "run 0 %d", PLUGIN_BYTES);
    return report_get_process(tracer_stop(traced.tracer), traced.host->pid);
}
