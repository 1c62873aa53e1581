/*
 * `unfreed report` on real dumps of 1 and 10 million objects. The larger needs 2 GB in Ruby and 3 GB of disk.
 */
#include <stdio.h>
#include <sys/stat.h>

#include "support/environment.h"
#include "support/measure.h"
#include "support/report.h"
#include "support/tracer.h"

/* 1,000 source lines that each retain objects in each of 20 generations, all in one array. */
static const char program[] =
    "require 'objspace'; kept = []\n"
    "lines = Array.new(1000) { |i| eval('-> { Object.new }', nil, 'app.rb', i + 1) }\n"
    "ObjectSpace.trace_object_allocations_start\n"
    "20.times { (ARGV[1].to_i / 20).times { |i| kept << lines[i % 1000].() }; GC.start }\n"
    "File.open(ARGV[0], 'w') { |file| ObjectSpace.dump_all(output: file) }; exit!(0)";

static const struct child *import_heap_dump(const char *object_count) {
    const char *path = get_temp_path("heap.json");
    child_check_output(ARGS(require_program("ruby"), "-e", program, path, object_count));
    const struct child *run = unfreed_run(ARGS("report", path, "-f", "json", "--top", "1"));
    struct stat status;
    if (run->status != 0 || stat(path, &status) < 0)
        fail_test("%s", run->err.text);

    long long counted = json_get_integer(report_parse(run->out.text), "processes.0.live_blocks");
    printf("  %9lld objects, %5.0f MB: %5.2f s of CPU, %.0f MB a second, %.1f MiB at the peak\n", counted,
           (double)status.st_size / 1e6, run->cpu_s, (double)status.st_size / 1e6 / run->cpu_s,
           (double)run->peak_rss / MIB);
    return run;
}

int main(void) {
    (void)setenv("UNFREED_TEST_TIMEOUT", "600", 0);
    printf("\nRuby heap dumps\n");
    const struct child *small = import_heap_dump("1000000");
    const struct child *large = import_heap_dump("10000000");
    double memory = (double)large->peak_rss / (double)small->peak_rss;
    double time = large->cpu_s / small->cpu_s;
    print_target("memory, for 10 times the objects", format_string("%.2f times", memory), "flat, under 1.25",
                 memory < 1.25);
    print_target("time", format_string("%.1f times", time), "linear, under 12.5", time < 12.5);
    return 0;
}
