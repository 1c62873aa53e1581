/* Targets with their own root and PID namespace, and a tracer in its own PID namespace. */
/* workloads: libalpha.so libomega.so plugin_host */
#include "support/plugin.h"
#include "support/stack.h"

/* On the host, each of these paths is a different file. */
#define PROGRAM "/usr/bin/env"
#define LIBRARY "/usr/lib/x86_64-linux-gnu/libz.so.1"

/* The layers are on two file systems, so that stat() and /proc/PID/maps report different file identities. */
static const char enter_container[] =
    "cd \"$1\" && mkdir top root && mount -t tmpfs none top && mkdir top/upper top/work &&"
    "mount -t overlay -o lowerdir=image,upperdir=top/upper,workdir=top/work none root &&"
    "cd root && mkdir old && pivot_root . old && exec " PROGRAM " " LIBRARY " /upgraded.so";

static void copy_to_image(const char *file, const char *path) {
    child_check_output(ARGS("install", "-D", file, get_temp_path(format_string("image%s", path))));
}

/* The library is stripped, and only the image has its debug file. */
static void build_image(void) {
    copy_to_image("/lib/ld-musl-x86_64.so.1", "/lib/ld-musl-x86_64.so.1");
    copy_to_image(workload_get_path("plugin_host", "musl"), PROGRAM);
    copy_to_image(workload_get_path("libalpha.so", "musl"), LIBRARY);
    copy_to_image(workload_get_path("libomega.so", "musl"), "/upgraded.so");
    const char *debug_file = get_temp_path("image/usr/lib/debug/usr/lib/x86_64-linux-gnu/plugin.debug");
    plugin_split_debug_info(get_temp_path("image" LIBRARY), debug_file);
    child_check_output(ARGS("objcopy", "--add-gnu-debuglink", debug_file, get_temp_path("image" LIBRARY)));
}

static pid_t get_only_child(pid_t parent) {
    return parse_pid(read_file(format_string("/proc/%d/task/%d/children", parent, parent)));
}

static struct workload *start_container(void) {
    require_root();
    struct workload *host = workload_new("plugin_host", "musl");
    host->argv = ARGS("unshare", "--mount", "--pid", "--fork", "--kill-child", "sh", "-c", enter_container,
                      "sh", get_temp_path(""));
    workload_spawn(host);
    cr_assert_eq(host->pid, 1);
    host->pid = get_only_child(host->child->pid);
    return host;
}

Test(containers, running_target_is_symbolized_from_container_files) {
    build_image();
    struct workload *host = start_container();
    workload_run_step(host, "load 1");
    const char *container_root = format_string("/proc/%d/root", host->pid);
    child_check_output(ARGS("install", workload_get_path("libalpha.so", "musl"),
                            format_string("%s/upgraded.so", container_root)));
    struct child *tracer = tracer_attach(host->pid, nullptr);
    workload_run_step(host, "load 0");
    workload_run_step(host, "run 0 %d", PLUGIN_BYTES);
    workload_run_step(host, "run 1 %d", PLUGIN_BYTES + 1);

    json_t *process = report_get_process(tracer_stop(tracer), host->pid);
    cr_expect(uses_allocator(process, "musl"));
    expect_integer(process, "inner_pid", 1);
    expect_contains(read_file(format_string("/proc/%d/cgroup", host->pid)),
                    format_string(":%s\n", json_get_string(process, "cgroup")));
    json_t *site = get_site_by_bytes(process, PLUGIN_BYTES);
    expect_stack(site, true, "malloc < inlined_leak < alpha_leak < plugin_run < run < * < main < *");
    cr_expect_str_eq(json_get_string(get_function_frame(site, "alpha_leak"), "module"), LIBRARY);
    cr_expect_str_eq(json_get_string(get_function_frame(site, "main"), "module"), PROGRAM);
    expect_stack(get_site_by_bytes(process, PLUGIN_BYTES + 1), true,
                 "malloc < inlined_leak < omega_leak < *");
}

Test(containers, exited_target_is_symbolized_from_container_files) {
    build_image();
    struct workload *host = start_container();
    struct child *tracer = tracer_attach(host->pid, nullptr);
    child_signal(tracer, SIGSTOP);
    workload_run_step(host, "load_run_unload 0 %d", PLUGIN_BYTES);
    workload_finish(host);
    child_signal(tracer, SIGCONT);
    expect_stack(
        get_site_by_bytes(report_get_process(tracer_read_final_report(tracer), host->pid), PLUGIN_BYTES),
        true, "malloc < inlined_leak < alpha_leak < plugin_run < run < *");
}

Test(containers, symlinks_do_not_escape_the_root) {
    build_image();
    const char *debug_file = get_temp_path("image/usr/lib/debug/usr/lib/x86_64-linux-gnu/plugin.debug");
    cr_assert_eq(rename(debug_file, get_temp_path("outside.debug")), 0);
    cr_assert_eq(symlink(get_temp_path("outside.debug"), debug_file), 0);
    cr_assert_eq(symlink(format_string("../../../../../../../../..%s", get_temp_path("outside.debug")),
                         get_temp_path("image/usr/lib/x86_64-linux-gnu/plugin.debug")),
                 0);
    struct workload *host = start_container();
    struct child *tracer = tracer_attach(host->pid, nullptr);
    workload_run_step(host, "load_run_unload 0 %d", PLUGIN_BYTES);
    expect_stack(get_site_by_bytes(report_get_process(tracer_stop(tracer), host->pid), PLUGIN_BYTES), true,
                 "malloc < \\? < plugin_run < run < *");
}

Test(containers, a_tracer_in_a_pid_namespace_uses_its_own_pids) {
    build_image();
    require_root();
    struct workload *host = workload_new("plugin_host", "musl");
    const char *const *outer = ARGS("unshare", "--pid", "--fork", "--kill-child", "--mount-proc");
    const char *const *inner = ARGS("--", "unshare", "--mount", "--pid", "--fork", "sh", "-c",
                                    enter_container, "sh", get_temp_path(""));
    struct child *tracer = child_start(args_join(outer, tracer_build_command(inner)),
                                       &(struct child_options){.control_fd = host->peer_fd});
    workload_read_handshake(host);
    workload_run_step(host, "load_run_unload 0 %d", PLUGIN_BYTES);
    /* The kernel lists a process's ids from the outermost namespace inwards. */
    const char *status = read_file(
        format_string("/proc/%d/status", get_only_child(get_only_child(get_only_child(tracer->pid)))));
    char *ids = strstr(status, "NSpid:") + strlen("NSpid:");
    (void)strtol(ids, &ids, 10);
    pid_t pid = parse_pid(ids);
    workload_finish(host);

    json_t *process = report_get_process(tracer_read_final_report(tracer), pid);
    expect_integer(process, "inner_pid", 1);
    expect_integer(process, "threads.0.tid", pid);
    expect_stack(get_site_by_bytes(process, PLUGIN_BYTES), true, "malloc < inlined_leak < alpha_leak < *");
}
