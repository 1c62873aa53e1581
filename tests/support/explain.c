#include "support/explain.h"

#include <string.h>

#include "support/environment.h"
#include "support/report.h"
#include "support/tracer.h"

json_t *explain_core(const char *path, const char *const *options) {
    struct child *run =
        unfreed_run(args_join(ARGS("explain", "-f", "json", "--max-pause", "none", path), options));
    if (run->status != 0)
        fail_test("explain exited with status %d: %s", run->status, run->err.text);
    return report_parse(run->out.text);
}

json_t *explain_process(pid_t pid, const char *const *options) {
    require_root();
    return explain_core(format_string("--pid=%d", pid), options);
}

static const char *get_root_name(const json_t *link) {
    return json_get_string(link, json_find_field(link, "name") ? "name" : "kind");
}

json_t *explanation_find_holder(const json_t *explanation, const char *root) {
    const json_t *holders = json_get_field(explanation, "holders");
    for (size_t i = 0; i < json_array_size(holders); i++)
        if (strcmp(get_root_name(json_get_field(json_array_get(holders, i), "held_by.0")), root) == 0)
            return json_array_get(holders, i);
    return nullptr;
}

json_t *explanation_get_holder(const json_t *explanation, const char *root) {
    json_t *holder = explanation_find_holder(explanation, root);
    if (!holder)
        fail_test("no holder %s in %.3000s", root, json_dumps(explanation, 0));
    return holder;
}

json_t *explanation_get_type(const json_t *explanation, const char *name) {
    const json_t *types = json_get_field(explanation, "types");
    for (size_t i = 0; i < json_array_size(types); i++) {
        const char *type = json_string_value(json_get_field(json_array_get(types, i), "type"));
        if (type && strcmp(type, name) == 0)
            return json_array_get(types, i);
    }
    fail_test("no type %s in %.3000s", name, json_dumps(types, 0));
}

const char *format_holder_path(const json_t *path) {
    const char *outline = get_root_name(json_get_field(path, "0"));
    for (size_t i = 1; i < json_array_size(path); i++) {
        const json_t *link = json_array_get(path, i);
        const char *type = json_string_value(json_find_field(link, "type"));
        outline = format_string("%s > %lld%s%s", outline, json_get_integer(link, "blocks"), type ? " " : "",
                                type ? type : "");
    }
    return outline;
}
