/* `make install`, `make uninstall` and the package, all under the test's temporary directory. */
#include <unistd.h>

#include "base/version.h"
#include "support/harness.h"

static const char *const installed[] = {
    "/usr/bin/unfreed",
    "/usr/share/man/man1/unfreed.1",
    "/usr/share/bash-completion/completions/unfreed",
    "/_unfreed",
    "/lib/systemd/system/unfreed.service",
    "/etc/unfreed/unfreed.conf",
    "/usr/share/unfreed/alerts.yml",
    "/usr/share/unfreed/fleet-rules.yml",
};

static void run_make(const char *goal) {
    struct child *run =
        child_run(ARGS("make", "-C", get_source_path(""), goal, "PREFIX=/usr", "CHECK_PACKAGES=no",
                       format_string("BUILD=%s", get_build_path(".")), "--old-file",
                       get_build_path("./unfreed"), format_string("DESTDIR=%s", get_temp_path("a root"))),
                  &(struct child_options){.environment = ARGS("MAKEFLAGS=")});
    cr_assert_eq(run->status, 0, "%s", run->err.text);
}

static const char *list_installed_files(void) {
    return child_check_output(ARGS("find", get_temp_path("a root"), "!", "-type", "d"));
}

Test(packaging, uninstall_reverts_install_and_preserves_edited_config) {
    run_make("install");
    for (size_t i = 0; i < COUNT_OF(installed); i++)
        expect_contains(list_installed_files(), installed[i]);
    run_make("uninstall");
    cr_expect_str_empty(list_installed_files());

    const char *config = get_temp_path("a root/etc/unfreed/unfreed.conf");
    run_make("install");
    write_file(config, "top = 1\n");
    run_make("install");
    run_make("uninstall");
    cr_expect_str_eq(list_installed_files(), format_string("%s\n", config));
    cr_expect_str_eq(read_file(config), "top = 1\n");
}

Test(packaging, package_has_all_files_and_dependencies) {
    const char *package = get_build_path("deb/unfreed.deb");
    const char *contents = child_check_output(ARGS("dpkg-deb", "--contents", package));
    for (size_t i = 0; i < COUNT_OF(installed); i++)
        expect_contains(contents, installed[i]);
    expect_contains(child_check_output(ARGS("dpkg-deb", "--field", package, "Depends")), "libbpf1");
    cr_expect_str_eq(child_check_output(ARGS("dpkg-deb", "--info", package, "conffiles")),
                     "/etc/unfreed/unfreed.conf\n");
}

Test(packaging, the_unit_is_valid_and_sandboxed) {
    const char *root = get_temp_path("root");
    const char *unit = get_temp_path("unfreed.service");
    const char *analyze = require_program("systemd-analyze");
    (void)child_check_output(ARGS("dpkg-deb", "--extract", get_build_path("deb/unfreed.deb"), root));
    write_file(unit, child_check_output(ARGS("sed", format_string("s|=/usr/bin/|=%s/usr/bin/|", root),
                                             format_string("%s/lib/systemd/system/unfreed.service", root))));

    struct child *verify = child_run(ARGS(analyze, "verify", "--man=no", unit), nullptr);
    cr_expect_eq(verify->status, 0);
    cr_expect_null(strstr(verify->err.text, "unfreed.service"), "%s", verify->err.text);
    struct child *security =
        child_run(ARGS(analyze, "security", "--offline=yes", "--threshold=40", unit), nullptr);
    cr_expect_eq(security->status, 0, "%s", security->out.text);
}

Test(packaging, image_is_self_contained_and_matches_manifest) {
    require_root();
    const char *script =
        "cd \"$1\" && tar -xf \"$0\" && cat index.json && mkdir root\n"
        "tar -C root -xf \"$(ls -S blobs/sha256/* | head -n 1)\" && chroot root /usr/bin/unfreed --version";
    const char *output = child_check_output(
        ARGS("sh", "-ec", script, get_build_path("unfreed-image.tar"), get_temp_directory()));
    expect_contains(output, "\"localhost/unfreed:" UNFREED_VERSION "\"");
    expect_contains(output, "\nunfreed " UNFREED_VERSION);
    expect_contains(read_file(get_source_path("packaging/kubernetes/unfreed.yaml")),
                    "image: localhost/unfreed:" UNFREED_VERSION "\n");
}

Test(packaging, check_prints_settings_or_invalid_line) {
    const char *config = get_temp_path("unfreed.conf");
    write_file(config, "Top = 3\nmax-overhead = 2\n");
    struct child *good = unfreed_run(ARGS("watch", "--check", "--config", config, "--max-overhead", "7"));
    cr_expect_eq(good->status, 0);
    expect_contains(good->out.text, "\ntop = 3\n");
    expect_contains(good->out.text, "\nmax_overhead = 7%\n");

    write_file(config, "\ntop = many\n");
    struct child *bad = unfreed_run(ARGS("watch", "--check", "--config", config));
    cr_expect_eq(bad->status, 2);
    expect_contains(bad->err.text, "unfreed.conf:2: top: invalid count \"many\"");
}
