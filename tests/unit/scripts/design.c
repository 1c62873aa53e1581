/* Each check of `make lint-design` must reject a violation and accept a similar valid input. */
#include "support/harness.h"

struct sample {
    const char *path, *text;
    const char *expected_error; /* nullptr if the sample is valid */
};

static struct child *run_check(const char *check, const char *const *files) {
    return child_run(args_join(ARGS(get_source_path(format_string("scripts/%s", check))), files),
                     &(struct child_options){.directory = get_temp_directory()});
}

static void expect_check_results(const char *check, const struct sample *samples, size_t count) {
    for (const struct sample *sample = samples; sample < samples + count; sample++) {
        child_check_output(ARGS("install", "-D", "/dev/null", get_temp_path(sample->path)));
        write_file(get_temp_path(sample->path), format_string("\n%s\n", sample->text));
        struct child *run = run_check(check, ARGS(sample->path));
        cr_expect_eq(run->status, sample->expected_error ? 1 : 0, "%s in %s: %s%s", sample->text,
                     sample->path, run->out.text, run->err.text);
        if (sample->expected_error)
            expect_contains(run->out.text, sample->expected_error);
    }
}

Test(design, includes) {
    const struct sample samples[] = {
        {"user/cli/a.c", "#include \"base/text.h\"", nullptr},
        {"user/base/a.c", "#include \"cli/options.h\"", "user/base/a.c:2: base may not include"},
        {"user/base/a.c", "#include \"base/../cli/options.h\"", "by its path under user/"},
        {"user/novel/a.c", "", "not a layer"},
        {"user/session/a.c", "#include \"backend/backend.h\"", nullptr},
        {"user/backend/a.c", "#include \"backend/hooks/hook.h\"", nullptr},
        {"user/session/a.c", "#include \"backend/hooks/hook.h\"", "behind the interface of backend/"},
        {"user/cli/a.c", "#include \"backend/probes/links.h\"", "behind the interface of backend/"},
        {"user/arch/x86_64/a.c", "#include \"arch/x86_64/emit.h\"", nullptr},
        {"user/backend/hooks/a.c", "#include \"arch/x86_64/emit.h\"", "behind the interface of arch/"},
        {"user/collect/a.c", "#include \"collect/collector_private.h\"", nullptr},
        {"user/runtime/python/a.c", "#include \"runtime/runtime_private.h\"", nullptr},
        {"user/session/a.c", "#include \"collect/collector_private.h\"", "private to its directory"},
        {"user/backend/probes/a.c", "#include \"backend/hooks/reader_private.h\"",
         "private to its directory"},
        {"user/collect/a.h", "#include \"collect/collector_private.h\"", "a public header"},
    };
    expect_check_results("check-includes", samples, COUNT_OF(samples));
}

Test(design, collector_lock_usage) {
    const struct sample samples[] = {
        {"user/collect/collector_private.h", "pthread_mutex_t lock; void collector_lock(void);", nullptr},
        {"user/collect/a.c", "collector_lock(collector);", nullptr},
        {"user/collect/a.h", "void collector_copy_block(void);", nullptr},
        {"user/collect/a.h", "pthread_mutex_t lock;", "user/collect/a.h:2: the collector's lock"},
        {"user/collect/a.h", "void tracker_lock(void);", "belongs in collect/collector_private.h"},
        {"user/session/a.c", "pthread_mutex_lock(&queue->lock);", nullptr},
        {"user/session/a.c", "void collector_lock(void);", "only collect/"},
    };
    expect_check_results("check-lock", samples, COUNT_OF(samples));
}

Test(design, registers_and_page_sizes) {
    const struct sample samples[] = {
        {"user/arch/x86_64/a.c", "regs.rip = 0; enum { PAGE = 4096 };", nullptr},
        {"bpf/arch/a.h", "regs->di", nullptr},
        {"user/heap/a.c", "strip(\"\\x20\", 0x30); enum { BATCH = 4096, PAGEMAP_BATCH = 4096 };", nullptr},
        {"user/heap/a.c", "regs.rip = 0;", "user/heap/a.c:2: the register rip"},
        {"user/heap/a.c", "/* Saves x29. */", "the register x29"},
        {"include/a.h", "REGISTER_RBP,", "the register rbp"},
        {"bpf/a.h", "return regs->di;", "pt_regs"},
        {"include/a.h", "EVENT_PAGE_SIZE = 4096,", "size of a page"},
        {"user/heap/a.c", "#define PAGE (4 * KIB)", "size of a page"},
        {"user/heap/a.c", "start & ~(uint64_t)0xfff", "size of a page"},
        {"user/heap/a.c", "size / 4096", "size of a page"},
        {"user/heap/a.c", "#ifdef __x86_64__", "only one architecture"},
    };
    expect_check_results("check-arch", samples, COUNT_OF(samples));
}

static void compile_object(const char *object, const char *source) {
    write_file(get_temp_path("source.c"), source);
    child_check_output(ARGS("cc", "-c", "-o", get_temp_path(object), get_temp_path("source.c")));
}

Test(design, dependency_cycles) {
    compile_object("a.o", "void b(void); void a(void) { b(); }");
    compile_object("b.o", "void c(void); void b(void) { c(); }");
    compile_object("c.o", "static void a(void) {} void c(void) { a(); }");
    cr_expect_eq(run_check("check-cycles", ARGS("a.o", "b.o", "c.o"))->status, 0);

    compile_object("c.o", "void a(void); void c(void) { a(); }");
    struct child *run = run_check("check-cycles", ARGS("a.o", "b.o", "c.o"));
    cr_expect_eq(run->status, 1);
    expect_contains(run->out.text, "a.o -> b.o: b\n");
    expect_contains(run->out.text, "b.o -> c.o: c\n");
    expect_contains(run->out.text, "c.o -> a.o: a\n");
}

Test(design, backend_independence) {
    const struct sample samples[] = {
        {"user/backend/probes/a.c", "#include <bpf/bpf.h>", nullptr},
        {"user/proc/seccomp_copy.c", "bpf_iter_create(link);", nullptr},
        {"user/cli/a.c", "puts(\"no bpf_find_vma()\"); /* See bpf_loop(). */", nullptr},
        {"user/runtime/a.c", "#include <bpf/bpf.h>", "user/runtime/a.c:2: only backend/probes/"},
        {"user/backend/hooks/a.c", "bpf_map_delete_elem(fd, &key);", "only backend/probes/"},
        {"user/report/a.c", "if (process->backend == BACKEND_HOOK)", nullptr},
        {"user/session/a.c", "if (target->backend == BACKEND_HOOK)", "BACKEND_HOOK is specific"},
        {"user/collect/a.c", "event_source_stop(source);", nullptr},
        {"user/collect/a.c", "programs_reset_losses(programs);", "is specific to a back end"},
        {"user/collect/a.c", "if (image->hook_reader)", "hook_reader is specific"},
    };
    expect_check_results("check-backend", samples, COUNT_OF(samples));
}
