/* Ruby: Debian's version, or the one from a `make test-matrix` package set. */
#include "support/traceback.h"

Test(ruby, stacks_merge_runtime_tracebacks_with_native_frames) {
    json_t *process = expect_tracebacks(
        ARGS(require_program("ruby"), get_source_path("tests/workloads/tracebacks.rb")), "ruby", 100);
    /* From 4.0 the interpreter calls initialize directly, without a native frame for Class#new. */
    bool inlines_new = strtol(child_check_output(ARGS("ruby", "-e", "print RUBY_VERSION")), nullptr, 10) >= 4;
    expect_matching_stack(
        process, format_string("malloc < *rb_str_times < *leak < initialize < %sblock in run < *run < "
                               "block in <main> < * < <main> < *ruby_run_node < * < __libc_start_main < *",
                               inlines_new ? "" : "*rb_class_new_instance* < "));
    expect_matching_stack(process,
                          "malloc < *leak < block (2 levels) in run < *rb_ary_each < *block in run < *");
    cr_expect_str_eq(json_get_string(process, "runtimes.0"),
                     child_check_output(ARGS("ruby", "-e", "print 'ruby ', RUBY_VERSION[/\\d+.\\d+/]")));
}
