/* Events that the inline hooks record without a probe. This needs more calls than accounting.c makes. */
/* workloads: basic branches libalpha.so libomega.so plugin_host random_paths */
#include <fcntl.h>

#include "proc/maps.h"
#include "support/harness.h"
#include "support/plugin.h"
#include "support/rng.h"

TestSuite(channel, .init = require_root);

#define EXACT_HOOKS ARGS("--patch", "always", "--sample", "0")

static long scale_for_guest(long count) {
    return is_in_guest() ? count / 20 : count;
}

/* Returns the block size that the workload derives from the site's stack. */
static long long get_expected_size(const json_t *site) {
    const json_t *stack = json_get_field(site, "stack");
    long long size = 1;
    for (size_t i = json_array_size(stack); i-- > 0;) {
        const char *name = json_string_value(json_object_get(json_array_get(stack, i), "function"));
        if (name && strncmp(name, "path_", 5) == 0)
            size = size * 4 + name[5] - '0';
    }
    return size;
}

static void expect_correct_stacks(const json_t *process) {
    size_t index;
    json_t *site;
    json_array_foreach (json_get_field(process, "sites"), index, site) {
        if (find_frame_index(site, "follow_path") < 0)
            continue;
        long long size = get_expected_size(site);
        cr_assert(json_get_integer(site, "allocated_bytes") ==
                          size * json_get_integer(site, "allocated_blocks") &&
                      json_get_integer(site, "live_bytes") == size * json_get_integer(site, "live_blocks"),
                  "block size does not match the call path: %s", json_dumps(site, 0));
    }
}

static void expect_correct_totals(struct workload *workload, const json_t *process, long blocks, long bytes) {
    struct matched_totals totals = sum_matching_sites(process, "heap", "follow_path");
    cr_expect_eq(totals.allocated_blocks, blocks, "got %lld calls, expected %ld", totals.allocated_blocks,
                 blocks);
    cr_expect_eq(totals.allocated_bytes, bytes);
    expect_live(process, "follow_path", workload_run_step(workload, "count_live 1"),
                workload_run_step(workload, "count_live 0"));
    expect_correct_stacks(process);
}

/*
 * Uses a COMMAND, which drops no events under any load. Each round's threads reuse the previous round's
 * stacks.
 */
static void channel_records_stack_and_thread_of_every_block(const char *variant) {
    const long threads = 3, count = scale_for_guest(200000), rounds = 2;
    struct workload *workload = workload_new("random_paths", variant);
    struct child *tracer = tracer_launch(workload, EXACT_HOOKS);
    long bytes = 0;
    for (long round = 0; round < rounds; round++)
        bytes = workload_run_step(workload, "exchange %ld %ld 50000 %ld", threads, count, round);
    json_t *report = tracer_request_report(tracer), *process = report_get_process(report, workload->pid);
    expect_integer(report, "dropped.events", 0);
    expect_correct_totals(workload, process, rounds * threads * count, bytes);

    size_t index, worker_count = 0;
    json_t *thread;
    json_array_foreach (json_get_field(process, "threads"), index, thread) {
        if (strncmp(json_get_string(thread, "name"), "task-", 5) == 0) {
            worker_count++;
            expect_integer(thread, "live_bytes",
                           workload_run_step(workload, "count_live 1 %lld", json_get_integer(thread, "tid")));
        }
    }
    cr_expect_eq(worker_count, (size_t)(rounds * threads));
    workload_run_step(workload, "free_all");
    workload_finish(workload);
    expect_live(report_get_process(tracer_read_final_report(tracer), workload->pid), "follow_path", 0, 0);
}

TestVariant(channel, records_stack_and_thread_of_every_block, glibc)
TestVariant(channel, records_stack_and_thread_of_every_block, glibc_static)
TestVariant(channel, records_stack_and_thread_of_every_block, musl)
TestVariant(channel, records_stack_and_thread_of_every_block, jemalloc)
TestVariant(channel, records_stack_and_thread_of_every_block, tcmalloc)
TestVariant(channel, records_stack_and_thread_of_every_block, mimalloc)

