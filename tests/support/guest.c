#include "support/guest.h"

#include <stdlib.h>
#include <string.h>

#include "support/environment.h"

void guest_move_to_cgroup(pid_t pid, const char *cgroup) {
    require_guest();
    const char *directory = format_string("/sys/fs/cgroup%s", cgroup);
    (void)child_check_output(ARGS("mkdir", "-p", directory));
    write_file(format_string("%s/cgroup.procs", directory), format_string("%d", pid));
}

const char *const *guest_wrap_in_container(const char *const *argv) {
    static const char *const host_script =
        "cgroup=/sys/fs/cgroup/docker/" GUEST_CONTAINER_ID "\n"
        "mkdir -p $cgroup && echo $$ >$cgroup/cgroup.procs\n"
        "exec unshare --pid --mount --net --cgroup --kill-child sh -ec \"$@\"";
    static const char *const container_script = "mount -t tmpfs root /mnt\n"
                                                "cp --parents $(ldd \"$0\" | grep -o '/[^ ]*') /mnt\n"
                                                "cp \"$0\" /mnt/contained\n"
                                                "exec chroot --userspec=1234:1234 /mnt /contained \"$@\"";
    require_guest();
    return args_join(ARGS("sh", "-ec", host_script, "runtime", container_script), argv);
}

static pid_t find_container_pid(pid_t runtime) {
    const char *children = read_file(format_string("/proc/%d/task/%d/children", runtime, runtime));
    pid_t pid = children ? (pid_t)strtol(children, nullptr, 10) : 0;
    const char *comm = read_file(format_string("/proc/%d/comm", pid));
    return comm && strcmp(comm, "contained\n") == 0 ? pid : 0;
}

pid_t guest_get_container_pid(const struct child *runtime) {
    pid_t pid;
    wait_until((pid = find_container_pid(runtime->pid)));
    return pid;
}

pid_t guest_start_unit(const char *unit, const char *const *options, const char *const *argv) {
    require_guest();
    const char *const *run = ARGS("systemd-run", "--collect", "--service-type=exec", "--unit", unit);
    (void)child_check_output(args_join(args_join(run, options), argv));
    return guest_get_unit_pid(unit);
}

pid_t guest_get_unit_pid(const char *unit) {
    return parse_pid(guest_get_unit_property(unit, "MainPID"));
}

const char *guest_get_unit_property(const char *unit, const char *name) {
    require_guest();
    const char *value = child_check_output(ARGS("systemctl", "show", "--value", "--property", name, unit));
    return format_string("%.*s", (int)strcspn(value, "\n"), value);
}
