/*
 * Compares --suppress with GCC's LeakSanitizer on generated programs and patterns. Each leaked block has a
 * unique size, so the tools match if they report the same set of sizes.
 */
#include "support/harness.h"
#include "support/rng.h"

constexpr int BLOCKS = 40; /* at most 64, the width of a leak mask */
constexpr int FIRST_SIZE = 101;
constexpr int PATTERN_FILE_COUNT = 10;

/* SIZE is a placeholder. Each expression returns a block that is large enough to store a pointer. */
static const char *const allocations[] = {
    "malloc(SIZE)",   "calloc(1, SIZE)", "realloc(nothing, SIZE)",        "strdup(text(SIZE))",
    "new char[SIZE]", "new Bytes<SIZE>", "new (std::nothrow) char[SIZE]", "new (std::nothrow) Bytes<SIZE>",
    "aligned(SIZE)",
};

/* Function templates with the placeholders NAME and BODY, each with the expression that calls it. */
static const struct {
    const char *definition, *call;
} functions[] = {
    {"KEPT void *NAME() { BODY }", "NAME()"},
    {"extern \"C\" KEPT void *NAME() { BODY }", "NAME()"},
    {"static KEPT void *NAME(int) { BODY }", "NAME(1)"},
    {"static inline __attribute__((always_inline)) void *NAME() { BODY }", "NAME()"},
    {"namespace shop { KEPT void *NAME(long) { BODY } }", "shop::NAME(1)"},
    {"struct NAME { KEPT void *get() const { BODY } };", "NAME().get()"},
    {"template <class T> KEPT void *NAME(T) { BODY }", "NAME('c')"},
    /* Reports show the shorter alias, and LeakSanitizer the name in the source. */
    {"extern \"C\" KEPT void *NAME() { BODY } extern \"C\" void *zLEVEL() __attribute__((alias(\"NAME\")));",
     "NAME()"},
};

static const char *const words[] = {"cache", "parse", "queue", "token", "index", "frame"};
static const char *const common_patterns[] = {
    "operator new[]",
    "operator new(",
    "^operator new",
    "nothrow_t",
    "__interceptor_malloc",
    "__interceptor_c",
    "__interceptor_realloc",
    "__strdup",
    "strdup",
    "malloc",
    "libstdc++",
    "alloc.c",
    "posix_memalign",
    "libpart.so$",
    "shop::",
    "get() const$",
    "<char>",
    "^void*",
};

static const char *const prelude =
    "#include <cstdlib>\n#include <cstring>\n#include <new>\n"
    "#define KEPT __attribute__((noipa))\n"
    "template <int N> struct Bytes { char all[N]; };\n"
    "static void *volatile nothing;\n"
    "static inline char *text(int size) {\n"
    "    static char all[256]; memset(all, 'x', size); all[size - 1] = 0; return all; }\n"
    "static inline void *aligned(int size) { void *at; return posix_memalign(&at, 16, size) ? 0 : at; }\n"
    "static inline void *blank(void *block, int size) { memset(block, 0, size); return block; }\n";

struct program {
    struct rng rng;
    const char *sources[2]; /* for the executable and for its shared library */
    const char *names[4 * BLOCKS];
    size_t name_count;
};

#define PICK_RANDOM(program, list) ((list)[rng_next_below(&(program)->rng, COUNT_OF(list))])

static const char *replace_all(const char *text, const char *word, const char *replacement) {
    const char *at = strstr(text, word);
    return at ? format_string("%.*s%s%s", (int)(at - text), text, replacement,
                              replace_all(at + strlen(word), word, replacement))
              : text;
}

/* Defines a call chain that ends in an allocation, and returns the expression that calls it. */
static const char *add_call_chain(struct program *program, const char **source, int size) {
    const char *call = replace_all(format_string("blank(%s, SIZE)", PICK_RANDOM(program, allocations)),
                                   "SIZE", format_string("%d", size));
    for (uint64_t levels = 1 + rng_next_below(&program->rng, 3); levels > 0; levels--) {
        const char *level = format_string("%zu", program->name_count);
        const char *name =
            format_string("%s_%s%s", PICK_RANDOM(program, words), PICK_RANDOM(program, words), level);
        size_t kind = rng_next_below(&program->rng, COUNT_OF(functions));
        const char *definition =
            replace_all(replace_all(functions[kind].definition, "NAME", name), "LEVEL", level);
        *source = format_string("%s#line 1 \"src/%s/%s.cc\"\n%s\n", *source, PICK_RANDOM(program, words),
                                PICK_RANDOM(program, words),
                                replace_all(definition, "BODY", format_string("return %s;", call)));
        call = replace_all(functions[kind].call, "NAME", name);
        program->names[program->name_count++] = name;
    }
    return call;
}

/* Each block is either leaked directly or referenced by an earlier leaked block. */
static void generate_program(struct program *program) {
    const char *steps = "";
    program->sources[0] = program->sources[1] = prelude;
    for (int i = 0; i < BLOCKS; i++) {
        const char **source = &program->sources[rng_next_below(&program->rng, 2)];
        const char *call = add_call_chain(program, source, FIRST_SIZE + i);
        *source =
            format_string("%s#line 1 \"main.cc\"\nKEPT void *make%d() { return %s; }\n", *source, i, call);
        steps = format_string("%svoid *make%d(); all[%d] = (void **)make%d();\n", steps, i, i, i);
        if (i > 0 && rng_next_bool(&program->rng, 0.3))
            steps = format_string("%sall[%d][%d] = all[%d];\n", steps,
                                  (int)rng_next_below(&program->rng, (uint64_t)i), i % 12, i);
    }
    program->sources[0] =
        format_string("%svoid **volatile all[%d];\nKEPT void lose() {\n%sfor (auto &one : all) one = 0; }\n"
                      "KEPT void wipe() { volatile char stack[65536]; for (auto &byte : stack) byte = 0; }\n"
                      "int main() { lose(); wipe(); }\n",
                      program->sources[0], BLOCKS, steps);
}

