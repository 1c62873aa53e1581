/* Symbol sources, and that symbols are read from the file that was actually mapped. */
/* workloads: libalpha.so libomega.so mangled plugin_host */
#include <sys/stat.h>

#include "base/text.h"
#include "support/plugin.h"
#include "support/stack.h"

#define ALPHA "malloc < inlined_leak < alpha_leak < plugin_run < run < *"
#define OMEGA "malloc < inlined_leak < omega_leak < plugin_run < run < *"
#define NO_DWARF "malloc < alpha_leak < plugin_run < run < *"
#define STRIPPED "malloc < \\? < plugin_run < run < *"

static void expect_plugin_stack(const char *library, const char *const *options, const char *pattern) {
    json_t *process = plugin_trace(library, options);
    expect_stack(get_site_by_bytes(process, PLUGIN_BYTES), true, pattern);
    cr_expect_null(find_warning(process, "unreadable_file"), "%s", process_describe(process));
}

Test(symbolization, resolves_call_line_and_inlined_frames) {
    const char *library = workload_get_path("libalpha.so", nullptr);
    struct traced_host traced = plugin_host_trace(ARGS(library), nullptr, nullptr);
    workload_run_step(traced.host, "load 0");
    long line = workload_run_step(traced.host, "run 0 %d", PLUGIN_BYTES);
    json_t *site = get_site_by_bytes(plugin_host_report(traced), PLUGIN_BYTES);
    expect_stack(site, true, ALPHA);
    expect_integer(site, "stack.1.line", line);
    cr_expect(json_is_true(json_get_field(site, "stack.1.inlined")));
    cr_expect(text_ends_with(json_get_string(site, "stack.1.file"), "workloads/plugin.h"));
    cr_expect_str_eq(json_get_string(site, "stack.1.module"), library);
    cr_expect_str_eq(json_get_string(site, "stack.1.build_id"), read_build_id(library));

    const char *call = format_string("%llx", json_get_integer(site, "stack.2.offset") - 1);
    const char *reference =
        child_check_output(ARGS(require_program("llvm-addr2line-22"), "-i", "-s", "-e", library, call));
    expect_contains(reference, format_string("plugin.h:%ld\nplugin.h:%lld\n", line,
                                             json_get_integer(site, "stack.2.line")));
}

Test(symbolization, demangles_cxx_and_rust) {
    struct workload *workload = workload_start("mangled", nullptr);
    struct child *tracer = tracer_attach(workload->pid, nullptr);
    workload_run_step(workload, "leak 1000");
    expect_stack(
        get_site_by_bytes(report_get_process(tracer_stop(tracer), workload->pid), 4000), true,
        "malloc < operator new(unsigned long) < * < std::vector<int, std::allocator<int> >::vector(* < "
        "shop::Basket<int>::resize_items(unsigned long) < shop::Basket<int>::fill(long) < "
        "shop::basket::fill < shop::checkout::pay < leak(long const\\*) < *");
}

static const char *compile_alpha(const char *name, const char *const *command) {
    const char *library = get_temp_path(name);
    child_check_output(
        args_join(command, ARGS("-O2", "-fno-optimize-sibling-calls", "-fno-builtin", "-shared", "-fPIC",
                                "-o", library, get_source_path("tests/workloads/libalpha.c"))));
    return library;
}

Test(symbolization, reads_dwarf_of_other_toolchains) {
    expect_plugin_stack(compile_alpha("clang.so", ARGS(require_program("clang-22"), "-g")), nullptr, ALPHA);
    expect_plugin_stack(compile_alpha("old.so", ARGS("gcc", "-gdwarf-2", "-gz=zlib-gnu")), nullptr, ALPHA);
    expect_plugin_stack(compile_alpha("lto.so", ARGS("gcc", "-g", "-flto")), nullptr, ALPHA);
}

Test(symbolization, reads_zstd_compressed_dwarf) {
    const char *library = compile_alpha("zstd.so", ARGS("gcc", "-g", "-fno-asynchronous-unwind-tables"));
    child_check_output(ARGS("objcopy", "--compress-debug-sections=zstd", library));
    expect_plugin_stack(library, nullptr, ALPHA);
}

