#include "analysis/suppress_runtime.h"

#include <string.h>

#include "allocator/allocator.h"
#include "analysis/growth_run.h"
#include "base/libc.h"
#include "base/text.h"

/* Narrow and wide buffers of stdin, stdout and stderr. Any more belong to unclosed files. */
constexpr int STANDARD_BUFFERS = 6;

static bool is_in_library(const struct frame *frame, const char *library) {
    return frame->module && text_starts_with(text_basename(frame->module), library);
}

static bool function_contains(const struct frame *frame, const char *substring) {
    return frame->function && strstr(frame->function, substring);
}

static bool has_frame(const struct site *site, const char *substring) {
    for (size_t i = 0; i < site->stack.depth; i++)
        if (function_contains(site->stack.frames[i], substring))
            return true;
    return false;
}

static bool is_stdio_buffer(const struct site *site) {
    return (function_contains(site->stack.frames[1], "_IO_file_doallocate") ||
            function_contains(site->stack.frames[1], "_IO_wfile_doallocate")) &&
           site->usage.live.blocks <= STANDARD_BUFFERS;
}

/* The loader calls the constructor that allocates the pool, which is unnamed in a stripped libstdc++. */
static bool is_emergency_pool(const struct site *site) {
    if (site->usage.live.blocks > 1)
        return false;
    if (has_frame(site, "_GLOBAL__sub_I_eh_alloc"))
        return true;
    size_t at = 1;
    while (at < site->stack.depth && is_in_library(site->stack.frames[at], "libstdc++"))
        at++;
    return at > 1 && at < site->stack.depth &&
           (libc_is_glibc_loader(site->stack.frames[at]->module) ||
            libc_is_musl(site->stack.frames[at]->module));
}

/*
 * Checks only the direct caller: the loader is also an outer frame of every constructor, and constructors can
 * leak. musl's loader is its whole C library, so the module test does not apply to musl.
 */
static bool is_loader_data(const struct site *site) {
    const struct frame *caller = site->stack.frames[1];
    return libc_is_glibc_loader(caller->module) || function_contains(caller, "_dl_allocate_tls") ||
           (caller->function && strcmp(caller->function, "allocate_dtv") == 0);
}

const char *suppress_find_builtin_rule(const struct site *site) {
    /* Only a scan reports these blocks. A site that allocates in many generations is not one-time. */
    if (site->analysis.verdict != VERDICT_LEAK || site->usage.cohort_count >= RUN_MIN_STEPS ||
        site->stack.depth < 2)
        return nullptr;
    if (is_stdio_buffer(site))
        return "built-in: stdio buffer";
    if (is_emergency_pool(site))
        return "built-in: libstdc++ emergency pool";
    allocator_foreach (allocator)
        for (const char *const *function = allocator->startup_leaks; *function; function++)
            if (site->usage.live.blocks == 1 && has_frame(site, *function))
                return allocator->startup_rule;
    return is_loader_data(site) ? "built-in: dynamic loader" : nullptr;
}
