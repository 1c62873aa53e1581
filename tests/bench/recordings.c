/* The time to record, read and format a large report, and the growth of a recording's size. */
#include <sys/stat.h>

#include "base/units.h"
#include "report/output.h"
#include "store/recording.h"
#include "support/environment.h"
#include "support/measure.h"
#include "support/snapshot_builder.h"

constexpr int REPORTS = 50;
constexpr int DEPTH = 20;
constexpr int FRAMES = 2000;
constexpr int ACTIVE_ONE_IN = 20;

static double get_cpu_ms(void) {
    return 1000 * get_cpu_seconds(getpid());
}

/* Stacks share frames, as in a real trace. */
static struct snapshot *build_large_snapshot(size_t site_count) {
    struct snapshot *snapshot = builder_new_snapshot(0);
    struct process *process = builder_add_process(snapshot, 1, "crowd", site_count);
    builder_add_thread(process, 1, "main");
    const struct frame **frames = arena_array(snapshot->arena, const struct frame *, FRAMES);
    for (size_t i = 0; i < site_count; i++) {
        struct site *site = builder_add_blocks(
            snapshot, builder_add_site(snapshot, format_string("function_%zu", i)), 1, 100 * i, i);
        site->analysis.evidence = EVIDENCE(snapshot->arena, EVIDENCE_RECORDED, "stable");
        if (i < FRAMES)
            frames[i] = site->stack.frames[0];
    }
    for (size_t i = 0; i < site_count; i++) {
        struct site *site = &process->sites[i];
        site->stack.frames = arena_array(snapshot->arena, const struct frame *, DEPTH);
        for (site->stack.depth = 0; site->stack.depth < DEPTH; site->stack.depth++)
            site->stack.frames[site->stack.depth] =
                frames[(i * (site->stack.depth + 1) + site->stack.depth) % FRAMES];
    }
    return snapshot;
}

static void advance_snapshot(struct snapshot *snapshot, uint64_t blocks) {
    snapshot->elapsed_s += 5;
    for (size_t i = 0; i < snapshot->processes[0].site_count; i += ACTIVE_ONE_IN) {
        struct site *site = &snapshot->processes[0].sites[i];
        allocation_totals_add(&site->usage.allocated, (struct allocation_totals){100 * blocks, blocks});
        site->usage.shares[0].allocated = site->usage.allocated;
    }
}

static double get_file_size(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 ? (double)status.st_size : 0;
}

static void check_result(int code, const struct error *error) {
    if (code < 0)
        fail_test("%s", error->message);
}

/* Returns the bytes that each report after the first adds. */
static double measure_recording(size_t site_count, uint64_t blocks) {
    const char *path = get_temp_path("crowd.db");
    struct error error;
    scoped(snapshot_unref) struct snapshot *snapshot = build_large_snapshot(site_count);
    scoped(recorder_free) struct recorder *recorder = nullptr;
    unlink(path);
    check_result(recorder_open(path, 0, &recorder, &error), &error);
    check_result(recorder_append(recorder, snapshot, &error), &error);
    double first_bytes = get_file_size(path);
    double start = get_cpu_ms();
    for (int i = 0; i < REPORTS; i++) {
        advance_snapshot(snapshot, blocks);
        check_result(recorder_append(recorder, snapshot, &error), &error);
    }
    double record_ms = (get_cpu_ms() - start) / REPORTS;
    double later_bytes = (get_file_size(path) - first_bytes) / REPORTS;

    start = get_cpu_ms();
    scoped(recording_free) struct recording *recording = nullptr;
    scoped(snapshot_unref) struct snapshot *last = nullptr;
    check_result(recording_open(path, &recording, &error), &error);
    check_result(recording_read(recording, REPORTS, &last, &error), &error);
    printf("%8zu %12s %12s %12s %10.1f %8.0f", site_count, units_format_count(blocks).text,
           units_format_size(first_bytes).text, units_format_size(later_bytes).text, record_ms,
           get_cpu_ms() - start);

    const struct format *const timed_formats[] = {&format_text, &format_json};
    for (size_t i = 0; i < COUNT_OF(timed_formats); i++) {
        scoped(output_free) struct output *output = nullptr;
        check_result(output_open("/dev/null", timed_formats[i],
                                 &(struct selection){.top = timed_formats[i]->default_top}, &output, &error),
                     &error);
        start = get_cpu_ms();
        check_result(output_write_report(output, last, &error), &error);
        printf(" %8.1f", get_cpu_ms() - start);
    }
    printf("\n");
    return later_bytes;
}

int main(void) {
    printf("Stacks of %d frames; one site in %d allocates between reports. Times are CPU milliseconds.\n",
           DEPTH, ACTIVE_ONE_IN);
    printf("%8s %12s %12s %12s %10s %8s %8s %8s\n", "sites", "allocations", "first report", "later report",
           "to record", "to read", "text", "json");
    double few = measure_recording(5000, 1);
    double many = measure_recording(5000, 1000000);
    measure_recording(50000, 1);
    print_target("recording size ratio for 1,000,000x the allocations",
                 format_string("%.2f times", many / few), "under 1.5 times", many < 1.5 * few);
    return 0;
}
