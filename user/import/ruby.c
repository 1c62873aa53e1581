#include "import/ruby.h"

#include <errno.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>

#include "analysis/growth.h"
#include "base/clock.h"
#include "base/units.h"
#include "import/ruby_histogram.h"

constexpr int LINES_PER_CLOCK_CHECK = 4096;
constexpr int BAR_WIDTH = 30;
constexpr int MIN_GENERATIONS = 8;

constexpr uint64_t REDRAW_NS = 100 * NS_PER_MS;

struct progress {
    FILE *terminal;
    uint64_t drawn_ns;
    uint64_t garbled_count; /* objects with a garbled name */
};

static void draw_progress(struct progress *progress, double done, uint64_t objects) {
    if (clock_now_ns() - progress->drawn_ns < REDRAW_NS)
        return;
    progress->drawn_ns = clock_now_ns();
    (void)fputs("\runfreed: reading ", progress->terminal);
    if (!isnan(done)) {
        char bar[BAR_WIDTH + 1] = {0};
        memset(bar, '#', (size_t)(done * BAR_WIDTH));
        (void)fprintf(progress->terminal, "[%-*s] %3.0f%%, ", BAR_WIDTH, bar, floor(100 * done));
    }
    (void)fprintf(progress->terminal, "%s objects", units_format_count(objects).text);
    (void)fflush(progress->terminal);
}

static int count_objects(const char *path, struct ruby_lines *lines, struct ruby_histogram *histogram,
                         struct progress *progress, struct error *error) {
    struct ruby_line line;
    bool seen_vm_root = false;
    for (uint64_t count = 1;; count++) {
        int result = ruby_lines_read_next(lines, &line, error);
        if (result <= 0)
            return result;
        /* A dump starts with the VM roots. A second dump in the file would count every object twice. */
        if (strcmp(line.root, "vm") == 0) {
            if (seen_vm_root && ruby_histogram_count_objects(histogram))
                return error_set(error, -EINVAL,
                                 "%s, line %lu: a second dump starts here; expected one dump per file", path,
                                 ruby_lines_get_number(lines));
            seen_vm_root = true;
        }
        ruby_histogram_add(histogram, &line);
        progress->garbled_count += line.garbled;
        if (progress->terminal && count % LINES_PER_CLOCK_CHECK == 0)
            draw_progress(progress, ruby_lines_get_progress(lines), ruby_histogram_count_objects(histogram));
    }
}

static void add_generation_warning(struct snapshot *snapshot) {
    struct process *process = snapshot->processes;
    bool traced = false;
    for (size_t i = 0; i < process->site_count; i++)
        traced |= process->sites[i].usage.cohort_count != 0;

    uint32_t generations = snapshot->generation - process->first_generation + 1;
    if (!traced)
        warnings_add(&process->warnings, snapshot->arena, WARNING(WARNING_RUBY_UNTRACED));
    else if (generations < MIN_GENERATIONS)
        warnings_add(&process->warnings, snapshot->arena, WARNING(WARNING_RUBY_FEW_GENERATIONS, generations));
}

int ruby_read_dump(const char *path, FILE *terminal, struct snapshot **classified, struct error *error) {
    scoped(ruby_lines_free) struct ruby_lines *lines = nullptr;
    int result = ruby_lines_open(path, &lines, error);
    if (result < 0)
        return result;

    scoped(ruby_histogram_free) struct ruby_histogram *histogram = ruby_histogram_new();
    struct progress progress = {.terminal = terminal};
    result = count_objects(path, lines, histogram, &progress, error);
    if (progress.drawn_ns)
        (void)fputs("\r\033[K", terminal);
    if (result < 0)
        return result;
    if (!ruby_histogram_count_objects(histogram))
        return error_set(error, -ENODATA,
                         "%s ends before its first object; close the file after dump_all returns", path);

    struct snapshot *snapshot = ruby_histogram_build_snapshot(histogram);
    struct stat status;
    if (stat(path, &status) == 0)
        snapshot->time_ms = status.st_mtim.tv_sec * 1000;
    if (ruby_lines_is_truncated(lines))
        warnings_add(&snapshot->processes->warnings, snapshot->arena,
                     WARNING(WARNING_RUBY_CUT_OFF, ruby_lines_get_number(lines)));
    if (progress.garbled_count)
        warnings_add(&snapshot->processes->warnings, snapshot->arena,
                     WARNING(WARNING_RUBY_GARBLED, progress.garbled_count));
    add_generation_warning(snapshot);

    scoped(growth_free) struct growth *growth = growth_new();
    growth_classify(growth, snapshot);
    *classified = snapshot;
    return 0;
}
