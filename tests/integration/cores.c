/* `unfreed explain` on core files, which must give the same result as on the live process. */
/* workloads: basic heap_graphs */
#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/explain.h"
#include "support/harness.h"

constexpr int NOBODY = 65534;

/* Runs a copy of the workload in the temporary directory, with core dumps enabled. */
static struct workload *start_with_heap(const char *variant) {
    struct workload *workload = workload_new("heap_graphs", variant);
    child_check_output(ARGS("cp", workload_get_path("heap_graphs", variant), get_temp_path("server")));
    workload->argv = ARGS("sh", "-c", "cd \"$0\" && ulimit -c unlimited && exec ./server", get_temp_path(""));
    workload_spawn(workload);
    workload_run_step(workload, "add_sessions 2000 4000");
    workload_run_step(workload, "hold_on_stack 5000");
    workload_run_step(workload, "lose 70 30");
    return workload;
}

static const char *dump_with_gcore(const struct workload *workload) {
    require_root();
    child_check_output(
        ARGS(require_program("gcore"), "-o", get_temp_path("core"), format_string("%d", workload->pid)));
    return get_temp_path(format_string("core.%d", workload->pid));
}

static const char *dump_by_crash(const struct workload *workload) {
    if (strcmp(read_file("/proc/sys/kernel/core_pattern"), "core\n") != 0)
        skip_test("kernel.core_pattern is not \"core\"");
    child_signal(workload->child, SIGABRT);
    child_wait(workload->child);
    return access(get_temp_path("core"), F_OK) == 0 ? get_temp_path("core")
                                                    : get_temp_path(format_string("core.%d", workload->pid));
}

static void expect_full_explanation(const json_t *explanation) {
    cr_expect_str_eq(format_holder_path(json_get_field(explanation, "holders.0.held_by")),
                     "g_retry > 2000 > 2000 Session > 2000");
    cr_expect_str_eq(
        format_holder_path(json_get_field(explanation_get_holder(explanation, "serve"), "held_by")),
        "serve > 5000");
    expect_integer(explanation, "lost.direct.blocks", 70);
    expect_integer(explanation, "lost.cycles.blocks", 60);
    cr_expect_str_eq(json_get_string(explanation, "comm"), "server");
}

static void check_core(const char *variant, const char *(*dump)(const struct workload *workload)) {
    struct workload *workload = start_with_heap(variant);
    long allocated = workload_run_step(workload, "get_allocated_bytes");
    json_t *explanation = explain_core(dump(workload), nullptr);
    expect_full_explanation(explanation);
    expect_integer(explanation, "pid", workload->pid);
    cr_expect_lt(llabs(json_get_integer(explanation, "allocated_bytes") - allocated), allocated / 100);
    cr_expect_lt(llabs(json_get_integer(explanation, "memory.heap_used") - allocated), allocated / 20);
    cr_expect_lt(json_get_integer(explanation, "memory.stacks"), (long long)MIB);
}

Test(cores, from_gcore_glibc) {
    check_core("glibc", dump_with_gcore);
}

Test(cores, from_the_kernel_glibc) {
    check_core("glibc", dump_by_crash);
}

Test(cores, from_the_kernel_jemalloc) {
    check_core("jemalloc", dump_by_crash);
}

static void reverse_items(void *items, size_t count, size_t size) {
    uint8_t *bytes = items;
    for (size_t i = 0; i < count / 2 * size; i++) {
        uint8_t *other = bytes + (count - 1 - i / size) * size + i % size, byte = bytes[i];
        bytes[i] = *other;
        *other = byte;
    }
}

/* The note has a count, the page size, three words for each file, and then their names. */
static void reverse_file_note(char *note, size_t size) {
    uint64_t count;
    memcpy(&count, note, sizeof(count));
    reverse_items(note + 16, count, 24);
    char *names = note + 16 + count * 24;
    reverse_items(names, (size_t)(note + size - 1 - names), 1);
    for (; names < note + size; names += strlen(names) + 1)
        reverse_items(names, strlen(names), 1);
}

static const char *dump_in_reverse_order(const struct workload *workload) {
    const char *path = dump_by_crash(workload);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    size_t size = (size_t)lseek(fd, 0, SEEK_END);
    char *core = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    cr_assert_neq(core, MAP_FAILED);
    const Elf64_Ehdr *header = (void *)core;
    Elf64_Phdr *segments = (void *)(core + header->e_phoff);
    cr_assert_eq(segments->p_type, PT_NOTE);
    for (char *next = core + segments->p_offset; next < core + segments->p_offset + segments->p_filesz;) {
        const Elf64_Nhdr *note = (void *)next;
        char *body = next + sizeof(*note) + ((note->n_namesz + 3) & ~3U);
        if (note->n_type == NT_FILE)
            reverse_file_note(body, note->n_descsz);
        next = body + ((note->n_descsz + 3) & ~3U);
    }
    reverse_items(segments, header->e_phnum, sizeof(*segments));
    cr_assert_eq(munmap(core, size) | close(fd), 0);
    return path;
}

