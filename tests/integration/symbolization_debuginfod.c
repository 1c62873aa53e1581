/* Debug files from Debian's debuginfod server, and an unresponsive server. Both are on loopback. */
/* workloads: libalpha.so libomega.so plugin_host */
#include <arpa/inet.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "support/plugin.h"
#include "support/stack.h"

static int listen_on_loopback(int *port) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof(address);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    cr_assert(bind(fd, (struct sockaddr *)&address, size) == 0 && listen(fd, 8) == 0 &&
              getsockname(fd, (struct sockaddr *)&address, &size) == 0);
    *port = ntohs(address.sin_port);
    return fd;
}

static const char *const *build_client_environment(int port) {
    return args_join(ARGS(format_string("DEBUGINFOD_URLS=http://127.0.0.1:%d", port),
                          format_string("DEBUGINFOD_CACHE_PATH=%s", get_temp_path("cache")), "no_proxy=*"),
                     nullptr);
}

/* The server binds to all addresses, so the test runs in a network namespace with only loopback. */
static void enter_network_namespace(void) {
    require_root();
    cr_assert_eq(unshare(CLONE_NEWNET), 0);
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING};
    cr_assert_eq(ioctl(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), SIOCSIFFLAGS, &loopback), 0);
}

TestSuite(debuginfod, .init = enter_network_namespace);

Test(debuginfod, symbolizes_stripped_library) {
    const char *library = plugin_copy("libalpha.so", "plugin.so");
    const char *debug_file = get_temp_path("served/plugin.debug");
    child_check_output(ARGS(require_program("dwz"), "-m", get_temp_path("shared.debug"), "-M",
                            "/absent/shared.debug", library, plugin_copy("libomega.so", "other.so")));
    plugin_split_debug_info(library, debug_file);
    cr_assert_eq(rename(get_temp_path("shared.debug"), get_temp_path("served/shared.debug")), 0);
    const int port = 8002;
    struct child *server =
        child_start(ARGS(require_program("debuginfod"), "-vvv", "-c", "1", "-p", format_string("%d", port),
                         "-d", get_temp_path("index"), "-F", get_temp_path("served")),
                    &(struct child_options){.environment = ARGS("DEBUGINFOD_URLS=")});
    child_wait_for_text(server, &server->err, format_string("file=%s", debug_file));
    child_wait_for_text(server, &server->err, format_string("file=%s", get_temp_path("served/shared.debug")));

    struct traced_host traced = plugin_host_trace(ARGS(library), nullptr, build_client_environment(port));
    workload_run_step(traced.host, "load_run_unload 0 %d", PLUGIN_BYTES);
    json_t *process;
    wait_until(!find_warning(process = plugin_host_report(traced), "debuginfod_pending"));
    expect_stack(get_site_by_bytes(process, PLUGIN_BYTES), true,
                 "malloc < inlined_leak < alpha_leak < plugin_run < *");
}

Test(debuginfod, unresponsive_server_does_not_block_tracing) {
    const char *library = plugin_copy("libalpha.so", "plugin.so");
    child_check_output(ARGS("strip", library));
    int port;
    int server = listen_on_loopback(&port);
    struct traced_host traced = plugin_host_trace(ARGS(library), nullptr, build_client_environment(port));
    workload_run_step(traced.host, "load 0");
    workload_run_step(traced.host, "run 0 %d", PLUGIN_BYTES);
    expect_warning(plugin_host_report(traced), "debuginfod_pending", library);
    wait_until(children_poll(server, 100));

    for (int i = 0; i < 1000; i++)
        workload_run_step(traced.host, "run 0 1");
    json_t *report = tracer_stop(traced.tracer);
    expect_live(report_get_process(report, traced.host->pid), "plugin_run", PLUGIN_BYTES + 1000, 1001);
    expect_integer(report, "dropped.events", 0);
}
