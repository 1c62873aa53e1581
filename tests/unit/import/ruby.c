#include <criterion/criterion.h>
#include <errno.h>
#include <string.h>

#include "import/ruby.h"
#include "support/environment.h"
#include "support/rng.h"

#define ROOT "{\"type\":\"ROOT\", \"root\":\"vm\", \"references\":[\"0x1\", \"0x2\"]}\n"
#define CLASS "{\"address\":\"0xc1\", \"type\":\"CLASS\", \"name\":\"Order\"}\n"
#define OBJECT(fields) "{\"address\":\"0x10\", \"type\":\"OBJECT\", \"class\":\"0xc1\", " fields "}\n"
#define PLAIN                                                                                                \
    OBJECT("\"file\":\"a.rb\", \"line\":7, \"generation\":3, \"memsize\":40, \"flags\":{\"old\":true}")

static struct snapshot *snapshot;
static struct error error;
static FILE *terminal;

static void tear_down(void) {
    snapshot_unref(take_ptr(snapshot));
}

TestSuite(ruby, .fini = tear_down);

static int read_text(const char *text) {
    static char path[4096];
    if (!path[0])
        (void)snprintf(path, sizeof(path), "%s", get_temp_path("heap.json"));
    write_file(path, text);
    tear_down();
    return ruby_read_dump(path, terminal, &snapshot, &error);
}

/* Sites are sorted by file name, with sites that have no file first. */
static const struct site *read_last_site(const char *text) {
    cr_assert_eq(read_text(text), 0, "%s", error.message);
    return &snapshot->processes->sites[snapshot->processes->site_count - 1];
}

Test(ruby, groups_sites_by_class_and_line_ignoring_method_and_singleton) {
    const struct site *site = read_last_site(
        ROOT PLAIN
        "{\"address\":\"0x18\", \"type\":\"OBJECT\", \"class\":\"0xc2\", \"file\":\"a.rb\", \"line\":7, "
        "\"method\":\"new\", \"generation\":4, \"memsize\":80}\n"
        "{\"address\":\"0xc2\", \"type\":\"CLASS\", \"real_class_name\":\"Order\", \"singleton\":true}\n"
        "{\"address\":\"0x5\", \"type\":\"SHAPE\", \"id\":5, \"memsize\":40}\n"
        "{\"address\":\"0x20\", \"type\":\"NONE\"}\n" CLASS);
    cr_expect_str_eq(site->stack.frames[0]->function, "Order");
    cr_expect(site->usage.live.bytes == 120 && site->usage.live.blocks == 2 &&
              site->stack.frames[1]->line == 7);
    cr_expect(site->usage.cohort_count == 2 && site->usage.cohorts[1].first == 4 &&
              site->usage.cohorts[1].live.bytes == 80);
    cr_expect_eq(snapshot->processes->live.blocks, 4);
}

Test(ruby, missing_or_cyclic_class_is_named_by_type) {
    cr_expect_str_eq(read_last_site(PLAIN)->stack.frames[0]->function, "(OBJECT)");
    const struct site *site =
        read_last_site(PLAIN "{\"address\":\"0xc1\", \"type\":\"CLASS\", \"superclass\":\"0xc1\"}\n");
    cr_expect_str_eq(site->stack.frames[0]->function, "(OBJECT)");
}

Test(ruby, names_are_decoded_and_escaped) {
    const struct site *site =
        read_last_site(OBJECT("\"file\":\"\\u00e9\\ud83d\\ude00\\/\\u001b[2J\", \"line\":1, "
                              "\"method\":\"a\\u00ff      \\u00ff      \""));
    cr_expect_str_eq(site->stack.frames[1]->file, "é😀/\\x1b[2J");
    cr_expect_str_eq(site->stack.frames[1]->function, "a\ufffd");
}

/* Ruby does not escape a file name, so this line is not valid JSON. */
Test(ruby, unescaped_file_name_is_read_literally) {
    const struct site *site = read_last_site(OBJECT("\"file\":\"a\"b\\q.rb\", \"line\":1"));
    cr_expect_str_eq(site->stack.frames[1]->file, "a\"b\\q.rb");
}

Test(ruby, string_values_are_not_parsed_as_fields) {
    const struct site *site = read_last_site(
        OBJECT("\"value\":\"\\\\\\\", \\\"memsize\\\":9\", \"flags\":{\"memsize\":8}, \"memsize\":40"));
    cr_expect_eq(site->usage.live.bytes, 40);
}

