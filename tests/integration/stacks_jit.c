/* JIT-compiled code: an unsupported JVM version, and untrusted or malformed perf maps. */
/* workloads: DirectBuffers.class generated_code */
#include <fcntl.h>
#include <sys/stat.h>

#include "support/stack.h"

#define JIT_STACK_PATTERN "malloc < called_by_generated_code < %s < generate < *_start"

struct jit_fixture {
    struct workload *workload;
    struct child *tracer;
    const char *map; /* path through /proc/PID/root */
    const char *line;
};

static struct jit_fixture trace_generated_code(void) {
    require_root();
    struct jit_fixture fixture = {.workload = workload_start("generated_code", nullptr)};
    fixture.tracer = tracer_attach(fixture.workload->pid, nullptr);
    fixture.map =
        format_string("/proc/%d/root/tmp/perf-%d.map", fixture.workload->pid, fixture.workload->pid);
    fixture.line = format_string("%lx c", workload_run_step(fixture.workload, "generate"));
    return fixture;
}

static json_t *expect_name(const struct jit_fixture *fixture, const char *name) {
    json_t *process = report_get_process(tracer_request_report(fixture->tracer), fixture->workload->pid);
    expect_stack(get_site_by_bytes(process, 100), true, format_string(JIT_STACK_PATTERN, name));
    return process;
}

static void expect_map_rejected(const struct jit_fixture *fixture, const char *reason) {
    json_t *process = expect_name(fixture, "\\?");
    expect_warning(process, "jit_map_unusable", format_string("/tmp/perf-%d.map", fixture->workload->pid));
    expect_warning(process, "jit_map_unusable", reason);
    cr_assert_eq(unlink(fixture->map), 0);
}

Test(perf_map, is_read_in_the_targets_namespace_and_again_as_it_changes) {
    struct jit_fixture fixture = trace_generated_code();
    json_t *unnamed = expect_name(&fixture, "\\?");
    expect_warning(unnamed, "jit_unnamed",
                   format_string("/tmp/perf-%d.map is missing", fixture.workload->pid));
    write_file(fixture.map, format_string("%s first\n", fixture.line));
    json_t *named = expect_name(&fixture, "first");
    cr_expect_null(find_warning(named, "jit_unnamed"));
    cr_expect_str_eq(json_get_string(get_site_by_bytes(named, 100), "id"),
                     json_get_string(get_site_by_bytes(unnamed, 100), "id"));
    write_file(fixture.map, format_string("%s first\n%s second\n", fixture.line, fixture.line));
    expect_name(&fixture, "second");

    workload_finish(fixture.workload);
    expect_stack(
        get_site_by_bytes(report_get_process(tracer_read_final_report(fixture.tracer), fixture.workload->pid),
                          100),
        true, format_string(JIT_STACK_PATTERN, "second"));
}

Test(perf_map, is_rejected_if_not_written_by_the_process) {
    struct jit_fixture fixture = trace_generated_code();
    const char *foreign_map = format_string("%s.planted", fixture.map);
    const char *text = format_string("%s planted\n", fixture.line);
    write_file(foreign_map, text);
    cr_assert_eq(symlink(strrchr(foreign_map, '/') + 1, fixture.map), 0);
    expect_map_rejected(&fixture, "not a regular file");
    cr_assert_eq(mkfifo(fixture.map, 0600), 0);
    expect_map_rejected(&fixture, "not a regular file");
    cr_assert_eq(link(foreign_map, fixture.map), 0);
    expect_map_rejected(&fixture, "hard link");
    write_file(fixture.map, text);
    cr_assert_eq(chown(fixture.map, 12345, 12345), 0);
    expect_map_rejected(&fixture, "another user");
    write_file(fixture.map, text);
    child_check_output(ARGS("touch", "-d", "1 hour ago", fixture.map));
    expect_map_rejected(&fixture, "older than the process");
}

Test(perf_map, is_partially_read_if_malformed_or_huge) {
    struct jit_fixture fixture = trace_generated_code();
    write_file(fixture.map, format_string("nonsense\n%s \x1b[2J\xff\n", fixture.line));
    expect_warning(expect_name(&fixture, "\\\\x1b\\[2J\\\\xff"), "jit_map_unusable", "START SIZE NAME");

    cr_assert_eq(truncate(fixture.map, 1024 * GIB), 0);
    dprintf(open(fixture.map, O_WRONLY | O_APPEND | O_CLOEXEC), "\n%s last\n", fixture.line);
    expect_warning(expect_name(&fixture, "last"), "jit_map_unusable", "too large");
}

