/* Libraries that load and run, but whose other sections are corrupt or change while in use. */
/* workloads: libalpha.so libomega.so plugin_host */
#include <elf.h>
#include <fcntl.h>

#include "support/plugin.h"
#include "support/stack.h"

static void patch_file(const char *path, uint64_t offset, const void *bytes, size_t size) {
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    cr_assert_eq(pwrite(fd, bytes, size, (off_t)offset), (ssize_t)size);
    (void)close(fd);
}

/* Returns the header of section name, and stores that header's file offset in *header_offset. */
static Elf64_Shdr find_section(const char *path, const char *name, uint64_t *header_offset) {
    const char *image = read_file(path);
    const Elf64_Ehdr *file = (const Elf64_Ehdr *)image;
    const Elf64_Shdr *sections = (const Elf64_Shdr *)(image + file->e_shoff);
    for (size_t i = 0; i < file->e_shnum; i++) {
        *header_offset = file->e_shoff + i * sizeof(*sections);
        if (strcmp(image + sections[file->e_shstrndx].sh_offset + sections[i].sh_name, name) == 0)
            return sections[i];
    }
    fail_test("%s has no %s", path, name);
}

static uint64_t get_section_offset(const char *path, const char *name) {
    uint64_t unused;
    return find_section(path, name, &unused).sh_offset;
}

static void expect_stack_and_warning(const json_t *process, const char *library, const char *pattern) {
    expect_stack(get_site_by_bytes(process, PLUGIN_BYTES), true, pattern);
    expect_warning(process, "unreadable_file", library);
}

Test(malformed_elf, truncated_file_keeps_exported_symbols) {
    const char *library = plugin_copy("libalpha.so", "plugin.so");
    cr_assert_eq(truncate(library, (off_t)get_section_offset(library, ".debug_info")), 0);
    expect_stack_and_warning(plugin_trace(library, nullptr), library, "malloc < \\? < plugin_run < run < *");
}

Test(malformed_elf, corrupt_dwarf_falls_back_to_symtab) {
    const char *library = plugin_copy("libalpha.so", "plugin.so");
    patch_file(library, get_section_offset(library, ".debug_info") + 4, "nonsense and more nonsense", 26);
    expect_stack_and_warning(plugin_trace(library, nullptr), library,
                             "malloc < alpha_leak < plugin_run < run < *");
}

Test(malformed_elf, corrupt_eh_frame_falls_back_to_code_analysis) {
    const char *library = plugin_copy("libalpha.so", "plugin.so");
    patch_file(library, get_section_offset(library, ".eh_frame"), "nonsense", 8);
    expect_stack_and_warning(plugin_trace(library, nullptr), library,
                             "malloc < inlined_leak < alpha_leak < plugin_run < run < *");
}

Test(malformed_elf, huge_sparse_sections_do_not_exhaust_memory) {
    const char *library = plugin_copy("libalpha.so", "plugin.so");
    const char *const names[] = {".symtab", ".strtab", ".debug_info", ".note.gnu.build-id", ".dynamic"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        uint64_t header_offset;
        Elf64_Shdr section = find_section(library, names[i], &header_offset);
        section.sh_size = 48 * GIB;
        patch_file(library, header_offset, &section, sizeof(section));
    }
    cr_assert_eq(truncate(library, 50 * GIB), 0);
    struct traced_host traced = plugin_host_trace(ARGS(library), nullptr, nullptr);
    workload_run_step(traced.host, "load_run_unload 0 %d", PLUGIN_BYTES);
    expect_stack_and_warning(report_get_process(tracer_stop(traced.tracer), traced.host->pid), library,
                             "malloc < \\? < plugin_run < run < *");
    cr_expect_lt(traced.tracer->peak_rss, 512 * MIB);
}

Test(malformed_elf, file_truncated_after_open) {
    const char *library = plugin_copy("libalpha.so", "plugin.so");
    struct traced_host traced = plugin_host_trace(ARGS(library), nullptr, nullptr);
    workload_run_step(traced.host, "load 0");
    plugin_host_report(traced);
    child_suspend(traced.tracer);
    workload_run_step(traced.host, "run 0 %d", PLUGIN_BYTES);
    cr_assert_eq(truncate(library, 0), 0);
    child_signal(traced.tracer, SIGCONT);

    json_t *process = report_get_process(tracer_stop(traced.tracer), traced.host->pid);
    cr_expect_str_eq(json_get_string(get_site_by_bytes(process, PLUGIN_BYTES), "stack.1.module"), library);
    expect_warning(process, "unreadable_file", library);
}

Test(malformed_elf, overwritten_file_does_not_symbolize_old_code) {
    const char *library = plugin_copy("libalpha.so", "plugin.so");
    struct traced_host traced = plugin_host_trace(ARGS(library), nullptr, nullptr);
    workload_run_step(traced.host, "load 0");
    plugin_host_report(traced);
    workload_run_step(traced.host, "run 0 %d", PLUGIN_BYTES);
    workload_run_step(traced.host, "unload 0");
    child_check_output(ARGS("cp", workload_get_path("libomega.so", nullptr), library));
    workload_run_step(traced.host, "load_run_unload 0 %d", PLUGIN_BYTES + 1);

    json_t *process = plugin_host_report(traced);
    cr_expect_lt(find_frame_index(get_site_by_bytes(process, PLUGIN_BYTES), "omega_leak"), 0);
    expect_warning(process, "unreadable_file", library);
    expect_stack(get_site_by_bytes(process, PLUGIN_BYTES + 1), true,
                 "malloc < inlined_leak < omega_leak < *");
}

Test(malformed_elf, control_characters_in_names_are_escaped) {
    const char *library = plugin_copy("libalpha.so", "\x1b]0;\xfe.so");
    child_check_output(
        ARGS("objcopy", "--strip-debug", "--redefine-sym", "alpha_leak=\x1b[2J\xff\"", library));
    json_t *frame =
        json_get_field(get_site_by_bytes(plugin_trace(library, nullptr), PLUGIN_BYTES), "stack.1");
    cr_expect_str_eq(json_get_string(frame, "function"), "\\x1b[2J\\xff\"");
    cr_expect_str_eq(json_get_string(frame, "module"), get_temp_path("\\x1b]0;\\xfe.so"));
}
