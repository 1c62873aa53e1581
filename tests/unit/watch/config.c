#include "watch/config.h"

#include <sys/mman.h>

#include "base/clock.h"
#include "support/harness.h"

static int load_bytes(const void *bytes, size_t size, struct config **config, struct error *error) {
    auto_close int fd = memfd_create("config", 0);
    auto_free char *path = mem_printf("/dev/fd/%d", fd);
    cr_assert_eq(write(fd, bytes, size), (ssize_t)size);
    return config_load(path, config, error);
}

static struct config *load_text(const char *text) {
    struct config *config = nullptr;
    struct error error;
    cr_assert_eq(load_bytes(text, strlen(text), &config, &error), 0, "%s: %s", text, error.message);
    return config;
}

static char *load_and_print(const char *text) {
    scoped(config_unref) struct config *config = load_text(text);
    char *result = nullptr;
    size_t size = 0;
    FILE *file = open_memstream(&result, &size);
    config_print(config, file);
    fclose(file);
    return result;
}

Test(config, reads_each_kind_of_value) {
    scoped(config_unref) struct config *config = load_text(
        "min_growth = 1.5M\ncooldown = 2h\nmax_overhead = 2.5\npatch = yes\nformat = json\nlisten = 9464\n"
        "debug_dirs = /a, \"/b c\"\ndebug_dirs = /d\nexclude_names = java\nexclude_units = db web\n");
    cr_expect_eq(config->rules.min_growth, 1536 * KIB);
    cr_expect_eq(config->rules.cooldown_ns, 7200 * NS_PER_S);
    cr_expect_eq(config->max_overhead_percent, 2.5);
    cr_expect(config->may_patch);
    cr_expect_eq(config->format, &format_json);
    cr_expect_str_eq(config->listen, "9464");
    cr_assert_eq(config->debug_dirs.count, 3);
    cr_expect_str_eq(config->debug_dirs.items[1], "/b c");
    cr_expect_str_eq(matcher_describe(config->exclude),
                     "processes named java or in unit db.service or in unit web.service");
}

Test(config, defaults_disable_patching_and_listening) {
    scoped(config_unref) struct config *config = load_text("");
    cr_expect_eq(config->max_overhead_percent, 5);
    cr_expect(!config->may_patch && !config->listen && matcher_is_empty(config->always));
}

Test(config, accepts_syntax_variants) {
    static const char *const spellings[] = {
        "\ufeffmin_growth=16M\r\nexclude_names=a,b\r\npatch=yes\r\n",
        "min_growth = 16M\rexclude_names = a; b\rpatch = 1",
        "  MIN-GROWTH\t=\t16 mb  \n\nExclude Names: a ,b,\nPatch = TRUE\n",
        "[Watch]\n; it's a comment\nmin_growth = \"16M\" # \"why\nexclude_names = 'a', \"b\"\npatch = 'on'\n",
        "min_growth\u00a0=\u00a0\u201c16M\u201d\nexclude_names = [\"a\", \"b\"]\npatch = yes ; surely\n",
        "\"min_growth\" = 16384K\nexclude_names = \"a, b\"\nexclude_names =\npatch = y\n",
        "min_growth = 16MiB\nexclude_names = a\npatch = auto\nexclude_names = b\n",
    };
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        auto_free char *text = load_and_print(spellings[i]);
        expect_contains(text, "\nmin_growth = 16M\n");
        expect_contains(text, "\nexclude_names = a, b\n");
        expect_contains(text, "\npatch = auto\n");
    }
}

Test(config, keeps_long_lines_indented_keys_and_quoted_comment_characters) {
    const char *path = format_string("/%05000d", 0);
    scoped(config_unref) struct config *config = load_text(
        format_string("debug_dirs = %s, \"/a #b\" # comment\n    top = 7\nstate_directory = '/c ;d'", path));
    cr_assert_eq(config->debug_dirs.count, 2);
    cr_expect_str_eq(config->debug_dirs.items[0], path);
    cr_expect_str_eq(config->debug_dirs.items[1], "/a #b");
    cr_expect_eq(config->top, 7);
    cr_expect_str_eq(config->state_directory, "/c ;d");
}

Test(config, reads_utf16) {
    static const uint16_t text[] = u"\ufefftop = 7\r\n";
    scoped(config_unref) struct config *config = nullptr;
    cr_assert_eq(load_bytes(text, sizeof(text) - sizeof(text[0]), &config, nullptr), 0);
    cr_expect_eq(config->top, 7);
}

