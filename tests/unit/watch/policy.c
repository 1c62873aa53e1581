#include "watch/policy.h"

#include <criterion/criterion.h>
#include <string.h>

#include "base/clock.h"

constexpr int POLL_S = 20;
constexpr int HOUR_S = 3600;
constexpr int EXCLUDED_PID = 99;

static const struct policy_rules rules = {.window_ns = 300 * NS_PER_S,
                                          .min_growth = 8 * MIB,
                                          .min_memory = 32 * MIB,
                                          .max_traces = 2,
                                          .cooldown_ns = HOUR_S * NS_PER_S,
                                          .poll_ns = POLL_S * NS_PER_S};

static bool is_not_excluded(void *context, pid_t pid) {
    (void)context;
    return pid != EXCLUDED_PID;
}

/* A simulated host whose processes share one memory limit. PIDs equal modulo 1,000 are one workload. */
static struct {
    struct policy *policy;
    struct poll all;
    uint64_t now_ns, limit, partial_readings;
    struct candidate_group traces[16];
    size_t trace_count;
} machine;

static uint64_t get_available_bytes(pid_t pid) {
    (void)pid;
    uint64_t used = 0;
    for (size_t i = 0; i < machine.all.readings.count; i++)
        used += machine.all.readings.items[i].bytes;
    return machine.limit - MIN_OF(used, machine.limit);
}

static uint64_t get_workload(pid_t pid) {
    return (uint64_t)pid % 1000;
}

static void set_up(void) {
    machine.policy =
        policy_new(&(struct policy_callbacks){is_not_excluded, get_available_bytes, get_workload, nullptr});
    machine.all.full = true;
    machine.limit = 1024 * GIB;
}

static void tear_down(void) {
    policy_free(machine.policy);
    free(machine.all.readings.items);
}

static void add_process(pid_t pid, uint64_t bytes) {
    array_push(&machine.all.readings, (struct reading){.identity = {pid, 1}, .bytes = bytes, .parent = 1});
}

static struct reading *get_newest_process(void) {
    return &machine.all.readings.items[machine.all.readings.count - 1];
}

/* Advances the clock by one second, and polls as the scheduler does. */
static void advance_one_second(bool after_oom_kill) {
    machine.now_ns += NS_PER_S;
    struct poll poll = {.full = after_oom_kill || machine.now_ns % rules.poll_ns == 0,
                        .machine = machine.all.machine};
    for (size_t i = 0; i < machine.all.readings.count; i++)
        if (poll.full || policy_should_fast_poll(machine.policy, machine.all.readings.items[i].identity.pid,
                                                 machine.now_ns))
            array_push(&poll.readings, machine.all.readings.items[i]);
    machine.partial_readings += poll.full ? 0 : poll.readings.count;
    if (poll.full || policy_has_fast_poll(machine.policy, machine.now_ns))
        policy_process_poll(machine.policy, &rules, machine.now_ns, &poll);
    free(poll.readings.items);
}

/* If growing is set, each process grows by 10 KiB/s times its workload number. */
static void run_seconds(uint64_t seconds, bool growing) {
    for (uint64_t t = 0; t < seconds; t++) {
        for (size_t i = 0; growing && i < machine.all.readings.count; i++)
            machine.all.readings.items[i].bytes +=
                get_workload(machine.all.readings.items[i].identity.pid) * 10 * KIB;
        advance_one_second(false);
    }
}

static pid_t begin_trace(void) {
    struct candidate_group *trace = &machine.traces[machine.trace_count];
    if (!policy_begin_trace(machine.policy, &rules, machine.now_ns, trace))
        return 0;
    cr_assert_lt(++machine.trace_count, COUNT_OF(machine.traces));
    return trace->items->identity.pid;
}

static const struct candidate_group *find_trace(pid_t pid) {
    size_t index = machine.trace_count - 1;
    while (machine.traces[index].items->identity.pid != pid)
        index--;
    return &machine.traces[index];
}

static void end_trace(pid_t pid, bool found) {
    policy_end_trace(machine.policy, &rules, machine.now_ns, find_trace(pid),
                     found ? TRACE_FOUND : TRACE_NO_FINDING);
}

/* Grows the newest process by step_bytes every period_s. Returns the seconds until a trace begins, or 0. */
static uint64_t grow_until_traced(uint64_t step_bytes, uint64_t period_s, uint64_t seconds) {
    for (uint64_t t = 1; t <= seconds; t++) {
        get_newest_process()->bytes += t % period_s ? 0 : step_bytes;
        advance_one_second(false);
        if (begin_trace())
            return t;
    }
    return 0;
}

static void kill_newest(void) {
    machine.all.readings.count--;
    machine.all.machine.oom_kills++;
    advance_one_second(true);
}

TestSuite(policy, .init = set_up, .fini = tear_down);

