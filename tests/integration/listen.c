/* Tests --listen with Prometheus, pprof and curl, and with slow or malformed clients. */
/* workloads: basic */
#include <arpa/inet.h>
#include <unistd.h>

#include "base/clock.h"
#include "support/harness.h"

static struct workload *workload;
static struct child *tracer;
static uint16_t port;

static uint16_t wait_for_port(struct child *child, const char *text) {
    child_wait_for_text(child, &child->err, text);
    return (uint16_t)strtoul(strstr(child->err.text, text) + strlen(text), nullptr, 10);
}

static const char *build_url(const char *path) {
    return format_string("http://127.0.0.1:%u%s", port, path);
}

static const char *run_curl(const char *const *arguments) {
    return child_check_output(args_join(ARGS(require_program("curl"), "-sS", "--noproxy", "*"), arguments));
}

static const char *get_http_status(const char *const *arguments) {
    return run_curl(args_join(ARGS("-o", "/dev/null", "-w", "%{http_code}"), arguments));
}

static void leak_and_expect_total(int total_bytes) {
    workload_run_step(workload, "leak 10 300");
    expect_live(report_get_process(tracer_request_report(tracer), workload->pid), "leak", total_bytes,
                total_bytes / 300);
}

static void wait_for_leak_metric(int bytes) {
    wait_until(
        strstr(run_curl(ARGS(build_url("/metrics"))), format_string("function=\"leak\"} %d\n", bytes)));
}

static void start_listener(void) {
    workload = workload_start("basic", nullptr);
    tracer = tracer_attach(workload->pid, ARGS("--listen", "0"));
    port = wait_for_port(tracer, "listening on http://127.0.0.1:");
}

Test(listen, prometheus_scrapes_metrics, .init = start_listener) {
    leak_and_expect_total(3000);
    wait_for_leak_metric(3000);
    write_file(get_temp_path("prometheus.yml"),
               format_string(
                   "global: {scrape_interval: 500ms}\n"
                   "rule_files: ['%s']\n"
                   "scrape_configs: [{job_name: unfreed, static_configs: [{targets: ['127.0.0.1:%u']}]}]\n",
                   get_source_path("packaging/alerts.yml"), port));
    struct child *prometheus =
        child_start(ARGS(require_program("prometheus"), "--config.file", get_temp_path("prometheus.yml"),
                         "--storage.tsdb.path", get_temp_path("data"), "--web.listen-address", "127.0.0.1:0"),
                    nullptr);
    const char *api = format_string("http://127.0.0.1:%u/api/v1/query",
                                    wait_for_port(prometheus, "\"Listening on\" address=127.0.0.1:"));
    child_wait_for_text(prometheus, &prometheus->err, "ready to receive web requests");

    const char *query =
        format_string("query=unfreed_site_live_bytes{function='leak',pid='%d'}", workload->pid);
    json_t *result = nullptr;
    wait_until((result = json_find_field(report_parse(run_curl(ARGS("--data-urlencode", query, api))),
                                         "data.result.0")) ||
               children_poll(-1, 200));
    cr_expect_str_eq(json_get_string(result, "value.1"), "3000");
}

Test(listen, the_alerts_fire_as_documented) {
    struct child *promtool = child_run(ARGS(require_program("promtool"), "test", "rules",
                                            get_source_path("tests/integration/alerts.yml"),
                                            get_source_path("tests/integration/fleet-rules.yml")),
                                       nullptr);
    cr_expect_eq(promtool->status, 0, "%s%s", promtool->out.text, promtool->err.text);
}

static const char *run_pprof_top(const char *path) {
    struct child_options options = {.environment =
                                        ARGS(format_string("PPROF_TMPDIR=%s", get_temp_directory()))};
    struct child *pprof =
        child_run(ARGS(require_program("go"), "tool", "pprof", "-top", "-unit=B", build_url(path)), &options);
    cr_assert_eq(pprof->status, 0, "%s", pprof->err.text);
    return pprof->out.text;
}