Test(ruby, other_files_are_not_dumps) {
    for (const char *const *text =
             ARGS("", "\n", "hello\n", "{\"schema\":1}\n", "{\"type\":\"log\"}\n", "[1]");
         *text; text++)
        cr_expect_eq(read_text(*text), -EMEDIUMTYPE, "%s", *text);
    cr_expect_eq(read_text(ROOT), -ENODATA);
}

Test(ruby, error_includes_the_line_number) {
    const char *const *lines =
        ARGS("done\n", "{\"address\":\"0x1\", \"type\":\"OBJ\n", "{\"address\":\"0x1\"}\n",
             OBJECT("\"memsize\":\"40\""), OBJECT("\"memsize\":-1"), OBJECT("\"memsize\":1.5"),
             OBJECT("\"generation\":99999999999"), OBJECT("\"a\":[[[[[[[[[[[[[[[[[[[[1]]]]]]]]]]]]]]]]]]]]"),
             OBJECT("\"a\":1} {\"b\":2"), ROOT);
    for (; *lines; lines++) {
        cr_expect_eq(read_text(format_string(ROOT PLAIN "\r\n%s" PLAIN, *lines)), -EINVAL, "%s", *lines);
        cr_expect(strstr(error.message, "heap.json, line 4:"), "%s", error.message);
    }
    cr_expect_eq(read_text(PLAIN "done\n"), -EINVAL, "a complete last line must not count as truncated");
}

Test(ruby, truncated_last_line_is_a_warning) {
    for (int length = 1; length < (int)strlen(PLAIN) - 1; length++) {
        cr_expect_eq(read_last_site(format_string(PLAIN "%.*s%s", length, PLAIN, length % 2 ? "\n" : ""))
                         ->usage.live.blocks,
                     1);
        cr_expect(warnings_contain(&snapshot->processes->warnings, WARNING_RUBY_CUT_OFF), "at %d", length);
    }
}

Test(ruby, random_corruption_never_crashes) {
    struct rng rng = {1};
    for (int round = 0; round < 1500; round++) {
        char text[] = ROOT PLAIN CLASS OBJECT("\"file\":\"\\u00e9\\ud83d\\ude00\\n\", \"line\":1") PLAIN;
        for (int hits = 0; hits < 3; hits++)
            text[rng_next_below(&rng, sizeof(text) - 1)] = "\"\\{}[],:\nu9 \xff"[rng_next_below(&rng, 14)];
        int result = read_text(text);
        if (result != 0 && result != -EINVAL && result != -EMEDIUMTYPE && result != -ENODATA)
            cr_assert_fail("%d for %s", result, text);
    }
}

/* Reads a dump of generations 10 to 50 with per_generation objects in each of first to last. */
static const struct site *read_surviving_site(unsigned first, unsigned last, unsigned per_generation) {
    auto_free char *text = nullptr;
    size_t size;
    FILE *file = open_memstream(&text, &size);
    (void)fputs(OBJECT("\"generation\":10") OBJECT("\"generation\":50"), file);
    for (unsigned i = 0; i < (last - first + 1) * per_generation; i++)
        (void)fprintf(file, OBJECT("\"file\":\"a.rb\", \"line\":1, \"generation\":%u, \"memsize\":40"),
                      first + i % (last - first + 1));
    cr_assert_eq(fclose(file), 0);
    return read_last_site(text);
}

Test(ruby, growing_requires_survivors_from_many_generations) {
    const struct site *site = read_surviving_site(12, 50, 300);
    cr_expect(site->analysis.verdict == VERDICT_GROWING && fabs(site->analysis.growth - 12000) < 0.01);
    cr_expect_eq(read_surviving_site(10, 25, 300)->analysis.verdict, VERDICT_BOUNDED);
    cr_expect_eq(read_surviving_site(42, 50, 300)->analysis.verdict, VERDICT_UNKNOWN);
    cr_expect_eq(read_surviving_site(50, 50, 300)->analysis.verdict, VERDICT_UNKNOWN);
}

Test(ruby, progress_bar_is_drawn_and_cleared) {
    auto_free char *progress_output = nullptr;
    size_t size;
    terminal = open_memstream(&progress_output, &size);
    cr_expect_eq(read_surviving_site(10, 49, 300)->usage.live.blocks, 12000);
    cr_assert_eq(fclose(terminal), 0);
    cr_expect(strstr(progress_output, "[###") && strstr(progress_output, "4,096 objects") &&
                  strstr(progress_output, "\r\033[K"),
              "%s", progress_output);
}