/* Builds two compilation units, so that the required one is not the first in a DWARF package. */
static const char *compile_split_dwarf(const char *compiler, const char *version) {
    const char *library = get_temp_path(format_string("%s%s.so", compiler, version));
    const char *other = get_temp_path("other.c");
    write_file(other, "int other(int n) { return n * 7; }\n");
    const char *sources[] = {other, get_source_path("tests/workloads/libalpha.c")};
    for (size_t i = 0; i < COUNT_OF(sources); i++)
        child_check_output(ARGS(require_program(compiler), "-g", version, "-gsplit-dwarf", "-O2",
                                "-fno-optimize-sibling-calls", "-fno-builtin", "-fPIC", "-c", "-o",
                                get_temp_path(format_string("%zu.o", i)), sources[i]));
    child_check_output(ARGS("gcc", "-shared", "-o", library, get_temp_path("0.o"), get_temp_path("1.o")));
    return library;
}

Test(symbolization, reads_split_dwarf) {
    expect_plugin_stack(compile_split_dwarf("gcc", "-gdwarf-4"), nullptr, ALPHA);
    expect_plugin_stack(compile_split_dwarf("gcc", "-gdwarf-5"), nullptr, ALPHA);
    const char *library = compile_split_dwarf("clang-22", "-gdwarf-5");
    child_check_output(ARGS(require_program("llvm-dwp-22"), "-o", format_string("%s.dwp", library),
                            get_temp_path("0.dwo"), get_temp_path("1.dwo")));
    cr_assert_eq(rename(get_temp_path("0.dwo"), get_temp_path("1.dwo")), 0);
    expect_plugin_stack(library, nullptr, ALPHA);

    cr_assert_eq(unlink(format_string("%s.dwp", library)), 0);
    json_t *process = plugin_trace(library, nullptr);
    expect_stack(get_site_by_bytes(process, PLUGIN_BYTES), true, NO_DWARF);
    expect_warning(process, "unreadable_file", "split DWARF");
}

Test(symbolization, works_without_eh_frame) {
    expect_plugin_stack(compile_alpha("debug_frame.so", ARGS("gcc", "-g", "-fno-asynchronous-unwind-tables")),
                        nullptr, ALPHA);
    expect_plugin_stack(compile_alpha("no_tables.so", ARGS("gcc", "-fno-asynchronous-unwind-tables")),
                        nullptr, NO_DWARF);
}

Test(symbolization, uses_symtab_then_dynsym_and_no_adjacent_symbol) {
    const char *library = plugin_copy("libalpha.so", "plugin.so");
    child_check_output(ARGS("strip", "--strip-debug", library));
    expect_plugin_stack(library, nullptr, NO_DWARF);
    child_check_output(ARGS("strip", library));
    expect_plugin_stack(library, nullptr, STRIPPED);
    child_check_output(ARGS(require_program("eu-strip"), "--strip-sections", library));
    expect_plugin_stack(library, nullptr, STRIPPED);
}

Test(symbolization, finds_debug_file_by_build_id) {
    const char *library = plugin_copy("libalpha.so", "plugin.so");
    const char *id = read_build_id(library);
    const char *debug_file = get_temp_path(format_string("debug/.build-id/%.2s/%s.debug", id, id + 2));
    plugin_split_debug_info(library, debug_file);
    expect_plugin_stack(library, ARGS("--debug-dir", get_temp_path("debug")), ALPHA);
    plugin_split_debug_info(plugin_copy("libomega.so", "other.so"), debug_file);
    expect_plugin_stack(library, ARGS("--debug-dir", get_temp_path("debug")), STRIPPED);
}

Test(symbolization, reads_debian_debug_packages) {
    json_t *site =
        get_site_by_bytes(plugin_trace(workload_get_path("libalpha.so", nullptr), nullptr), PLUGIN_BYTES);
    cr_expect(text_ends_with(json_get_string(get_function_frame(site, "__libc_start_call_main"), "file"),
                             "libc_start_call_main.h"));
}