/* The ring's capacity is a few hundred stacks, so these calls must have bypassed it. */
Test(channel, cached_stacks_and_short_lived_blocks_bypass_the_tracer) {
    struct fixture fixture =
        fixture_attach("basic", nullptr, args_join(EXACT_HOOKS, ARGS("--ring-size", "1M")));
    for (int warm_up_round = 0; warm_up_round < 2; warm_up_round++) {
        workload_run_step(fixture.workload, "churn 1 100");
        (void)fixture_get_process(fixture);
    }
    child_signal(fixture.tracer, SIGSTOP);
    workload_run_step(fixture.workload, "churn %ld 100", scale_for_guest(1000000));
    child_signal(fixture.tracer, SIGCONT);
    struct matched_totals totals = sum_matching_sites(fixture_get_process(fixture), "heap", "churn");
    cr_expect(totals.blocks == 0 && totals.allocated_blocks == 2 + scale_for_guest(1000000) &&
              totals.allocated_bytes == 100 * totals.allocated_blocks);
    fixture_finish(fixture);
}

/* Every call hits the probe, much faster than the tracer reads, and the ring fits a few hundred stacks. */
Test(channel, command_with_unique_stacks_drops_no_events) {
    struct workload *workload = workload_new("branches", nullptr);
    struct child *tracer =
        tracer_launch(workload, args_join(EXACT_HOOKS, ARGS("--ring-size", "1M", "--top", "1")));
    workload_run_step(workload, "leak_from_stacks 0 %ld 6", scale_for_guest(30000));
    json_t *report = tracer_request_report(tracer);
    expect_integer(report, "dropped.events", 0);
    expect_integer(report, "dropped.stacks", 0);
    expect_integer(report_get_process(report, workload->pid), "live_blocks", scale_for_guest(30000));
    workload_finish(workload);
}

/* Returns after the hooks have cached the main thread's stacks and the tracer has read its blocks. */
static void warm_up_hooks(struct workload *workload, struct child *tracer) {
    for (long count = 100; count <= 100000; count *= 10) {
        workload_run_step(workload, "exchange 0 %ld 500000 %ld", count, count);
        (void)tracer_request_report(tracer);
    }
}

Test(channel, stopped_tracer_neither_blocks_target_nor_reports_freed_blocks) {
    struct workload *workload = workload_start("random_paths", nullptr);
    struct child *tracer = tracer_attach(workload->pid, EXACT_HOOKS);
    warm_up_hooks(workload, tracer);
    child_signal(tracer, SIGSTOP);
    workload_run_step(workload, "exchange 0 1500000 500000 1");
    workload_run_step(workload, "free_all");
    child_signal(tracer, SIGCONT);
    json_t *report = tracer_request_report(tracer);
    cr_expect_gt(json_get_integer(report, "dropped.events"), 0);
    expect_contains(json_dumps(json_get_field(report, "warnings"), 0), "inline hooks");
    expect_live(report_get_process(report, workload->pid), "follow_path", 0, 0);
    workload_finish(workload);
}

static const struct mapping *find_channel_mapping(pid_t pid) {
    struct maps *maps;
    cr_assert_eq(maps_read(pid, &maps), 0);
    for (size_t i = 0; i < maps->list.count; i++)
        if (strcmp(maps->list.items[i].path, "/memfd:unfreed-channel") == 0)
            return &maps->list.items[i];
    fail_test("no event channel mapping found");
}

Test(channel, command_continues_after_tracer_is_killed_with_full_log) {
    struct workload *workload = workload_new("random_paths", nullptr);
    struct child *tracer = tracer_launch(workload, EXACT_HOOKS);
    cleanup_process_add_pid(workload->pid);
    warm_up_hooks(workload, tracer);
    workload_send(workload, "exchange 0 2000000 500000 1");
    child_signal(tracer, SIGSTOP);
    child_signal(tracer, SIGKILL);
    workload_receive(workload);
    workload_run_step(workload, "exchange 2 100000 500000 2");
    workload_run_step(workload, "free_all");
}

Test(channel, corrupt_channel_crashes_neither_tracer_nor_target) {
    struct workload *workload = workload_start("random_paths", nullptr);
    struct child *tracer = tracer_attach(workload->pid, EXACT_HOOKS);
    warm_up_hooks(workload, tracer);
    const struct mapping *channel = find_channel_mapping(workload->pid);
    auto_close int memory = open(format_string("/proc/%d/mem", workload->pid), O_RDWR | O_CLOEXEC);
    size_t size = channel->end - channel->start;
    uint64_t *words = malloc(size);
    struct rng rng = {1};
    for (unsigned shift = 0; shift < 9; shift += 4) {
        for (size_t i = 0; i < size / sizeof(*words); i++)
            words[i] = rng_next_u64(&rng) >> (i % 2 ? 8 * shift % 64 : shift);
        cr_assert_eq(pwrite(memory, words, size, (off_t)channel->start), (ssize_t)size);
        workload_run_step(workload, "exchange 0 20 100 1");
        (void)tracer_request_report(tracer);
    }
    tracer_stop(tracer);
    workload_run_step(workload, "exchange 2 1000 100 1");
    workload_finish(workload);
}

