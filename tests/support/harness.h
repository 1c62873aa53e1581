/* Umbrella header for integration tests. docs/testing.md shows how to write one. */
#pragma once

#include <criterion/criterion.h>
#include <signal.h>
#include <string.h>

#include "support/child.h"
#include "support/cleanup_process.h"
#include "support/environment.h"
#include "support/report.h"
#include "support/tracer.h"
#include "support/workload.h"

/* Checks the live totals of all sites of this kind whose stacks contain function. */
#define expect_live_by_kind(process, kind, function, expected_bytes, expected_blocks)                        \
    do {                                                                                                     \
        const json_t *process_ = (process);                                                                  \
        struct matched_totals totals_ = sum_matching_sites(process_, kind, function);                        \
        long long bytes_ = (long long)(expected_bytes), blocks_ = (long long)(expected_blocks);              \
        cr_expect(totals_.bytes == bytes_ && totals_.blocks == blocks_,                                      \
                  "%s holds %lld bytes in %lld blocks, not %lld in %lld%s", function, totals_.bytes,         \
                  totals_.blocks, bytes_, blocks_, process_describe(process_));                              \
    } while (0)
#define expect_live(process, function, bytes, blocks)                                                        \
    expect_live_by_kind(process, "heap", function, bytes, blocks)

#define expect_integer(json, path, expected)                                                                 \
    do {                                                                                                     \
        long long actual_ = json_get_integer(json, path), expected_ = (long long)(expected);                 \
        cr_expect(actual_ == expected_, "%s is %lld, expected %lld", path, actual_, expected_);              \
    } while (0)

#define expect_contains(text, substring)                                                                     \
    do {                                                                                                     \
        const char *text_ = (text), *substring_ = (substring);                                               \
        cr_expect(strstr(text_, substring_) != nullptr, "expected \"%s\" in: %.2000s", substring_, text_);   \
    } while (0)

/*
 * TestEachAllocator(suite, name) { ... } defines suite/name_glibc, suite/name_musl and so on, and the body
 * sees `const char *variant`. TestEachCxxAllocator leaves out musl, which Debian has no C++ library for.
 */
#define TestVariant(suite, name, variant)                                                                    \
    Test(suite, name##_##variant) {                                                                          \
        suite##_##name(#variant);                                                                            \
    }
#define CXX_VARIANT_TESTS(suite, name)                                                                       \
    static void suite##_##name(const char *variant);                                                         \
    TestVariant(suite, name, glibc)                                                                          \
    TestVariant(suite, name, glibc_static)                                                                   \
    TestVariant(suite, name, jemalloc)                                                                       \
    TestVariant(suite, name, jemalloc_preload)                                                               \
    TestVariant(suite, name, jemalloc_static)                                                                \
    TestVariant(suite, name, tcmalloc)                                                                       \
    TestVariant(suite, name, mimalloc)
#define TestEachCxxAllocator(suite, name)                                                                    \
    CXX_VARIANT_TESTS(suite, name)                                                                           \
    static void suite##_##name(const char *variant)
#define TestEachAllocator(suite, name)                                                                       \
    CXX_VARIANT_TESTS(suite, name)                                                                           \
    TestVariant(suite, name, musl)                                                                           \
    TestVariant(suite, name, musl_static)                                                                    \
    TestVariant(suite, name, jemalloc_je)                                                                    \
    TestVariant(suite, name, jemalloc_rjem)                                                                  \
    static void suite##_##name(const char *variant)