Test(symbolization, follows_debuglink_with_matching_checksum) {
    const char *library = compile_alpha("plugin.so", ARGS("gcc", "-g", "-Wl,--build-id=none"));
    const char *debug_file = get_temp_path(".debug/linked.debug");
    plugin_split_debug_info(library, debug_file);
    child_check_output(ARGS("objcopy", "--add-gnu-debuglink", debug_file, library));
    expect_plugin_stack(library, nullptr, ALPHA);
    plugin_split_debug_info(plugin_copy("libomega.so", "other.so"), debug_file);
    expect_plugin_stack(library, nullptr, STRIPPED);
}

Test(symbolization, reads_dwz_supplementary_file) {
    const char *library = plugin_copy("libalpha.so", "plugin.so");
    child_check_output(ARGS(require_program("dwz"), "-m", get_temp_path("shared.debug"), "-r", library,
                            plugin_copy("libomega.so", "other.so")));
    expect_plugin_stack(library, nullptr, ALPHA);

    /* libdw's default lookup would block indefinitely on this FIFO. */
    cr_assert(unlink(get_temp_path("shared.debug")) == 0 && mkfifo(get_temp_path("shared.debug"), 0600) == 0);
    expect_plugin_stack(library, nullptr, "malloc < \\? < alpha_leak < *");
}

Test(symbolization, reads_minidebuginfo) {
    const char *library = plugin_copy("libalpha.so", "plugin.so");
    plugin_split_debug_info(library, get_temp_path("mini"));
    child_check_output(ARGS("strip", "--strip-debug", get_temp_path("mini")));
    child_check_output(ARGS("xz", get_temp_path("mini")));
    child_check_output(ARGS("objcopy", "--add-section",
                            format_string(".gnu_debugdata=%s", get_temp_path("mini.xz")), library));
    expect_plugin_stack(library, nullptr, NO_DWARF);
}

Test(symbolization, resolves_recording_with_debug_directory) {
    const char *library = plugin_copy("libalpha.so", "plugin.so");
    plugin_split_debug_info(library, get_temp_path("debug/plugin.so.debug"));
    json_t *recorded =
        get_site_by_bytes(plugin_trace(library, ARGS("--record", get_temp_path("trace"))), PLUGIN_BYTES);
    expect_stack(recorded, true, STRIPPED);
    struct child *report = unfreed_run(
        ARGS("report", get_temp_path("trace"), "-f", "json", "--debug-dir", get_temp_path("debug")));
    json_t *named =
        get_site_by_bytes(json_get_field(report_parse(report->out.text), "processes.0"), PLUGIN_BYTES);
    expect_stack(named, true, ALPHA);
    cr_expect_str_eq(json_get_string(named, "id"), json_get_string(recorded, "id"));
}

Test(module_identity, ids_are_the_same_in_every_run_of_a_build) {
    json_t *first =
        get_site_by_bytes(plugin_trace(plugin_copy("libalpha.so", "a.so"), nullptr), PLUGIN_BYTES);
    json_t *again =
        get_site_by_bytes(plugin_trace(plugin_copy("libalpha.so", "b.so"), nullptr), PLUGIN_BYTES);
    json_t *other =
        get_site_by_bytes(plugin_trace(plugin_copy("libomega.so", "a.so"), nullptr), PLUGIN_BYTES);
    cr_expect_str_eq(json_get_string(first, "id"), json_get_string(again, "id"));
    cr_expect_str_neq(json_get_string(first, "id"), json_get_string(other, "id"));
}

static const char *get_site_id(const char *library) {
    return json_get_string(get_site_by_bytes(plugin_trace(library, nullptr), PLUGIN_BYTES), "id");
}

