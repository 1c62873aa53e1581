/*
 * Fuzzes core files end to end: every heap walker, the graph, and each report format. A core is large, mostly
 * zeros, and its structures must stay at their offsets to be parsed. So an input is a list of mutations to
 * one of the cores in the directory PROGRAM.seeds.
 */
#include <glob.h>
#include <string.h>

#include "fuzz.h"
#include "heap/explain.h"
#include "heap/graph.h"
#include "report/explain.h"

constexpr int HEADER_WORDS = 512;

struct seed {
    int fd; /* a copy of the core, which each input mutates and restores */
    uint64_t *words;
    size_t size;
    node_list nonzero; /* indices of the nonzero words */
};

struct change {
    uint32_t word;
    uint8_t kind, in_header, after, bit;
    uint64_t value;
};

static ARRAY(struct seed) seeds;

static void add_seed(const char *path) {
    auto_fclose FILE *file = fopen(path, "re");
    if (!file || fseek(file, 0, SEEK_END) < 0)
        abort();
    struct seed seed = {.size = (size_t)ftell(file)};
    seed.words = mmap(nullptr, seed.size, PROT_READ, MAP_PRIVATE, fileno(file), 0);
    seed.fd = create_input_file((const uint8_t *)seed.words, seed.size);
    for (uint32_t i = 0; i + 2 < seed.size / WORD; i++)
        if (seed.words[i])
            array_push(&seed.nonzero, i);
    array_push(&seeds, seed);
}

int LLVMFuzzerInitialize(const int *argc, char ***argv);

int LLVMFuzzerInitialize(const int *argc, char ***argv) {
    auto_free char *pattern = mem_printf("%s.seeds/*", **argv);
    glob_t paths;
    if (!*argc || glob(pattern, 0, nullptr, &paths) != 0)
        abort();
    for (size_t i = 0; i < paths.gl_pathc; i++)
        add_seed(paths.gl_pathv[i]);
    globfree(&paths);
    return 0;
}

static size_t get_word_index(const struct seed *seed, const struct change *change) {
    size_t choices = change->in_header == 1 ? MIN_OF(seed->nonzero.count, HEADER_WORDS) : seed->nonzero.count;
    return seed->nonzero.items[change->word % choices] + change->after % 2;
}

static uint64_t mutate_word(const struct seed *seed, const struct change *change) {
    uint64_t word = seed->words[get_word_index(seed, change)];
    const uint64_t kinds[] = {change->value, 0, word ^ 1ULL << change->bit % 64,
                              word + (uint64_t)(int8_t)change->bit * WORD,
                              seed->words[seed->nonzero.items[change->value % seed->nonzero.count]]};
    return kinds[change->kind % COUNT_OF(kinds)];
}

static void write_seed_bytes(const struct seed *seed, size_t offset, const void *bytes, size_t size) {
    if (pwrite(seed->fd, bytes, size, (off_t)offset) != (ssize_t)size)
        abort();
}

static void explain_core(int fd, uint64_t max_memory) {
    auto_free char *path = mem_printf("/proc/self/fd/%d", fd);
    scoped(explanation_free) struct explanation *explanation = nullptr;
    struct explain_options options = {.core = path, .top = SIZE_MAX, .max_memory = max_memory};
    if (explain_memory(&options, &explanation, nullptr) < 0)
        return;
    auto_fclose FILE *file = fopen("/dev/null", "we");
    explanation_write_text(file, explanation, true);
    explanation_write_json(file, explanation);
    explanation_write_html(file, explanation);
}

/* changes[0] only selects the core, the memory limit and the truncation offset. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    size_t count = size / sizeof(struct change);
    if (!count)
        return 0;
    auto_free struct change *changes = memcpy(mem_alloc(size, 1), data, size);
    const struct seed *seed = &seeds.items[changes->word % seeds.count];
    for (size_t i = 1; i < count; i++)
        write_seed_bytes(seed, get_word_index(seed, &changes[i]) * WORD,
                         &(uint64_t){mutate_word(seed, &changes[i])}, WORD);
    size_t truncated_size = changes->kind % 16 == 1 ? changes->value % seed->size : seed->size;
    if (ftruncate(seed->fd, (off_t)truncated_size) < 0)
        abort();

    explain_core(seed->fd, changes->bit % 8 == 1 ? 64 * KIB : GIB);

    write_seed_bytes(seed, truncated_size, (const uint8_t *)seed->words + truncated_size,
                     seed->size - truncated_size);
    for (size_t i = 1; i < count; i++)
        write_seed_bytes(seed, get_word_index(seed, &changes[i]) * WORD,
                         &seed->words[get_word_index(seed, &changes[i])], WORD);
    return 0;
}
