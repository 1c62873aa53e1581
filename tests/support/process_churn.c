#include "support/process_churn.h"

#include <dirent.h>
#include <limits.h>
#include <sys/syscall.h>

#include "support/harness.h"

constexpr int MAX_LISTED = 1000;              /* maximum number of exited processes in a report */
constexpr int MEASURED_CHILDREN = MAX_LISTED; /* heap usage cycles once per full replacement of the list */
constexpr int WARM_UP_REPORTS = 5; /* an exited process's symbols are kept for a few more reports */
constexpr int SAMPLE_COUNT = 5; /* the minimum is used, since a classification snapshot may be in progress */
/* The minimum size of a leaked block in glibc's heap. */
constexpr int MIN_CHUNK_BYTES = 32;
constexpr int MIN_MAPPING_KIB = 4;

struct footprint {
    long fd_count; /* includes one per BPF link */
    long heap_bytes;
    long mapped_kib; /* resident anonymous memory, excluding [heap], whose RSS is nondeterministic */
    size_t listed_count;
};

static long parse_kib_field(const char *text, const char *key) {
    return strtol(strstr(text, key) + strlen(key), nullptr, 10);
}

static long read_mapped_kib(pid_t pid) {
    const char *smaps = read_file(format_string("/proc/%d/smaps", pid));
    long kib = 0;
    for (const char *at = smaps; (at = strstr(at + 1, "\nAnonymous:"));)
        kib += parse_kib_field(at, "Anonymous:");
    for (const char *at = smaps; (at = strstr(at + 1, "[heap]"));)
        kib -= parse_kib_field(at, "Anonymous:");
    return kib;
}

static struct footprint measure_footprint(struct child *tracer, struct workload *heap_monitor,
                                          struct workload *parent, int child_count) {
    for (int started = 0; started < child_count; started += 100)
        workload_run_step(parent, "fork_children 100 100");
    size_t listed_count = 0;
    long heap_bytes = LONG_MAX;
    for (int report = 0; report < WARM_UP_REPORTS + SAMPLE_COUNT; report++) {
        child_signal(tracer, SIGUSR1);
        listed_count = count_occurrences(child_read_line(tracer), "\"rss_bytes\":");
        /* The report's memory has been released once the reporter thread blocks on its futex. */
        const char *call = format_string("/proc/%d/syscall", child_find_thread(tracer, "unfreed-report"));
        wait_until(strtol(read_file(call), nullptr, 10) == SYS_futex);
        long reading = report < WARM_UP_REPORTS ? LONG_MAX : workload_run_step(heap_monitor, "heap");
        heap_bytes = MIN_OF(heap_bytes, reading);
    }
    struct dirent **entries = nullptr;
    return (struct footprint){scandir(format_string("/proc/%d/fd", tracer->pid), &entries, nullptr, nullptr),
                              heap_bytes, read_mapped_kib(tracer->pid), listed_count};
}

void expect_no_growth_under_churn(struct workload *parent, struct workload *heap_monitor,
                                  const char *const *options) {
    /* Disables tcache, whose blocks count as in use, and keeps all malloc memory in the main arena. */
    struct child_options spawn_options = {.environment =
                                              ARGS(format_string("LD_PRELOAD=%s", heap_monitor->argv[0]),
                                                   "GLIBC_TUNABLES=glibc.malloc.tcache_count=0:"
                                                   "glibc.malloc.arena_max=1:glibc.malloc.mmap_max=0"),
                                          .control_fd = heap_monitor->peer_fd};
    struct child *tracer = child_start(tracer_build_command(options), &spawn_options);
    tracer_wait_until_ready(tracer);

    /* The tracer's tables reach their final size after one full replacement of the listed processes. */
    (void)measure_footprint(tracer, heap_monitor, parent, MAX_LISTED + 100);
    struct footprint before = measure_footprint(tracer, heap_monitor, parent, MEASURED_CHILDREN);
    struct footprint between = measure_footprint(tracer, heap_monitor, parent, MEASURED_CHILDREN);
    struct footprint after = measure_footprint(tracer, heap_monitor, parent, MEASURED_CHILDREN);
    cr_expect_leq(after.fd_count, before.fd_count + 4);
    /* One interval may include loading a file's symbols; a per-process leak shows in both. */
    cr_expect_lt(MIN_OF(between.heap_bytes - before.heap_bytes, after.heap_bytes - between.heap_bytes),
                 MEASURED_CHILDREN * MIN_CHUNK_BYTES, "the tracer's heap grew: %ld, %ld, %ld bytes",
                 before.heap_bytes, between.heap_bytes, after.heap_bytes);
    cr_expect_lt(MIN_OF(between.mapped_kib - before.mapped_kib, after.mapped_kib - between.mapped_kib),
                 MEASURED_CHILDREN * MIN_MAPPING_KIB / 4, "the tracer's mappings grew: %ld, %ld, %ld KiB",
                 before.mapped_kib, between.mapped_kib, after.mapped_kib);
    cr_expect(after.listed_count >= MAX_LISTED && after.listed_count < MAX_LISTED + 100,
              "%zu processes are listed", after.listed_count);
    child_signal(tracer, SIGINT);
    cr_expect_eq(child_wait(tracer), 0);
}
