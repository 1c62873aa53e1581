#include "heap/pointers.h"

#include <stdlib.h>
#include <string.h>

#include "arch/arch.h"

/* A record packs a value, a tagged flag, and the distance from the previous location. */
constexpr int VALUE_BITS = 48;
constexpr int DISTANCE_SHIFT = VALUE_BITS + 1;
constexpr int DISTANCE_ESCAPE =
    (1 << (64 - DISTANCE_SHIFT)) - 1; /* the value is the next record's base location */
constexpr int CHUNK_RECORDS = 2 * MIB;

constexpr int REGION_SHIFT = 32;
constexpr int BATCH = 64 * WORD;

typedef uint8_t lanes __attribute__((vector_size(16)));

/* Matches addresses whose highest nonzero byte is at position and lies in [low, high]. */
struct address_pattern {
    unsigned position;
    uint8_t low, high;
};

struct chunk {
    struct chunk *next;
    size_t count;
    uint64_t records[];
};

struct pointers {
    uint64_t lowest;
    uint8_t mapped[1 << (USER_ADDRESS_BITS - REGION_SHIFT)]; /* for each region of the address space */
    struct address_pattern patterns[WORD];
    size_t pattern_count;

    struct chunk *oldest, *newest;
    size_t dequeued_count; /* records consumed from oldest */
    uint64_t count, last_read, last_dequeued;
};

/* Mappings ascend, so their patterns do too. */
static void add_patterns(struct pointers *pointers, uint64_t first, uint64_t last) {
    for (unsigned position = 0; position < VALUE_BITS / 8; position++) {
        uint64_t low = MAX_OF(first >> 8 * position, 1);
        uint64_t high = MIN_OF(last >> 8 * position, UINT8_MAX);
        if (low > high)
            continue;
        if (!pointers->pattern_count || pointers->patterns[pointers->pattern_count - 1].position != position)
            pointers->patterns[pointers->pattern_count++] =
                (struct address_pattern){.position = position, .low = (uint8_t)low};
        pointers->patterns[pointers->pattern_count - 1].high = (uint8_t)high;
    }
}

struct pointers *pointers_new(const struct maps *maps) {
    struct pointers *pointers = mem_new(struct pointers);
    for (size_t i = 0; i < maps->list.count; i++) {
        const struct mapping *mapping = &maps->list.items[i];
        bool reserved = !mapping->readable && (mapping->end - mapping->start) >> REGION_SHIFT;
        if (reserved || (mapping->end - 1) >> USER_ADDRESS_BITS)
            continue;
        pointers->lowest = pointers->lowest ? pointers->lowest : mapping->start;
        for (uint64_t region = mapping->start >> REGION_SHIFT; region <= (mapping->end - 1) >> REGION_SHIFT;
             region++)
            pointers->mapped[region] = 1;
        if (!mapping->inode || mapping->writable)
            add_patterns(pointers, mapping->start, mapping->end - 1);
    }
    return pointers;
}

static void drop_oldest(struct pointers *pointers) {
    struct chunk *next = pointers->oldest->next;
    free(pointers->oldest);
    pointers->oldest = next;
    pointers->newest = next ? pointers->newest : nullptr;
    pointers->dequeued_count = 0;
}

void pointers_free(struct pointers *pointers) {
    while (pointers && pointers->oldest)
        drop_oldest(pointers);
    free(pointers);
}

uint64_t pointer_strip_tag(uint64_t word) {
    return word & ((1ULL << USER_ADDRESS_BITS) - 1);
}

static inline uint64_t load_word(const uint8_t *bytes) {
    uint64_t word;
    memcpy(&word, bytes, sizeof(word));
    return word;
}

static inline size_t is_mapped(const struct pointers *pointers, uint64_t word) {
    uint64_t address = pointer_strip_tag(word);
    return pointers->mapped[address >> REGION_SHIFT] & (address >= pointers->lowest);
}

static inline lanes load_lanes(const uint8_t *bytes) {
    lanes value;
    memcpy(&value, bytes, sizeof(value));
    return value;
}

