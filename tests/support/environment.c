#include "support/environment.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/memory.h"
#include "support/child.h"
#include "support/cleanup_process.h"
#include "support/outcome.h"

#define FORMAT_ARGUMENTS(text, pattern)                                                                      \
    do {                                                                                                     \
        va_list arguments;                                                                                   \
        va_start(arguments, pattern);                                                                        \
        if (vasprintf(&(text), pattern, arguments) < 0)                                                      \
            abort();                                                                                         \
        va_end(arguments);                                                                                   \
    } while (0)

void *retain_pointer(void *memory) {
    static ARRAY(void *) retained;
    array_push(&retained, memory);
    return memory;
}

const char *const *args_join(const char *const *first, const char *const *second) {
    ARRAY(const char *) all = {0};
    for (; first && *first; first++)
        array_push(&all, *first);
    for (; second && *second; second++)
        array_push(&all, *second);
    array_push(&all, nullptr);
    return retain_pointer(all.items);
}

const char *format_string(const char *pattern, ...) {
    char *text;
    FORMAT_ARGUMENTS(text, pattern);
    return retain_pointer(text);
}

size_t count_occurrences(const char *text, const char *substring) {
    size_t count = 0;
    for (; (text = strstr(text, substring)); text++)
        count++;
    return count;
}

void fail_test(const char *pattern, ...) {
    char *text;
    FORMAT_ARGUMENTS(text, pattern);
    outcome_fail(retain_pointer(text));
}

void skip_test(const char *pattern, ...) {
    char *reason;
    FORMAT_ARGUMENTS(reason, pattern);
    retain_pointer(reason);
    const char *ci = getenv("CI");
    if (ci && strcmp(ci, "true") == 0)
        fail_test("cannot run: %s", reason);
    outcome_skip(reason);
}

void require_root(void) {
    if (geteuid() != 0)
        skip_test("tracing needs root; run it with sudo");
}

const char *require_program(const char *name) {
    const char *search = getenv("PATH");
    auto_free char *directories = mem_printf("%s:/usr/sbin:/sbin", search ? search : "/usr/bin:/bin");
    char *rest = directories;
    for (const char *directory; (directory = strsep(&rest, ":"));) {
        const char *path = format_string("%s/%s", directory, name);
        if (access(path, X_OK) == 0)
            return path;
    }
    skip_test("%s is not installed; `sudo make test` installs it", name);
}

bool is_in_guest(void) {
    static const char *command_line;
    if (!command_line)
        command_line = read_file("/proc/cmdline");
    return command_line && strstr(command_line, "unfreed_guest=");
}

void require_guest(void) {
    if (!is_in_guest())
        skip_test("the test traces arbitrary processes, so it requires a guest; see `make test-vm`");
}

const char *get_build_path(const char *relative) {
    return format_string("%s/%s", BUILD_DIRECTORY, relative);
}

const char *get_source_path(const char *relative) {
    return format_string("%s/%s", SOURCE_DIRECTORY, relative);
}

const char *get_matrix_root(void) {
    return getenv("UNFREED_TEST_PACKAGES");
}

const char *get_unfreed_path(void) {
    const char *configured = getenv("UNFREED");
    return configured && *configured ? configured : get_build_path("unfreed");
}

const char *get_temp_path(const char *name) {
    return format_string("%s/%s", get_temp_directory(), name);
}

char *read_file(const char *path) {
    auto_fclose FILE *file = fopen(path, "re");
    if (!file)
        return nullptr;
    char *text = nullptr;
    size_t size = 0, bytes_read;
    do {
        text = mem_resize(text, size + 64 * KIB + 1, 1);
        bytes_read = fread(text + size, 1, 64 * KIB, file);
        size += bytes_read;
    } while (bytes_read > 0);
    text[size] = '\0';
    return retain_pointer(mem_resize(text, size + 1, 1));
}

pid_t parse_pid(const char *text) {
    pid_t pid = text ? (pid_t)strtol(text, nullptr, 10) : 0;
    if (pid <= 0)
        fail_test("no PID in \"%s\"", text ? text : "");
    return pid;
}

void write_file(const char *path, const char *text) {
    auto_fclose FILE *file = fopen(path, "we");
    if (!file || fputs(text, file) < 0 || fflush(file) != 0)
        fail_test("cannot write %s: %s", path, strerror(errno));
}

uint64_t get_deadline_ns(void) {
    const char *configured = getenv("UNFREED_TEST_TIMEOUT");
    uint64_t seconds = configured ? strtoull(configured, nullptr, 10) : is_in_guest() ? 240 : 60;
    return clock_now_ns() + seconds * NS_PER_S;
}

void poll_or_time_out(uint64_t deadline, const char *description) {
    if (clock_now_ns() > deadline)
        fail_test("timed out waiting for %s%s", description, children_describe());
    /* Polls less often in a guest, to leave CPU time for the awaited process. */
    children_poll(-1, is_in_guest() ? 100 : 5);
}
