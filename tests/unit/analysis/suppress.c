#include <criterion/criterion.h>
#include <errno.h>
#include <string.h>

#include "analysis/suppress.h"
#include "support/environment.h"

#define LIBC "/usr/lib/x86_64-linux-gnu/libc.so.6"
#define LOADER "/usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2"
#define LIBSTDCXX "/usr/lib/x86_64-linux-gnu/libstdc++.so.6.0.30"

static const struct frame allocator = {.function = "malloc", .module = LIBC};
static const struct frame culprit = {
    .function = "Cache::grow(int)::{lambda()#1}", .file = "src/cache.cc", .module = "/opt/shop/libstore.so"};

static struct suppressions *suppressions;
static struct error error;

static void tear_down(void) {
    suppressions_free(suppressions);
}

TestSuite(suppress, .fini = tear_down);

static int load_bytes(const char *bytes, size_t size) {
    const char *path = get_temp_path("known.supp");
    FILE *file = fopen(path, "we");
    cr_assert(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
    suppressions_free(suppressions);
    suppressions = suppressions_new();
    return suppressions_load(suppressions, path, &error);
}

static int load_text(const char *text) {
    return load_bytes(text, strlen(text));
}

/* Returns the rule that suppresses a leak of `blocks` blocks with these frames, or "". */
static const char *find_matching_rule(uint64_t blocks, const struct frame *caller,
                                      const struct frame *outer) {
    scoped(snapshot_unref) struct snapshot *snapshot = snapshot_new(nullptr);
    struct site site = {.usage.live = {100, blocks},
                        .analysis.verdict = VERDICT_LEAK,
                        .stack.frames = (const struct frame *[]){&allocator, caller, outer},
                        .stack.depth = outer ? 3 : 2};
    struct process process = {.live = site.usage.live, .sites = &site, .site_count = 1};
    snapshot->processes = &process;
    snapshot->process_count = 1;
    suppressions_apply(suppressions, snapshot);
    cr_expect(process.live.bytes == 100 &&
              process.suppressed.bytes == (site.analysis.suppressed_by ? 100 : 0));
    return format_string("%s", site.analysis.suppressed_by ? site.analysis.suppressed_by : "");
}

Test(suppress, patterns_follow_leaksanitizer) {
    static const char *const hits[] = {"grow",    "^Cache::", "cache.cc$", "libstore.so",
                                       "C*::g*w", "*",        "^malloc$",  "{lambda()#1}",
                                       "^*grow",  "grow*",    "^src/*c$",  "c$"};
    static const char *const misses[] = {"Grow",       "^grow", "grow$",     "^mallo$",
                                         "grow*Cache", "c.che", "^malloc*c$"};
    for (size_t i = 0; i < COUNT_OF(hits); i++) {
        cr_assert_eq(load_text(format_string("leak:%s\n", hits[i])), 0);
        cr_expect_str_eq(find_matching_rule(1, &culprit, nullptr), hits[i]);
    }
    for (size_t i = 0; i < COUNT_OF(misses); i++) {
        cr_assert_eq(load_text(format_string("leak:%s\n", misses[i])), 0);
        cr_expect_str_eq(find_matching_rule(1, &culprit, nullptr), "");
    }
}

static bool is_suppressed(const char *pattern, const struct frame *caller, const struct frame *outer) {
    cr_assert_eq(load_text(format_string("leak:%s\n", pattern)), 0);
    return find_matching_rule(1, caller, outer)[0];
}

Test(suppress, aliases_and_interceptors_match_as_whole_names) {
    const struct frame strdup = {.function = "strdup", .aliases = "__strdup;__GI___strdup", .module = LIBC};
    cr_expect(is_suppressed("^__strdup$", &strdup, nullptr));
    cr_expect(is_suppressed("^__GI_", &strdup, nullptr));
    cr_expect(is_suppressed("^__interceptor_strdup$", &strdup, nullptr));
    cr_expect(is_suppressed("^__interceptor_malloc$", &culprit, nullptr));
    cr_expect_not(is_suppressed("__strdup*GI", &strdup, nullptr));
    cr_expect_not(is_suppressed("__interceptor_Cache", &culprit, nullptr));
}

Test(suppress, matching_starts_at_the_called_allocator_function) {
    const struct frame new = {.function = "operator new(unsigned long)", .module = LIBSTDCXX};
    const struct frame array = {.function = "main", .callee = "operator new[](unsigned long)"};
    cr_expect(is_suppressed("operator new(", &new, &culprit));
    cr_expect(is_suppressed("operator new[]", &new, &array));
    cr_expect_not(is_suppressed("operator new[]", &new, &culprit));
    cr_expect_not(is_suppressed("operator new(", &new, &array));
    cr_expect_not(is_suppressed("malloc", &new, &culprit));
    cr_expect_not(is_suppressed("libstdc++", &new, &culprit));
    cr_expect_not(is_suppressed("libc.so", &culprit, nullptr));
}

Test(suppress, accepts_bom_utf16_and_any_line_ending) {
    static const char *const files[] = {
        "leak:grow",
        "\xef\xbb\xbfleak:grow\r\n",
        "\xef\xbb\xbf# known\r\n\r\n  leak : grow \t\r\n",
        "# caf\xe9\rleak:other\rleak:grow\r",
        "\tLeak:grow # until the rewrite\n",
        "leak:\xc2\xa0grow\xc2\xa0\n",
        "leak:other\n\xef\xbb\xbfleak:grow\n",
    };
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        cr_assert_eq(load_text(files[i]), 0, "%s", error.message);
        cr_expect_str_eq(find_matching_rule(1, &culprit, nullptr), "grow");
    }
    static const char utf16[] = "\xff\xfel\0e\0a\0k\0:\0g\0r\0o\0w\0\r\0\n\0";
    cr_assert_eq(load_bytes(utf16, sizeof(utf16) - 1), 0, "%s", error.message);
    cr_expect_str_eq(find_matching_rule(1, &culprit, nullptr), "grow");
    cr_expect_eq(load_text(""), 0);
}

