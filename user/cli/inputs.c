#include "cli/inputs.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

int inputs_load(const struct options *options, struct suppressions **result, struct error *error) {
    for (size_t i = 0; i < options->debug_dirs.count; i++) {
        const char *path = options->debug_dirs.items[i];
        auto_close int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (fd < 0)
            return error_set(error, -errno,
                             "cannot read --debug-dir %s: %s; expected a directory of debug files", path,
                             strerror(errno));
    }
    scoped(suppressions_free) struct suppressions *suppressions = suppressions_new();
    for (size_t i = 0; i < options->suppress_files.count; i++) {
        int code = suppressions_load(suppressions, options->suppress_files.items[i], error);
        if (code < 0)
            return code;
    }
    *result = take_ptr(suppressions);
    return 0;
}
