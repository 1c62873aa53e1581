/*
 * The test environment: paths, deadlines, privileges and files. Memory returned by the harness need not be
 * freed, because each test runs in its own process.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/macros.h"

/* A nullptr-terminated string array. Functions that take one treat nullptr as an empty array. */
#define ARGS(...) ((const char *const[]){__VA_ARGS__, nullptr})
const char *const *args_join(const char *const *first, const char *const *second);
const char *format_string(const char *pattern, ...) PRINTF_LIKE(1);

size_t count_occurrences(const char *text, const char *substring);
/* Keeps harness allocations reachable, so that LeakSanitizer reports only the code under test. */
void *retain_pointer(void *memory);

[[noreturn]] void fail_test(const char *pattern, ...) PRINTF_LIKE(1);
/* Skips the test, or fails it if CI=true. */
[[noreturn]] void skip_test(const char *pattern, ...) PRINTF_LIKE(1);
void require_root(void);
/* Returns the path of the program, or skips the test if it is not installed. */
const char *require_program(const char *name);
/* Required by tests in which the tracer selects its own targets, which must never run on the host. */
void require_guest(void);
bool is_in_guest(void);

/* Return absolute paths under the build directory and the source tree. */
const char *get_build_path(const char *relative);
const char *get_source_path(const char *relative);
/* Returns the directory of the extracted packages under `make test-matrix`, otherwise nullptr. */
const char *get_matrix_root(void);
/* Returns $UNFREED if set, otherwise the binary in the build directory. */
const char *get_unfreed_path(void);
/* Returns a path in a directory that is deleted when the test exits, even after a crash. */
const char *get_temp_path(const char *name);
/* Returns nullptr if path cannot be opened. */
char *read_file(const char *path);
void write_file(const char *path, const char *text);
/* Parses the PID at the start of text. Fails if there is none: kill(0) would signal the whole group. */
pid_t parse_pid(const char *text);

/*
 * Returns the deadline for an event that is expected immediately: 60 s from now, or 240 s in a guest.
 * $UNFREED_TEST_TIMEOUT overrides the timeout, in seconds.
 */
uint64_t get_deadline_ns(void);
/* Polls the children briefly, or fails the test if deadline has passed. */
void poll_or_time_out(uint64_t deadline, const char *description);

/* Polls a condition that no file descriptor signals. */
#define wait_until(condition)                                                                                \
    for (uint64_t wait_deadline_ = get_deadline_ns(); !(condition);)                                         \
    poll_or_time_out(wait_deadline_, #condition)
