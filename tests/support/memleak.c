#include "support/memleak.h"

#include <glob.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "support/environment.h"

static void find_kernel_headers(void) {
    struct utsname system;
    (void)uname(&system);
    if (getenv("BCC_KERNEL_SOURCE") ||
        access(format_string("/lib/modules/%s/build", system.release), R_OK) == 0)
        return;

    /*
     * memleak uses only stable types, so any kernel's headers work after merging Debian's two header trees.
     */
    glob_t found;
    if (glob("/usr/src/linux-headers-*-common", 0, nullptr, &found) != 0)
        skip_test("memleak-bpfcc needs linux-headers-amd64; `sudo make bench` installs it");
    const char *common = found.gl_pathv[0], *merged = get_temp_path("headers");
    const char *specific = format_string("%.*samd64", (int)(strlen(common) - strlen("common")), common);
    (void)mkdir(merged, 0755);
    child_check_output(
        ARGS("cp", "-rsn", format_string("%s/.", specific), format_string("%s/.", common), merged));
    (void)setenv("BCC_KERNEL_SOURCE", merged, 1);
    globfree(&found);
}

void memleak_prepare(void) {
    find_kernel_headers();
    child_check_output(ARGS("cp", "/lib/x86_64-linux-gnu/libc.so.6", get_temp_path("libc.so.6")));
    (void)setenv("LD_LIBRARY_PATH", get_temp_path(""), 1);
}

static bool is_in_report_sleep(const struct child *memleak) {
    if (memleak->has_exited)
        fail_test("memleak-bpfcc exited unexpectedly%s", children_describe());
    const char *call = read_file(format_string("/proc/%d/syscall", memleak->pid));
    return call && strtol(call, nullptr, 10) == SYS_clock_nanosleep;
}

struct child *memleak_attach(pid_t pid) {
    require_root();
    struct child *memleak =
        child_start(ARGS(require_program("memleak-bpfcc"), "-O", get_temp_path("libc.so.6"), "-p",
                         format_string("%d", pid), "3600"),
                    &(struct child_options){.environment = ARGS("PYTHONUNBUFFERED=1")});
    /* memleak prints this line before it attaches. */
    child_wait_for_text(memleak, &memleak->out, "Attaching to pid");
    wait_until(is_in_report_sleep(memleak));
    return memleak;
}

void memleak_stop(struct child *memleak) {
    child_signal(memleak, SIGINT);
    child_wait(memleak);
}
