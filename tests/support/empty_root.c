#include "support/empty_root.h"

#include <unistd.h>

#include "support/child.h"
#include "support/environment.h"

#define INSTALL_DIRECTORY "/any where/$it; likes"

const char *empty_root_get_path(const char *path) {
    const char *root = get_temp_path("root"), *directory = format_string("%s%s", root, INSTALL_DIRECTORY);
    if (access(root, F_OK) != 0) {
        (void)child_check_output(ARGS("mkdir", "-p", directory));
        (void)child_check_output(ARGS("tar", "-xf", get_build_path("portable/archive.tar.gz"),
                                      "--strip-components=1", "-C", directory));
        if (symlink(INSTALL_DIRECTORY "/unfreed", format_string("%s/link", root)) < 0)
            fail_test("cannot link to the archive's program");
    }
    return format_string("%s%s", root, path);
}

const char *const *empty_root_build_command(bool with_mounts, const char *const *arguments) {
    require_root();
    const char *mount =
        "for tree in proc sys dev; do mkdir -p $0/$tree; mount --rbind /$tree $0/$tree; done;";
    const char *script = format_string("%s exec chroot $0 /link \"$@\"", with_mounts ? mount : "");
    return args_join(ARGS("unshare", "--mount", "sh", "-ec", script, empty_root_get_path("")), arguments);
}