Test(policy, limits_concurrency_and_orders_by_rate_without_starvation) {
    add_process(10, 100 * MIB), add_process(30, 100 * MIB), add_process(20, 100 * MIB),
        add_process(EXCLUDED_PID, 100 * MIB);
    run_seconds(200, true);
    cr_expect_eq(begin_trace(), 0);
    run_seconds(200, true);
    cr_expect_eq(policy_get_counts(machine.policy).processes, 4);
    cr_expect_eq(policy_get_counts(machine.policy).growing, 3);
    cr_expect_eq(begin_trace(), 30);
    cr_expect_eq(begin_trace(), 20);
    cr_expect_eq(begin_trace(), 0);
    end_trace(30, true);
    run_seconds(2 * HOUR_S, true);
    cr_expect_eq(begin_trace(), 10);
}

Test(policy, skips_processes_below_min_memory) {
    add_process(5, 0);
    run_seconds(600, true);
    cr_expect_eq(begin_trace(), 0);
    run_seconds(100, true);
    cr_expect_eq(begin_trace(), 5);
}

Test(policy, cooldown_doubles_after_traces_without_findings) {
    static const struct {
        bool found;
        uint64_t hours;
    } attempts[] = {{true, 1},  {false, 1},  {false, 2},  {false, 4},
                    {false, 8}, {false, 16}, {false, 16}, {true, 1}};
    add_process(10, 100 * MIB);
    run_seconds(400, true);
    for (size_t i = 0; i < COUNT_OF(attempts); i++) {
        cr_assert_eq(begin_trace(), 10, "turn %zu", i);
        cr_assert_eq(begin_trace(), 0);
        end_trace(10, attempts[i].found);
        run_seconds(attempts[i].hours * HOUR_S - POLL_S, true);
        cr_assert_eq(begin_trace(), 0, "turn %zu", i);
        run_seconds(POLL_S, true);
    }
}

Test(policy, detects_end_of_growth_within_two_slices) {
    struct trace_candidate candidate;
    add_process(10, 100 * MIB);
    run_seconds(400, true);
    run_seconds(120, false);
    cr_assert(policy_get_candidate(machine.policy, (struct identity){10, 1}, &candidate));
    cr_expect_eq(candidate.bytes_per_s, 0);
}

Test(policy, resets_reused_pids_and_removes_exited_processes) {
    struct trace_candidate candidate;
    add_process(10, 100 * MIB), add_process(20, 100 * MIB), add_process(30, 100 * MIB);
    run_seconds(400, true);
    cr_assert_eq(begin_trace(), 30);
    cr_assert_eq(begin_trace(), 20);
    machine.all.readings.count = 2;
    machine.all.readings.items[1].identity.start_ticks = 2;
    run_seconds(POLL_S, true);
    cr_expect_not(policy_get_candidate(machine.policy, (struct identity){30, 1}, &candidate));
    cr_expect_eq(policy_get_counts(machine.policy).processes, 2);
    end_trace(30, false), end_trace(20, false);
    cr_expect_eq(begin_trace(), 10);
    cr_expect_eq(begin_trace(), 0);
}

Test(policy, samples_slow_leaks_more_finely) {
    const uint64_t trace_ns = 500 * NS_PER_S;
    cr_expect_eq(policy_get_sample_bytes(10 * MIB, trace_ns, 512 * KIB), 512 * KIB);
    cr_expect_eq(policy_get_sample_bytes(20 * KIB, trace_ns, 512 * KIB), 16 * KIB);
    cr_expect_eq(policy_get_sample_bytes(1, trace_ns, 512 * KIB), KIB);
    cr_expect_eq(policy_get_sample_bytes(1, trace_ns, 0), 0);
}

Test(policy, traces_within_35_s_if_the_limit_is_60_s_away) {
    for (uint64_t phase = 0; phase < POLL_S; phase++) {
        for (uint64_t period_s = 1; period_s <= 5; period_s += 4) {
            tear_down();
            memset(&machine, 0, sizeof(machine));
            set_up();
            machine.limit = 400 * MIB;
            add_process(7, 100 * MIB);
            run_seconds(HOUR_S / 4 + phase, false);
            cr_assert_eq(machine.partial_readings, 0);
            uint64_t after_s = grow_until_traced(5 * MIB * period_s, period_s, 60);
            cr_assert(after_s > 0 && after_s <= (period_s == 1 ? 24 : 35), "%lu s", after_s);
            cr_assert_eq(find_trace(7)->reason, REASON_LIMIT);
            cr_assert_leq(find_trace(7)->items->seconds_left, 300);
        }
    }
}

