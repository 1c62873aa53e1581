/* scripts/suites, with a shell script in place of a test program. */
#include <sys/stat.h>

#include "support/harness.h"

static struct child *run_suites_script(const char *action, const char *table) {
    const char *program = get_temp_path("integration-heap_guest");
    write_file(program, "#!/bin/sh\nprintf 'heap: 2 tests\\n|-- leak_glibc\\n`-- leak_musl\\n'\n");
    cr_assert_eq(chmod(program, 0755), 0);
    write_file(get_temp_path("table"), table);
    return child_run(ARGS(get_source_path("scripts/suites"), action, get_temp_path("table"), "host guest",
                          "heap_guest", program),
                     nullptr);
}

Test(suites, list_merges_entries_with_equal_options) {
    const char *table = "# A comment.\n[host guest] --fast --sample=1\nheap_guest heap/leak_{glibc,musl}\n"
                        "[guest]\nheap_guest *\n";
    cr_expect_str_eq(run_suites_script("list", table)->out.text,
                     "host:heap_guest:@(heap/leak_glibc|heap/leak_musl):--fast,--sample=1\n"
                     "guest:heap_guest:@(heap/leak_glibc|heap/leak_musl):--fast,--sample=1\n"
                     "guest:heap_guest:*\n");
    cr_expect_eq(run_suites_script("check", table)->status, 0);
}

Test(suites, check_rejects_stale_tables) {
    static const struct {
        const char *table, *expected_error;
    } cases[] = {
        {"[guest]\nheap_guest *_{glibc,musl,jemalloc}\n", ":2: *_jemalloc selects no test"},
        {"[guest]\nheap_guest heap/leak\n", ":2: heap/leak selects no test"},
        {"[guest]\nheap_guest *_glibc\n", "no entry selects heap_guest heap/leak_musl"},
        {"[guest]\nheap_guest *\nstack *\n", ":3: unknown topic stack"},
        {"[gust]\nheap_guest *\n", "unknown target gust"},
        {"heap_guest *\n", ":1: invalid line"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct child *run = run_suites_script("check", cases[i].table);
        cr_expect_eq(run->status, 1, "the exit status is %d for: %s", run->status, cases[i].table);
        expect_contains(run->err.text, cases[i].expected_error);
    }
}
