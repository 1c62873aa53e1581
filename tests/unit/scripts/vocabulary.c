/* scripts/check-vocabulary must reject retired words in identifiers and file names, and nowhere else. */
#include "support/harness.h"

struct sample {
    const char *path, *text;
    const char *expected_error; /* nullptr if the sample is valid */
};

static struct child *run_check(const char *path) {
    return child_run(ARGS(get_source_path("scripts/check-vocabulary"), path),
                     &(struct child_options){.directory = get_temp_directory()});
}

static void expect_results(const struct sample *samples, size_t count) {
    for (const struct sample *sample = samples; sample < samples + count; sample++) {
        write_file(get_temp_path(sample->path), sample->text);
        struct child *run = run_check(sample->path);
        cr_expect_eq(run->status, sample->expected_error ? 1 : 0, "%s in %s: %s%s", sample->text,
                     sample->path, run->out.text, run->err.text);
        if (sample->expected_error)
            expect_contains(run->out.text, sample->expected_error);
    }
}

Test(vocabulary, matches_whole_components) {
    const struct sample samples[] = {
        {"a.c", "\nint read_patience;", "a.c:2: retired word \"patience\" in read_patience; use timeout"},
        {"a.c", "#define MOST_CALLS 1", "in MOST_CALLS"},
        {"a.c", "bool refused;", "in refused"},
        {"a.js", "let HTMLFolder2;", "in HTMLFolder2"},
        {"a.c", "int aggregate, replace, parameter, link, measure, ECONNREFUSED, CLANG_TIDY;", nullptr},
        {"janitor.txt", "", "\"janitor\" in the file name"},
    };
    expect_results(samples, COUNT_OF(samples));
}

Test(vocabulary, ignores_comments_and_strings) {
    const struct sample samples[] = {
        {"a.c", "/* gate\n gate */ f(\"\\\" gate\"); // gate", nullptr},
        {"a.c", "f('\"', 1'000, \"//\", gate, \"\", 2'000);", "in gate"},
        {"a.js", "f('gate', `gate ${g(`gate`)}`, /gate/);", nullptr},
        {"a.js", "f(/\"/, gate, \"\");", "in gate"},
        {"a.py", "\"\"\"a \" gate\n\"\"\"\nf('gate')  # gate", nullptr},
        {"a.py", "# it's\ngate = ''", "a.py:2"},
        {"a.txt", "gate", nullptr},
    };
    expect_results(samples, COUNT_OF(samples));
}

Test(vocabulary, checks_definitions_in_shell_and_make) {
    const struct sample samples[] = {
        {"script", "#!/bin/sh\necho gate 'gate=1' --gate=1 # gate=1", nullptr},
        {"script", "#!/bin/sh\nlocal folder=$1", "in folder"},
        {"script", "#!/bin/sh\nwait_eventually() { :; }", "in wait_eventually"},
        {"a.mk", "# gate: a\ntidy: ## gate\n\techo gate", nullptr},
        {"a.mk", "test-gate: a", "in test-gate"},
        {"Makefile", "FOLDERS += a", "in FOLDERS"},
    };
    expect_results(samples, COUNT_OF(samples));
}

Test(vocabulary, reports_unreadable_file) {
    struct child *run = run_check("missing.c");
    cr_expect_eq(run->status, 2);
    expect_contains(run->err.text, "cannot read missing.c: No such file or directory");
}
