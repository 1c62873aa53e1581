#include "symbols/positions.h"

#include <pthread.h>
#include <string.h>

#include "base/hash.h"
#include "base/idmap.h"
#include "base/text.h"
#include "symbols/location.h"

/* Enough for about 500,000 allocating lines. Only a program that keeps generating code has more. */
constexpr uint64_t MAX_BYTES = 48 * MIB;

struct positions {
    pthread_mutex_t lock;
    struct arena *arena;
    struct idmap by_location, texts;
    uint64_t bytes;
};

struct positions *positions_new(void) {
    struct positions *positions = mem_new(struct positions);
    (void)pthread_mutex_init(&positions->lock, nullptr);
    positions->arena = arena_new();
    return positions;
}

void positions_free(struct positions *positions) {
    if (!positions)
        return;
    idmap_clear(&positions->by_location);
    idmap_clear(&positions->texts);
    arena_free(positions->arena);
    (void)pthread_mutex_destroy(&positions->lock);
    free(positions);
}

static const char *intern_string(struct positions *positions, const char *text) {
    uint64_t key = hash_text(text, 0);
    const char *copy = idmap_get(&positions->texts, key);
    if (!copy && text) {
        copy = text_escape_copy(positions->arena, text);
        idmap_put(&positions->texts, key, (void *)copy);
        positions->bytes += strlen(copy) + 4 * sizeof(struct idmap_slot);
    }
    return copy;
}

static uint64_t hash_position(struct position position) {
    uint64_t seed = (uint64_t)position.language << 32 | position.line;
    return LOCATION_IN_SOURCE |
           hash_text(position.function, hash_text(position.file, seed)) % LOCATION_IN_SOURCE;
}

uint64_t positions_intern(struct positions *positions, struct position position) {
    uint64_t location = hash_position(position);
    (void)pthread_mutex_lock(&positions->lock);
    if (positions->bytes > MAX_BYTES && !idmap_get(&positions->by_location, location)) {
        position = (struct position){.language = position.language};
        location = hash_position(position);
    }
    if (!idmap_get(&positions->by_location, location)) {
        position.function = intern_string(positions, position.function);
        position.file = intern_string(positions, position.file);
        idmap_put(&positions->by_location, location,
                  arena_copy(positions->arena, &position, 1, sizeof(position)));
        positions->bytes += sizeof(position) + 4 * sizeof(struct idmap_slot);
    }
    (void)pthread_mutex_unlock(&positions->lock);
    return location;
}

struct position positions_get(struct positions *positions, uint64_t location) {
    (void)pthread_mutex_lock(&positions->lock);
    const struct position *position = idmap_get(&positions->by_location, location);
    (void)pthread_mutex_unlock(&positions->lock);
    return position ? *position : (struct position){0};
}