Test(suppress, invalid_line_is_reported_and_rejects_the_file) {
    static const char *const lines[] = {"grow",   "race:grow", "leak:",     "leak: # later",
                                        "leak:^", "{",         "leak:\"a\""};
    for (size_t i = 0; i < COUNT_OF(lines); i++) {
        cr_expect_eq(load_text(format_string("leak:grow\r\n\r\n%s\r\n", lines[i])), -EINVAL, "%s", lines[i]);
        cr_expect(strstr(error.message, "known.supp, line 3"), "%s", error.message);
        cr_expect_str_eq(find_matching_rule(1, &culprit, nullptr), "");
    }
    cr_expect_eq(load_bytes("leak:a\0b\n", 9), -EINVAL);
    cr_expect_eq(suppressions_load(suppressions, get_temp_path("missing"), &error), -ENOENT);
    cr_expect_eq(suppressions_load(suppressions, "/", &error), -EISDIR);
    cr_expect_eq(suppressions_load(suppressions, "/dev/zero", &error), -EFBIG);
}

Test(suppress, built_in_rules_suppress_only_runtime_allocations) {
    const struct frame stdio = {.function = "_IO_file_doallocate", .module = LIBC};
    const struct frame loader = {.module = LOADER}, musl = {.module = "/lib/ld-musl-x86_64.so.1"};
    const struct frame runtime = {.module = LIBSTDCXX};
    suppressions = suppressions_new();
    cr_expect_str_eq(find_matching_rule(1, &stdio, &culprit), "built-in: stdio buffer");
    cr_expect_str_eq(find_matching_rule(3, &loader, &culprit), "built-in: dynamic loader");
    cr_expect_str_eq(find_matching_rule(1, &runtime, &loader), "built-in: libstdc++ emergency pool");

    cr_expect_str_eq(find_matching_rule(100, &stdio, &culprit), "", "files that are never closed");
    cr_expect_str_eq(find_matching_rule(1, &culprit, &loader), "", "a constructor");
    cr_expect_str_eq(find_matching_rule(1, &runtime, &culprit), "", "operator new");
    cr_expect_str_eq(find_matching_rule(1, &musl, &culprit), "", "strdup in musl");
}
