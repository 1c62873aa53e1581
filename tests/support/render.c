#include "support/render.h"

#include "analysis/findings.h"
#include "support/environment.h"

const char *render_snapshot(const struct format *output_format, struct snapshot *snapshot,
                            const struct selection *selection) {
    const char *path = get_temp_path("rendered");
    struct error error;
    findings_add(snapshot);
    scoped(output_free) struct output *output = nullptr;
    if (output_open(path, output_format, selection ? selection : &(struct selection){0}, &output, &error) <
            0 ||
        output_write_report(output, snapshot, &error) < 0)
        fail_test("%s", error.message);
    return read_file(path);
}