Test(generated_code, invalid_frame_pointer_exposes_no_stack_contents) {
    require_root();
    struct workload *workload = workload_start("generated_code", nullptr);
    struct child *tracer = tracer_attach(workload->pid, nullptr);
    workload_run_step(workload, "forge_frame");
    expect_stack(get_site_by_bytes(report_get_process(tracer_stop(tracer), workload->pid), 100), false,
                 "malloc < called_by_generated_code < \\?");
}

static void send_and_wait(struct child *runtime, const char *line) {
    child_write(runtime, line);
    cr_assert_not_null(child_read_line(runtime), "%s", children_describe());
}

/* Copies the installed JDK and changes its version string to 16. Returns the path of its java binary. */
static const char *make_unsupported_java(void) {
    const char *script =
        "home=${0%/bin/*} && cp -as $home $1 && rm $1/bin/java $1/lib/server/libjvm.so && cp $0 $1/bin && "
        "sed 's/ JRE (../ JRE (16/' $home/lib/server/libjvm.so >$1/lib/server/libjvm.so";
    child_check_output(ARGS("sh", "-c", script, retain_pointer(realpath(require_program("java"), nullptr)),
                            get_temp_path("jdk")));
    return get_temp_path("jdk/bin/java");
}

/* -Xbatch makes JIT compilation synchronous, so a method is compiled once it reaches the threshold. */
static struct child *start_warm_jvm(const char *flag) {
    struct child *jvm = child_start(ARGS(make_unsupported_java(), flag, "-Xbatch", "-XX:TieredStopAtLevel=1",
                                         "-XX:+UseSerialGC", "-XX:-Inline", "-cp",
                                         get_build_path("workloads/java"), "DirectBuffers"),
                                    nullptr);
    send_and_wait(jvm, "5000 1\n");
    return jvm;
}

Test(jvm, unsupported_version_is_symbolized_from_perf_map) {
    struct child *jvm = start_warm_jvm("-XX:+PreserveFramePointer");
    struct child *tracer = tracer_attach(jvm->pid, nullptr);
    send_and_wait(jvm, "100 10000\n");
    json_t *process = report_get_process(tracer_request_report(tracer), jvm->pid);
    expect_warning(process, "runtime_unsupported", "java 16");
    expect_warning(process, "jit_unnamed", format_string("jcmd %d Compiler.perfmap", jvm->pid));
    cr_expect_null(find_warning(process, "jit_frame_pointers"));

    child_check_output(ARGS(require_program("jcmd"), format_string("%d", jvm->pid), "Compiler.perfmap"));
    process = report_get_process(tracer_stop(tracer), jvm->pid);
    (void)unlink(format_string("/tmp/perf-%d.map", jvm->pid));
    child_close_input(jvm);
    cr_expect_eq(child_wait(jvm), 0);

    json_t *site = get_site_by_bytes(process, 100 * 10000);
    expect_stack(
        site, true,
        "malloc < os::malloc(* < Unsafe_AllocateMemory0 < *java.nio.ByteBuffer.allocateDirect(int) < "
        "void DirectBuffers.retainBuffer(int) < *JavaCalls::call_helper(* < start_thread < *");
    expect_integer(site, "threads.0.tid", json_get_integer(get_named_thread(process, "leak_thread"), "tid"));
}

Test(jvm, unsupported_version_without_frame_pointers_warns) {
    struct child *jvm = start_warm_jvm("-XX:-PreserveFramePointer");
    struct child *tracer = tracer_attach(jvm->pid, nullptr);
    send_and_wait(jvm, "100 10000\n");
    json_t *process = report_get_process(tracer_stop(tracer), jvm->pid);
    child_close_input(jvm);
    cr_expect_eq(child_wait(jvm), 0);
    expect_warning(process, "jit_frame_pointers", "-XX:+PreserveFramePointer");
    expect_stack(json_get_field(process, "sites.0"), false,
                 "malloc < os::malloc(* < Unsafe_AllocateMemory0 < *");
}