/* Sets a byte in matches for each of BATCH byte offsets whose word matches an address pattern. */
static void match_patterns(const struct pointers *pointers, const uint8_t *bytes, lanes *matches) {
    memset(matches, 0, BATCH);
    for (size_t i = 0; i < pointers->pattern_count; i++) {
        struct address_pattern pattern = pointers->patterns[i];
        const uint8_t *highest = bytes + pattern.position;
#pragma GCC unroll 4
        for (size_t offset = 0; offset < BATCH; offset += sizeof(lanes))
            matches[offset / sizeof(lanes)] |=
                (lanes)(load_lanes(highest + offset) - pattern.low <= (uint8_t)(pattern.high - pattern.low)) &
                (lanes)((load_lanes(highest + offset + 1) | load_lanes(bytes + offset + WORD - 1)) == 0);
    }
}

/* Returns a bit for each of 64 aligned words: set if it is a pointer or one may start within it. */
static uint64_t find_candidates(const struct pointers *pointers, const uint8_t *bytes,
                                const uint8_t *matches) {
    uint64_t bits = 0;
#pragma GCC unroll 16
    for (size_t offset = BATCH; offset > 0; offset -= WORD)
        bits = 2 * bits + (is_mapped(pointers, load_word(bytes + offset - WORD)) |
                           (load_word(matches + offset - WORD) != 0));
    return bits;
}

static struct chunk *reserve_chunk(struct pointers *pointers) {
    if (pointers->newest && pointers->newest->count + BATCH < CHUNK_RECORDS)
        return pointers->newest;
    struct chunk *chunk = mem_alloc(sizeof(*chunk) + CHUNK_RECORDS * WORD, 1);
    *(pointers->newest ? &pointers->newest->next : &pointers->oldest) = chunk;
    return pointers->newest = chunk;
}

static void read_batch(struct pointers *pointers, uint64_t address, const uint8_t *bytes) {
    lanes matches[BATCH / sizeof(lanes)];
    match_patterns(pointers, bytes, matches);
    uint64_t words = find_candidates(pointers, bytes, (const uint8_t *)matches);
    if (!words)
        return;
    struct chunk *chunk = reserve_chunk(pointers);
    uint64_t *record = chunk->records + chunk->count;
    uint64_t last = pointers->last_read;
    if (!chunk->count || address + BATCH - last >= DISTANCE_ESCAPE) {
        last = address;
        *record++ = (uint64_t)DISTANCE_ESCAPE << DISTANCE_SHIFT | last;
    }
    for (; words; words &= words - 1) {
        size_t start = (size_t)__builtin_ctzll(words) * WORD;
        for (uint64_t starts = (load_word((const uint8_t *)matches + start) & 0x0101010101010101) | 1; starts;
             starts &= starts - 1) {
            size_t offset = start + (size_t)__builtin_ctzll(starts) / 8;
            uint64_t word = load_word(bytes + offset);
            uint64_t value = pointer_strip_tag(word);
            if (!is_mapped(pointers, word) || (offset != start && word != value))
                continue;
            *record++ =
                (address + offset - last) << DISTANCE_SHIFT | (uint64_t)(word != value) << VALUE_BITS | value;
            last = address + offset;
        }
    }
    pointers->count += (size_t)(record - chunk->records) - chunk->count;
    chunk->count = (size_t)(record - chunk->records);
    pointers->last_read = last;
}

void pointers_read(struct pointers *pointers, uint64_t address, const uint8_t *bytes, size_t size) {
    for (size_t done = 0; done < size; done += BATCH)
        read_batch(pointers, address + done, bytes + done);
}

uint64_t pointers_get_size(const struct pointers *pointers) {
    return pointers->count * WORD;
}

size_t pointers_dequeue(struct pointers *pointers, struct pointer *output, size_t capacity) {
    size_t count = 0;
    while (count < capacity && pointers->oldest) {
        uint64_t record = pointers->oldest->records[pointers->dequeued_count++];
        uint64_t value = record & ((1ULL << VALUE_BITS) - 1);
        pointers->count--;
        uint64_t distance = record >> DISTANCE_SHIFT;
        pointers->last_dequeued = distance == DISTANCE_ESCAPE ? value : pointers->last_dequeued + distance;
        if (distance != DISTANCE_ESCAPE)
            output[count++] = (struct pointer){pointers->last_dequeued, value, record >> VALUE_BITS & 1};
        if (pointers->dequeued_count == pointers->oldest->count)
            drop_oldest(pointers);
    }
    return count;
}