Test(module_identity, ids_follow_the_contents_of_a_file_without_a_build_id) {
    const char *const *compiler = ARGS("gcc", "-Wl,--build-id=none");
    const char *first = get_site_id(compile_alpha("a.so", compiler));
    cr_expect_str_eq(first, get_site_id(compile_alpha("b.so", compiler)));
    cr_expect_str_neq(first,
                      get_site_id(compile_alpha("a.so", args_join(compiler, ARGS("-Dalpha_leak=other")))));
}

Test(module_identity, files_deleted_or_replaced_before_attach) {
    const char *program = plugin_copy("plugin_host", "server");
    const char *library = plugin_copy("libalpha.so", "plugin.so");
    struct workload *host = workload_new("plugin_host", nullptr);
    host->argv = ARGS(program, library);
    workload_spawn(host);
    workload_run_step(host, "load 0");
    cr_assert(unlink(program) == 0 && rename(plugin_copy("libomega.so", "new.so"), library) == 0);

    struct child *tracer = tracer_attach(host->pid, nullptr);
    workload_run_step(host, "run 0 %d", PLUGIN_BYTES);
    workload_finish(host);
    json_t *site =
        get_site_by_bytes(report_get_process(tracer_read_final_report(tracer), host->pid), PLUGIN_BYTES);
    expect_stack(site, true, ALPHA);
    cr_expect_str_eq(json_get_string(get_function_frame(site, "main"), "module"), program);
}

/* The stopped tracer reads these events only after the libraries are unloaded and the process has exited. */
Test(module_identity, libraries_loaded_in_sequence_at_one_address) {
    struct traced_host traced = plugin_host_trace(
        ARGS(workload_get_path("libalpha.so", nullptr), workload_get_path("libomega.so", nullptr)), nullptr,
        nullptr);
    child_signal(traced.tracer, SIGSTOP);
    long first = workload_run_step(traced.host, "load_run_unload 0 %d", PLUGIN_BYTES);
    long second = workload_run_step(traced.host, "load_run_unload 1 %d", PLUGIN_BYTES + 1);
    workload_finish(traced.host);
    child_signal(traced.tracer, SIGCONT);
    cr_assert_eq(first, second, "the loader did not reuse the address");

    json_t *process = report_get_process(tracer_read_final_report(traced.tracer), traced.host->pid);
    expect_stack(get_site_by_bytes(process, PLUGIN_BYTES), true, ALPHA);
    expect_stack(get_site_by_bytes(process, PLUGIN_BYTES + 1), true, OMEGA);
}

Test(module_identity, unloaded_and_deleted_library_keeps_symbols) {
    const char *library = plugin_copy("libalpha.so", "plugin.so");
    struct traced_host traced = plugin_host_trace(ARGS(library), nullptr, nullptr);
    workload_run_step(traced.host, "load_run_unload 0 %d", PLUGIN_BYTES);
    for (int report = 0; report < 8; report++) {
        expect_stack(get_site_by_bytes(plugin_host_report(traced), PLUGIN_BYTES), true, ALPHA);
        (void)unlink(library);
    }
}

/* The new file has the old one's path and load address, and on ext4 also its inode number. */
Test(module_identity, library_replaced_before_open_has_no_symbols) {
    const char *library = plugin_copy("libalpha.so", "plugin.so");
    struct traced_host traced = plugin_host_trace(ARGS(library), nullptr, nullptr);
    child_suspend(traced.tracer);
    workload_run_step(traced.host, "load_run_unload 0 %d", PLUGIN_BYTES);
    plugin_copy("libomega.so", "plugin.so");
    workload_run_step(traced.host, "load 0");
    workload_run_step(traced.host, "run 0 %d", PLUGIN_BYTES + 1);
    child_signal(traced.tracer, SIGCONT);

    json_t *process = plugin_host_report(traced);
    json_t *lost = get_site_by_bytes(process, PLUGIN_BYTES);
    cr_expect(matches_stack_pattern(lost, "malloc < \\?*"), "%s", format_site_functions(lost));
    cr_expect_str_eq(json_get_string(lost, "stack.1.module"), library);
    expect_warning(process, "unreadable_file", library);
    expect_stack(get_site_by_bytes(process, PLUGIN_BYTES + 1), true, OMEGA);
}