Test(config, errors_include_line_key_and_hint) {
    static const char *const cases[][2] = {
        {"\n\nmin_grwoth = 1M", ":3: min_grwoth: unknown key; did you mean min_growth?"},
        {"\r\nexclude = a", ":2: exclude: unknown key; did you mean exclude_"},
        {"zzz = 1", ":1: zzz: unknown key; `unfreed watch --check"},
        {"min_growth = 1,5M", ":1: min_growth: invalid size \"1,5M\""},
        {"min_growth =", ":1: min_growth: invalid size \"\""},
        {"cooldown = -1", "invalid duration \"-1\""},
        {"max_traces = 17", "invalid count \"17\"; expected at most 16"},
        {"poll_interval = 0", "expected at least 100ms"},
        {"top = 1\npoll_interval = 2m", ":2: growth_window must be at least 5 times poll_interval"},
        {"max_overhead = 0", "invalid percentage"},
        {"max_overhead = 1e1", "invalid percentage"},
        {"patch = always", "expected auto or never"},
        {"fast = yes", ":1: fast: unknown key"},
        {"format = html", "expected text or json"},
        {"listen = nowhere", "invalid address \"nowhere\""},
        {"always_pids = 12, x", "invalid PID \"x\""},
        {"state_directory = here", "expected an absolute path"},
        {"state_limit = 100", ":1: state_limit must be at least 4M"},
        {"suppress = /no/such/file", "/no/such/file"},
        {"top = 1\ntop = 2", ":2: top: duplicate key; already set on line 1"},
        {"exclude_names = \"a", ":1: unterminated quote"},
        {"exclude_names = java, Web  Content", "ambiguous space"},
        {"[Service]\ntop = 1", ":2: unsupported section [Service]"},
        {"top 5", ":1: syntax error"},
        {"\n= 5", ":2: syntax error"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct config *config = nullptr;
        struct error error = {0};
        cr_expect_lt(load_bytes(cases[i][0], strlen(cases[i][0]), &config, &error), 0, "%s", cases[i][0]);
        expect_contains(error.message, cases[i][1]);
    }
}

Test(config, rejects_missing_and_non_text_files) {
    struct config *config = nullptr;
    cr_expect_lt(load_bytes("top = 1\0\n", 9, &config, nullptr), 0);
    cr_expect_lt(config_load("/no/such/file", &config, nullptr), 0);
    cr_expect_lt(config_load("/", &config, nullptr), 0);
    cr_expect_lt(config_load("/dev/zero", &config, nullptr), 0);
}

Test(config, printed_config_round_trips) {
    auto_free char *once =
        load_and_print("include_names = \"Web Content\", \"it's\"\npoll_interval = 1500ms\n"
                       "max_overhead = none\nsample = 1000\nlisten = [::1]:80\n");
    auto_free char *twice = load_and_print(once);
    cr_expect_str_eq(once, twice);
    expect_contains(once, "include_names = \"Web Content\", \"it's\"\n");
}

Test(config, the_shipped_file_shows_every_key_with_its_default) {
    char *shipped = read_file(get_source_path("packaging/unfreed.conf"));
    auto_free char *defaults = load_and_print(shipped);
    auto_free char *unset = load_and_print("");
    cr_expect_str_eq(defaults, unset);
    for (char *rest = defaults, *line; (line = strsep(&rest, "\n")) && *line;) {
        auto_free char *commented = mem_printf("\n#%s\n", line);
        expect_contains(shipped, commented);
    }
}

Test(config, only_trace_settings_restart_the_continuous_trace) {
    scoped(config_unref) struct config *first = load_text("always_units = a");
    scoped(config_unref) struct config *longer_cooldown =
        load_text("always_units = a.service\ncooldown = 5h");
    scoped(config_unref) struct config *more_units = load_text("always_units = a, b");
    scoped(config_unref) struct config *with_debug_dirs = load_text("always_units = a\ndebug_dirs = /x");
    cr_expect(config_has_same_trace_settings(first, longer_cooldown));
    cr_expect_not(config_has_same_trace_settings(first, more_units));
    cr_expect_not(config_has_same_trace_settings(first, with_debug_dirs));
}

Test(config, random_input_loads_or_returns_an_error) {
    static const char *const tokens[] = {"exclude_names",
                                         "top",
                                         "listen",
                                         "=",
                                         ":",
                                         "\"",
                                         "'",
                                         "[",
                                         "]",
                                         ",",
                                         " ",
                                         "#",
                                         ";",
                                         "\n",
                                         "\r",
                                         "1",
                                         "a",
                                         "\xe2",
                                         "\u201c"};
    unsigned seed = 8;
    for (int round = 0; round < 3000; round++) {
        char text[512] = "exclude_names =";
        char *end = text + (round % 2 ? strlen(text) : 0);
        for (int i = rand_r(&seed) % 12; i >= 0; i--)
            end = stpcpy(end, tokens[(size_t)rand_r(&seed) % COUNT_OF(tokens)]);
        scoped(config_unref) struct config *config = nullptr;
        struct error error = {0};
        int status = load_bytes(text, strlen(text), &config, &error);
        cr_assert(status == 0 ? config != nullptr : strstr(error.message, "/dev/fd/") != nullptr, "%s", text);
    }
}