static long read_status_kib(pid_t pid, const char *key) {
    return strtol(strstr(read_file(format_string("/proc/%d/status", pid)), key) + strlen(key), nullptr, 10);
}

Test(channel, memory_is_excluded_from_rss_and_released_at_detach) {
    struct workload *workload = workload_start("random_paths", nullptr),
                    *control = workload_start("random_paths", nullptr);
    struct child *tracer = tracer_attach(workload->pid, EXACT_HOOKS);
    warm_up_hooks(workload, tracer);
    warm_up_hooks(control, tracer);
    cr_expect_gt(read_status_kib(workload->pid, "RssShmem:"), 1024);
    const json_t *process = report_get_process(tracer_stop(tracer), workload->pid);
    long long extra_kib =
        json_get_integer(process, "anonymous_bytes") / 1024 - read_status_kib(control->pid, "RssAnon:");
    cr_expect_lt(llabs(extra_kib), 512, "%lld", extra_kib);
    extra_kib = json_get_integer(process, "rss_bytes") / 1024 - read_status_kib(control->pid, "VmRSS:");
    cr_expect_lt(llabs(extra_kib), 1024, "%lld", extra_kib);
    cr_expect_lt(read_status_kib(workload->pid, "RssShmem:"), 256);
    workload_finish(workload);
}

/* The two libraries have their call sites at the same offsets. */
Test(channel, library_at_reused_address_gets_new_stacks) {
    struct workload *host = workload_new("plugin_host", nullptr);
    host->argv = args_join(host->argv, ARGS(workload_get_path("libalpha.so", nullptr),
                                            workload_get_path("libomega.so", nullptr)));
    struct child *tracer = tracer_launch(host, EXACT_HOOKS);
    long addresses[2];
    for (int library = 0; library < 2; library++) {
        addresses[library] = workload_run_step(host, "load %d", library);
        for (int i = 0; i < 3; i++) {
            workload_run_step(host, "run %d %d", library, PLUGIN_BYTES + library);
            (void)tracer_request_report(tracer);
        }
        workload_run_step(host, "unload %d", library);
    }
    cr_assert_eq(addresses[0], addresses[1]);
    json_t *process = report_get_process(tracer_request_report(tracer), host->pid);
    expect_live(process, "alpha_leak", 3 * PLUGIN_BYTES, 3);
    expect_live(process, "omega_leak", 3 * (PLUGIN_BYTES + 1), 3);
    workload_finish(host);
}

/*
 * The two functions have the same C stack. With the tracer stopped, their calls would overflow a ring of this
 * size.
 */
Test(channel, python_frames_distinguish_stacks_without_a_probe) {
    const char *script = get_temp_path("leak.py");
    write_file(script, "import os, sys\n"
                       "kept = [None] * 100000\n"
                       "def make(size): return bytes(size)\n"
                       "def first(i): kept[i] = make(167)\n"
                       "def second(i): kept[i + 1] = make(267)\n"
                       "def run(count):\n"
                       "    for i in range(0, count, 2): first(i); second(i)\n"
                       "print(os.getpid(), flush=True)\n"
                       "for line in sys.stdin: run(int(line)); print('done', flush=True)\n");
    struct child *python = child_start(ARGS("/usr/bin/python3", script), nullptr);
    pid_t pid = parse_pid(child_read_line(python));
    struct child *tracer = tracer_attach(pid, args_join(EXACT_HOOKS, ARGS("--ring-size", "4M")));
    for (int warm_up_round = 0; warm_up_round < 3; warm_up_round++) {
        child_write(python, "300\n");
        (void)child_read_line(python);
        (void)tracer_request_report(tracer);
    }
    child_signal(tracer, SIGSTOP);
    child_write(python, "20000\n");
    (void)child_read_line(python);
    child_signal(tracer, SIGCONT);
    json_t *report = tracer_request_report(tracer);
    expect_integer(report, "dropped.events", 0);
    expect_live(report_get_process(report, pid), "first", 10000 * 200, 10000);
    expect_live(report_get_process(report, pid), "second", 10000 * 300, 10000);
}
