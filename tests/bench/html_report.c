/* HTML report responsiveness with 50,000 stacks, and the cost of a long trace. Benchmarks: fluid, long. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "support/browser.h"
#include "support/environment.h"
#include "support/measure.h"
#include "support/snapshot_builder.h"

constexpr int ROUNDS = 9;
constexpr int CHANGING_ONE_IN = 10;
constexpr int MAX_RESPONSE_MS = 100;

/* Builds stacks of 12 to 35 frames with common callers, as in a real program. */
static struct snapshot *build_many_stacks(size_t count) {
    struct snapshot *snapshot = builder_new_snapshot(0);
    struct process *process = builder_add_process(snapshot, 100, "server", count);
    builder_add_thread(process, 101, "worker");
    unsigned seed = 1;
    for (size_t i = 0; i < count; i++) {
        char stack[1024] = "main";
        unsigned function = 0;
        for (int depth = 0, end = 10 + rand_r(&seed) % 24; depth < end; depth++) {
            function = (31 * function + 1 + (rand_r(&seed) % 4 ? 0 : (unsigned)rand_r(&seed) % 6)) % 20000;
            size_t used = strlen(stack);
            (void)snprintf(stack + used, sizeof(stack) - used, "|function_%u%s", function,
                           depth + 1 == end ? "|malloc" : "");
        }
        struct site *site = builder_add_blocks(snapshot, builder_add_site(snapshot, stack), 101, 64, 1);
        site->id = i;
        site->analysis.verdict = i % 100 ? VERDICT_BOUNDED : VERDICT_GROWING;
    }
    return snapshot;
}

static void advance_snapshot(struct snapshot *snapshot, unsigned *seed) {
    struct process *process = &snapshot->processes[0];
    snapshot->elapsed_s += 5;
    for (size_t i = 0; i < process->site_count; i++) {
        if (rand_r(seed) % CHANGING_ONE_IN)
            continue;
        struct site *site = &process->sites[i];
        struct allocation_totals increment = {(uint64_t)rand_r(seed) % 4096, 1};
        allocation_totals_add(&site->usage.live, increment);
        allocation_totals_add(&site->usage.allocated, increment);
        allocation_totals_add(&process->live, increment);
        site->usage.shares[0].live = site->usage.live;
        site->usage.shares[0].allocated = site->usage.allocated;
    }
}

static double get_peak_rss_mib(void) {
    struct rusage usage;
    (void)getrusage(RUSAGE_SELF, &usage);
    return (double)usage.ru_maxrss / 1024;
}

struct page {
    const char *path;
    double mib, write_s, memory_mib;
};

static struct page write_page(size_t stacks, unsigned reports) {
    struct page page = {.path = get_temp_path(format_string("%zu-%u.html", stacks, reports))};
    scoped(snapshot_unref) struct snapshot *snapshot = build_many_stacks(stacks);
    double before_mib = get_peak_rss_mib();
    void *state = format_html.state_new();
    unsigned seed = 2;
    for (unsigned report = 0; report < reports; report++) {
        advance_snapshot(snapshot, &seed);
        format_html.observe_report(state, snapshot);
    }
    double start_s = get_cpu_seconds(getpid());
    auto_fclose FILE *file = fopen(page.path, "w");
    if (!file || format_html.write(file, snapshot, (struct view){0}, state) < 0 || fflush(file) != 0)
        fail_test("cannot write %s", page.path);
    page.write_s = get_cpu_seconds(getpid()) - start_s;
    page.mib = (double)ftell(file) / MIB;
    page.memory_mib = get_peak_rss_mib() - before_mib;
    format_html.state_free(state);
    return page;
}

static void click_timeline(struct browser *browser, int round) {
    browser_click_at(browser, browser_get_point(browser, "#timeline", 0.9 - 0.08 * round, 0.5));
}

static void zoom_flame_graph(struct browser *browser, int round) {
    struct point position = browser_get_point(browser, "#flame", 0.1 + 0.1 * round, 0);
    position.y += round % 2 ? 10 : 100;
    browser_click_at(browser, position);
}

static void type_search(struct browser *browser, int round) {
    browser_eval(browser, "$('#search').select()");
    browser_type_text(browser, format_string("%d", round));
}

static void sort_table(struct browser *browser, int round) {
    browser_click(browser, round % 2 ? "#by-name button" : "#by-blocks button");
}

struct response {
    double wall_ms; /* from the input event until the resulting frame is rendered */
    double cpu_ms;  /* of the page's main thread, including the pointer movement */
};

static struct response measure_response(struct browser *browser, const char *path,
                                        void (*perform_action)(struct browser *, int)) {
    browser_open(browser, path);
    browser_eval(browser,
                 "['pointerdown', 'click', 'input'].forEach(type => addEventListener(type, event => "
                 "requestAnimationFrame(() => setTimeout(() => "
                 "window.slowest = Math.max(window.slowest, performance.now() - event.timeStamp)))))");
    series times = {0};
    series costs = {0};
    for (int round = 0; round < ROUNDS; round++) {
        browser_eval(browser, "window.slowest = 0");
        double before_s = browser_get_cpu_s(browser);
        perform_action(browser, round);
        array_push(&costs, 1000 * (browser_get_cpu_s(browser) - before_s));
        const char *slowest =
            browser_eval(browser, "new Promise(done => setTimeout(() => done(window.slowest)))");
        array_push(&times, strtod(slowest, nullptr));
    }
    struct response median = {series_get_median(&times), series_get_median(&costs)};
    free(times.items);
    free(costs.items);
    return median;
}

static void bench_responsiveness(void) {
    static const struct {
        const char *name;
        void (*perform_action)(struct browser *, int);
    } actions[] = {{"timeline", click_timeline},
                   {"zoom", zoom_flame_graph},
                   {"search", type_search},
                   {"sort", sort_table}};
    struct page small = write_page(500, 60);
    struct page large = write_page(50000, 60);
    struct browser *browser = browser_start();
    browser_open(browser, large.path);
    printf("50,000 stacks, 60 reports: %s MiB, written in %s s of CPU, opened in %s s\n",
           format_number(large.mib), format_number(large.write_s),
           format_number(strtod(browser_eval(browser, "performance.now() / 1000"), nullptr)));
    for (size_t i = 0; i < COUNT_OF(actions); i++) {
        struct response few = measure_response(browser, small.path, actions[i].perform_action);
        struct response many = measure_response(browser, large.path, actions[i].perform_action);
        print_target(format_string("%s: %.0f ms of CPU, %.1f times that at 500", actions[i].name, many.cpu_ms,
                                   many.cpu_ms / few.cpu_ms),
                     format_string("%.0f ms to the next frame", many.wall_ms),
                     format_string("%d ms", MAX_RESPONSE_MS), many.wall_ms <= MAX_RESPONSE_MS);
    }
    browser_stop(browser);
}

static void bench_long_trace(void) {
    struct page hours = write_page(5000, 1900);
    struct page day = write_page(5000, 19000);
    print_target("file size, 19,000 vs 1,900 reports of 5,000 stacks",
                 format_string("%s MiB, %.2f times", format_number(day.mib), day.mib / hours.mib),
                 "1.5 times", day.mib <= 1.5 * hours.mib);
    printf("peak memory of the history: %s MiB\n", format_number(hours.memory_mib + day.memory_mib));
}

int main(int argc, char **argv) {
    if (is_benchmark_selected(argc, argv, "long")) /* runs first, since it measures peak RSS */
        bench_long_trace();
    if (is_benchmark_selected(argc, argv, "fluid"))
        bench_responsiveness();
    return 0;
}