static void build_program(const struct program *program, const char *flags) {
    write_file(get_temp_path("main.cc"), program->sources[0]);
    write_file(get_temp_path("part.cc"), program->sources[1]);
    const char *compile = format_string("g++ -g -fno-builtin -fno-optimize-sibling-calls %s", flags);
    const char *link = "g++ main.o -L. -lpart -Wl,-rpath,$PWD";
    child_check_output(ARGS("sh", "-ec",
                            format_string("cd %s; %s -shared -fPIC part.cc -o libpart.so; %s -c main.cc; "
                                          "%s -o plain; %s -fsanitize=leak -o checked",
                                          get_temp_directory(), compile, compile, link, link)));
}

static const char *generate_pattern(struct program *program) {
    const char *name = program->names[rng_next_below(&program->rng, program->name_count)];
    const char *first = PICK_RANDOM(program, words), *second = PICK_RANDOM(program, words);
    const char *const patterns[] = {
        name,
        format_string("^%s", name),
        format_string("%s$", name),
        format_string("^%s$", name),
        format_string("%s()", name),
        format_string("%s_*%s", first, second),
        format_string("^%s*1", first),
        format_string("%s/%s.cc$", first, second),
        format_string("%s/src/%s/", get_temp_directory(), first),
    };
    return PICK_RANDOM(program, patterns);
}

static uint64_t size_to_bit(long long size) {
    cr_assert(size >= FIRST_SIZE && size < FIRST_SIZE + BLOCKS, "a leak of %lld bytes", size);
    return 1ULL << (size - FIRST_SIZE);
}

static uint64_t get_lsan_leaks(const char *path) {
    const char *options = format_string("LSAN_OPTIONS=fast_unwind_on_malloc=0:suppressions=%s", path);
    struct child *run =
        child_run(ARGS(get_temp_path("checked")), &(struct child_options){.environment = ARGS(options)});
    uint64_t leak_mask = 0;
    for (const char *at = run->err.text; (at = strstr(at, "irect leak of ")); at++)
        leak_mask |= size_to_bit(strtoll(at + strlen("irect leak of "), nullptr, 10));
    cr_assert_eq(run->status, leak_mask ? 23 : 0, "%s", run->err.text);
    return leak_mask;
}

static uint64_t get_unfreed_leaks(const char *path) {
    struct child *run = child_run(tracer_build_command(ARGS("--fail-on-leak", "--top", "0", "--suppress",
                                                            path, "--", get_temp_path("plain"))),
                                  nullptr);
    uint64_t leak_mask = 0;
    json_t *site;
    size_t i;
    json_array_foreach (json_get_field(report_parse(run->out.text), "processes.0.sites"), i, site)
        if (strcmp(json_get_string(site, "verdict"), "leak") == 0 && !json_find_field(site, "suppressed_by"))
            leak_mask |= size_to_bit(json_get_integer(site, "unreachable_bytes"));
    cr_expect_eq(run->status, leak_mask ? 23 : 0, "%s", run->err.text);
    return leak_mask;
}

static uint64_t expect_same_leaks(const char *patterns) {
    const char *path = get_temp_path("known");
    write_file(path, patterns);
    uint64_t lsan_leaks = get_lsan_leaks(path), unfreed_leaks = get_unfreed_leaks(path);
    cr_expect_eq(unfreed_leaks, lsan_leaks,
                 "blocks of at least %d bytes differ: unfreed only %#lx, LSan only %#lx, with:\n%s",
                 FIRST_SIZE, unfreed_leaks & ~lsan_leaks, lsan_leaks & ~unfreed_leaks, patterns);
    return lsan_leaks;
}

/* Each seed tests a subset of common_patterns, one at a time so that none masks another. */
static void compare_with_lsan(uint64_t seed, uint64_t seed_count, const char *flags) {
    struct program program = {.rng = {seed}};
    generate_program(&program);
    build_program(&program, flags);
    const uint64_t all = (1ULL << BLOCKS) - 1;
    cr_assert_eq(expect_same_leaks(""), all);
    for (size_t i = seed; i < COUNT_OF(common_patterns); i += seed_count)
        expect_same_leaks(format_string("leak:%s\n", common_patterns[i]));
    size_t partial_match_count = 0;
    for (int file = 0; file < PATTERN_FILE_COUNT; file++) {
        const char *patterns = "";
        for (int line = 0; line < 4; line++)
            patterns = format_string("%sleak:%s\n", patterns, generate_pattern(&program));
        uint64_t leak_mask = expect_same_leaks(patterns);
        partial_match_count += leak_mask != 0 && leak_mask != all;
    }
    cr_expect_gt(partial_match_count, PATTERN_FILE_COUNT / 2);
}

Test(lsan, matches_without_optimization) {
    compare_with_lsan(0, 2, "-O0");
}

Test(lsan, matches_with_optimization_and_no_plt) {
    compare_with_lsan(1, 2, "-O2 -fno-plt");
}