Test(policy, step_sawtooth_and_growth_far_from_the_limit_are_not_urgent) {
    machine.limit = 400 * MIB;
    add_process(7, 390 * MIB);
    run_seconds(POLL_S, false);
    for (int round = 0; round < 4; round++) {
        get_newest_process()->bytes = 100 * MIB;
        cr_assert_eq(grow_until_traced(5 * MIB, 1, 57), 0);
    }
    get_newest_process()->bytes = 100 * MIB;
    run_seconds(HOUR_S, false);
    get_newest_process()->bytes = 390 * MIB;
    cr_expect_eq(grow_until_traced(0, 1, 200), 0);
    machine.limit = 8 * GIB;
    cr_expect_eq(grow_until_traced(5 * MIB, 1, 60), 0);
}

Test(policy, workers_exhausting_a_shared_limit_get_one_urgent_trace) {
    machine.limit = 3 * GIB;
    for (pid_t pid = 1100; pid < 13000; pid += 1000)
        add_process(pid, 40 * MIB);
    run_seconds(2 * POLL_S + 4, true); /* one process alone would reach the limit in 35 minutes */
    pid_t first = begin_trace();
    cr_assert_neq(first, 0);
    cr_expect_eq(find_trace(first)->reason, REASON_LIMIT);
    cr_expect_eq(find_trace(first)->count, POLICY_MAX_WORKERS);
    cr_expect_eq(begin_trace(), 0, "the other four are already traced");
    end_trace(first, true);
    run_seconds(POLL_S, true);
    cr_expect_eq(begin_trace(), 0);
}

Test(policy, urgent_trace_preempts_slow_leaks_and_ignores_the_cooldown) {
    add_process(10, 100 * MIB), add_process(20, 100 * MIB), add_process(30, 100 * MIB);
    run_seconds(400, true);
    cr_assert_eq(begin_trace(), 30);
    end_trace(30, false);
    cr_assert_eq(begin_trace(), 20);
    cr_assert_eq(begin_trace(), 10);
    cr_expect_not(policy_should_preempt(machine.policy, &rules, machine.now_ns));
    machine.limit = 1200 * MIB;
    cr_assert_eq(grow_until_traced(10 * MIB, 1, 25), 0);
    cr_assert(policy_should_preempt(machine.policy, &rules, machine.now_ns));
    policy_end_trace(machine.policy, &rules, machine.now_ns, find_trace(10), TRACE_PREEMPTED);
    cr_expect_eq(begin_trace(), 30);
    end_trace(30, true);
    machine.limit = 1024 * GIB;
    run_seconds(400, true);
    cr_expect_eq(begin_trace(), 10, "a preempted trace needs no cooldown");
}

Test(policy, restart_after_oom_kill_is_traced_immediately_and_once) {
    add_process(50, 500 * MIB), add_process(8, 40 * MIB), add_process(7, 100 * MIB);
    run_seconds(100, false);
    machine.all.readings.items[1] = *get_newest_process(); /* 8 exits, and 7 is killed */
    machine.all.readings.count--;
    kill_newest();
    run_seconds(200, false);
    add_process(1008, 40 * MIB), add_process(1007, MIB);
    run_seconds(1, false);
    cr_assert_eq(begin_trace(), 1007);
    cr_expect_eq(find_trace(1007)->reason, REASON_RESTART);
    cr_expect_eq(begin_trace(), 0);
    get_newest_process()->bytes = 100 * MIB;
    run_seconds(POLL_S, false);
    kill_newest();
    end_trace(1007, true);
    add_process(2007, MIB);
    cr_expect_eq(grow_until_traced(0, 1, 100), 0);
}

Test(policy, detects_processes_shorter_than_the_poll_interval) {
    machine.limit = 100 * MIB;
    run_seconds(POLL_S, false);
    add_process(7, 0);
    cr_assert_eq(grow_until_traced(10 * MIB, 1, 9), 0);
    kill_newest();
    add_process(1007, 0);
    uint64_t after_s = grow_until_traced(10 * MIB, 1, 9);
    cr_expect(after_s > 0 && after_s <= 5, "%lu s", after_s);
}

Test(policy, restart_without_oom_kill_is_not_traced) {
    add_process(7, 100 * MIB);
    run_seconds(100, false);
    get_newest_process()->identity.pid = 1007;
    cr_expect_eq(grow_until_traced(0, 1, 100), 0);
}

Test(policy, shared_memory_counts_only_if_the_host_total_grows) {
    add_process(7, 0);
    for (int adds_to_machine = 0; adds_to_machine < 2; adds_to_machine++) {
        for (int t = 0; t < 400; t++) {
            get_newest_process()->shared_bytes += MIB;
            machine.all.machine.shared_bytes += adds_to_machine ? MIB : 0;
            advance_one_second(false);
        }
        cr_assert_eq(begin_trace(), adds_to_machine ? 7 : 0);
    }
    cr_expect_float_eq(find_trace(7)->items->bytes_per_s, MIB, KIB);
}