Test(cores, segments_and_files_may_be_in_any_order) {
    check_core("glibc", dump_in_reverse_order);
}

/* Compresses a stream, as systemd-coredump does, so the frame does not state its size. */
static const char *compress_file(const char *path) {
    child_check_output(ARGS("sh", "-c", "cat \"$1\" | \"$0\" >\"$1.zst\"", require_program("zstd"), path));
    return format_string("%s.zst", path);
}

static const char *dump_compressed(const struct workload *workload) {
    return compress_file(dump_by_crash(workload));
}

Test(cores, compressed_with_zstd) {
    check_core("glibc", dump_compressed);
}

static void expect_error(const char *const *argv, const char *message) {
    struct child *run = child_run(argv, nullptr);
    cr_expect_eq(run->status, 1, "%s", message);
    expect_contains(run->err.text, message);
}

Test(cores, zstd_error_states_the_cause) {
    const char *core = dump_compressed(start_with_heap(nullptr));
    const char *const *command = ARGS(get_unfreed_path(), "explain", core);
    expect_error(args_join(ARGS("env", "TMPDIR=/nonexistent"), command), "into /nonexistent: No such file");

    int fd = open(core, O_WRONLY | O_CLOEXEC);
    off_t size = lseek(fd, 0, SEEK_END);
    cr_assert_eq(pwrite(fd, "0000", 4, size - 4), 4);
    expect_error(command, "checksum");
    cr_assert_eq(ftruncate(fd, size / 2) | close(fd), 0);
    expect_error(command, "the file is truncated");

    write_file(get_temp_path("text"), "text");
    expect_error(ARGS(get_unfreed_path(), "explain", compress_file(get_temp_path("text"))),
                 "not a core file");
}

Test(cores, zstd_is_limited_to_half_of_the_free_space) {
    require_root();
    const char *core = dump_compressed(start_with_heap(nullptr));
    cr_assert_eq(mkdir(get_temp_path("small"), 0700), 0);
    expect_error(ARGS("unshare", "--mount", "sh", "-c",
                      "mount -t tmpfs -o size=1m none \"$0\" && TMPDIR=$0 exec \"$@\"",
                      get_temp_path("small"), get_unfreed_path(), "explain", core),
                 "it needs more than 512 KiB");
}

Test(cores, works_without_root_and_with_exe_option) {
    const char *core = dump_with_gcore(start_with_heap(nullptr));
    cr_assert_eq(rename(get_temp_path("server"), get_temp_path("moved")), 0);
    child_check_output(ARGS("cp", workload_get_path("basic", nullptr), get_temp_path("server")));
    json_t *explanation = explain_core(core, nullptr);
    expect_contains(json_get_string(find_warning(explanation, "unreadable_file"), "message"), "--exe");
    cr_expect_null(explanation_find_holder(explanation, "g_retry"));

    child_check_output(ARGS("cp", get_unfreed_path(), get_temp_path("unfreed")));
    child_check_output(ARGS("chmod", "-R", "a+rX", get_temp_path("")));
    struct child *run = child_run(
        ARGS(get_temp_path("unfreed"), "explain", core, "--exe", get_temp_path("moved"), "-f", "json"),
        &(struct child_options){.user = NOBODY});
    cr_assert_eq(run->status, 0, "%s", run->err.text);
    expect_full_explanation(report_parse(run->out.text));
}

/* The kernel writes the ELF notes at the start of the core, and gcore at the end. */
static void check_truncated(const char *core) {
    struct stat file;
    cr_assert_eq(stat(core, &file), 0);
    cr_assert_eq(truncate(core, file.st_size - 60000), 0);
    json_t *explanation = explain_core(core, nullptr);
    cr_expect_not_null(find_warning(explanation, "core_truncated"));
    cr_expect(json_is_null(json_get_field(explanation, "unreachable_bytes")));
    expect_integer(explanation, "holders.0.retained_blocks", 6000);

    cr_assert_eq(truncate(core, 4 * MIB), 0);
    explanation = explain_core(core, nullptr);
    cr_expect_not_null(find_warning(explanation, "core_truncated"));
    cr_expect_gt(json_get_integer(explanation, "rss_bytes"), (long long)(3 * MIB));
}

Test(cores, truncated_core_gives_partial_result) {
    check_truncated(dump_with_gcore(start_with_heap(nullptr)));
    cr_assert_eq(unlink(get_temp_path("server")), 0);
    check_truncated(dump_by_crash(start_with_heap(nullptr)));
}

Test(cores, invalid_file_error_states_the_cause) {
    write_file(get_temp_path("empty"), "");
    const char *const cases[][2] = {{get_temp_path("absent"), "No such file"},
                                    {get_temp_path(""), "not a regular file"},
                                    {get_temp_path("empty"), "not a core file"},
                                    {get_unfreed_path(), "is a program"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct child *run = unfreed_run(ARGS("explain", cases[i][0]));
        cr_expect_eq(run->status, 1);
        expect_contains(run->err.text, cases[i][1]);
    }
}