/* Parca graphs a profile with a duration as a rate, and stores its samples under its timestamp. */
Test(listen, profile_has_the_time_of_the_request_and_no_duration, .init = start_listener) {
    leak_and_expect_total(3000);
    wait_for_leak_metric(3000);
    const char *script = "import gzip, sys\n"
                         "data, fields = iter(gzip.open(sys.argv[1]).read()), {}\n"
                         "def read_varint():\n"
                         "    byte = next(data, 0)\n"
                         "    return byte if byte < 128 else byte - 128 + (read_varint() << 7)\n"
                         "while tag := read_varint():\n"
                         "    fields[tag >> 3] = value = read_varint()\n"
                         "    for _ in range(value if tag & 7 == 2 else 0): next(data)\n"
                         "print(fields[9], 10 in fields, end='')";
    for (const char *const *path = ARGS("/debug/pprof/heap", "/debug/pprof/allocs"); *path; path++) {
        uint64_t start_ms = clock_realtime_ns() / NS_PER_MS;
        run_curl(ARGS("-o", get_temp_path("profile"), build_url(*path)));
        uint64_t end_ms = clock_realtime_ns() / NS_PER_MS;
        char *has_duration;
        uint64_t time_ms =
            strtoull(child_check_output(ARGS("/usr/bin/python3", "-c", script, get_temp_path("profile"))),
                     &has_duration, 10) /
            NS_PER_MS;
        cr_expect(time_ms >= start_ms && time_ms <= end_ms, "%s", *path);
        cr_expect_str_eq(has_duration, " False");
    }
}

Test(listen, pprof_fetches_all_processes_or_one) {
    struct workload *other = workload_start("basic", nullptr);
    workload = workload_start("basic", nullptr);
    tracer =
        tracer_attach(workload->pid, ARGS("-p", format_string("%d", other->pid), "--listen", "localhost:0"));
    port = wait_for_port(tracer, "listening on http://127.0.0.1:");
    expect_contains(run_pprof_top("/debug/pprof/heap"), "of 0 total");

    workload_run_step(other, "hold 1 500");
    leak_and_expect_total(3000);
    wait_for_leak_metric(3000);
    expect_contains(run_pprof_top("/debug/pprof/heap"), "of 3500B total");
    const char *one = run_pprof_top(format_string("/debug/pprof/heap?pid=%d", workload->pid));
    expect_contains(one, "of 3000B total");
    expect_contains(one, " leak\n");

    workload_run_step(other, "churn 10 100");
    leak_and_expect_total(6000);
    wait_for_leak_metric(6000);
    const char *allocated = run_pprof_top("/debug/pprof/allocs");
    expect_contains(allocated, "Type: alloc_space");
    expect_contains(allocated, "of 7500B total");
}

Test(listen, returns_expected_http_status_codes, .init = start_listener) {
    cr_expect_str_eq(get_http_status(ARGS(build_url("/metrics"))), "200");
    cr_expect_str_eq(get_http_status(ARGS(build_url("/healthz"))), "200");
    cr_expect_str_eq(get_http_status(ARGS("--head", build_url("/metrics"))), "200");
    cr_expect_str_eq(get_http_status(ARGS("--data", "x", build_url("/metrics"))), "405");
    cr_expect_str_eq(get_http_status(ARGS(build_url("/nothing"))), "404");
    cr_expect_str_eq(get_http_status(ARGS(build_url("/debug/pprof/heap?pid=1"))), "404");
    cr_expect_str_eq(get_http_status(ARGS(build_url("/debug/pprof/heap?pid=x"))), "400");

    struct child *second =
        unfreed_run(ARGS("-p", format_string("%d", workload->pid), "--listen", format_string("%u", port)));
    cr_expect_eq(second->status, 1);
    expect_contains(second->err.text, "Address already in use; choose another port");
}

static int connect_and_send(const char *bytes, size_t size) {
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    cr_assert_eq(connect(fd, (struct sockaddr *)&address, sizeof(address)), 0);
    (void)send(fd, bytes, size, MSG_NOSIGNAL | MSG_DONTWAIT);
    return fd;
}

Test(listen, slow_and_malformed_clients_do_not_affect_the_trace, .init = start_listener) {
    static char oversized_request[100000] = "GET /metrics HTTP/1.1\r\nX: ";
    const char *const requests[] = {"GET /met", "GET /metrics HTTP/1.1\r\n\r\n", "\r\n\xff\xfe %%\r\n\r\n",
                                    "GET /metrics HTTP/1.1\r\nContent-Length: -1\r\n\r\n", oversized_request};
    memset(oversized_request + strlen(oversized_request), 'x',
           sizeof(oversized_request) - strlen(oversized_request) - 1);
    for (size_t i = 0; i < 4 * COUNT_OF(requests); i++)
        close(connect_and_send(requests[i % COUNT_OF(requests)], strlen(requests[i % COUNT_OF(requests)])));
    leak_and_expect_total(3000);
    wait_for_leak_metric(3000);

    /* Exceeds the server's connection limit with requests that never complete. */
    int stalled[40];
    for (size_t i = 0; i < COUNT_OF(stalled); i++)
        stalled[i] = connect_and_send(requests[0], strlen(requests[0]));
    leak_and_expect_total(6000);
    for (size_t i = 1; i < COUNT_OF(stalled); i++)
        close(stalled[i]);
    wait_for_leak_metric(6000);
    expect_integer(tracer_stop(tracer), "dropped.events", 0);
}
