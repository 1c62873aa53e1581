#include "tracker/ages.h"

#include <string.h>

constexpr int WIDTHS_PER_AGE = 8;
constexpr int WIDTHS_PER_OLDER = 512;

void ages_clear(struct ages *ages, struct memory_usage *mem_usage) {
    counted_free(mem_usage, ages->buckets);
    *ages = (struct ages){0};
}

static void merge_bucket(struct bucket *into, const struct bucket *from) {
    into->first = MIN_OF(into->first, from->first);
    into->last = MAX_OF(into->last, from->last);
    into->tick_sum += from->tick_sum;
    into->sample_count += from->sample_count;
    weight_add(&into->live, from->live);
}

static bool can_merge(const struct bucket *earlier, const struct bucket *later, struct age_clock clock) {
    if (later->first <= earlier->last)
        return true;
    uint64_t age = clock.now - MIN_OF(later->last, clock.now);
    uint64_t width = age / WIDTHS_PER_AGE;
    if (age < clock.older_ticks)
        width = MIN_OF(width, clock.older_ticks / WIDTHS_PER_OLDER);
    unsigned bits = 63 - (unsigned)__builtin_clzll(width | 1);
    return earlier->first >> bits == later->last >> bits;
}

static void merge_aged_buckets(struct ages *ages, struct age_clock clock) {
    uint32_t kept = 0;
    for (uint32_t i = 0; i < ages->count; i++) {
        if (kept && can_merge(&ages->buckets[kept - 1], &ages->buckets[i], clock))
            merge_bucket(&ages->buckets[kept - 1], &ages->buckets[i]);
        else
            ages->buckets[kept++] = ages->buckets[i];
    }
    ages->count = kept;
}

static uint32_t get_target_capacity(const struct ages *ages) {
    return ages->count + ages->count / 4 + 1;
}

static void resize_buckets(struct ages *ages, struct memory_usage *mem_usage) {
    ages->capacity = get_target_capacity(ages);
    ages->buckets = counted_resize(mem_usage, ages->buckets, ages->capacity, sizeof(struct bucket));
}

/*
 * Returns the first bucket with last >= alloc_tick. Tries the newest first, as most blocks are short-lived.
 */
static uint32_t find_bucket(const struct ages *ages, uint64_t alloc_tick) {
    if (!ages->count || ages->buckets[ages->count - 1].last < alloc_tick)
        return ages->count;
    uint32_t low = 0;
    uint32_t high = ages->count - 1;
    if (ages->buckets[high].first <= alloc_tick)
        return high;
    while (low < high) {
        uint32_t middle = (low + high) / 2;
        if (ages->buckets[middle].last < alloc_tick)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool bucket_contains(const struct ages *ages, uint32_t index, uint64_t alloc_tick) {
    return index < ages->count && ages->buckets[index].first <= alloc_tick;
}

void ages_add(struct ages *ages, struct memory_usage *mem_usage, struct age_clock clock, uint64_t alloc_tick,
              struct weight weight) {
    struct bucket single = {
        .first = alloc_tick, .last = alloc_tick, .tick_sum = alloc_tick, .sample_count = 1, .live = weight};
    uint32_t index = find_bucket(ages, alloc_tick);
    if (ages->count == ages->capacity && !bucket_contains(ages, index, alloc_tick)) {
        merge_aged_buckets(ages, clock);
        if (get_target_capacity(ages) > ages->capacity)
            resize_buckets(ages, mem_usage);
        index = find_bucket(ages, alloc_tick);
    }
    if (bucket_contains(ages, index, alloc_tick)) {
        merge_bucket(&ages->buckets[index], &single);
        return;
    }
    memmove(&ages->buckets[index + 1], &ages->buckets[index], (ages->count++ - index) * sizeof(single));
    ages->buckets[index] = single;
}

void ages_remove(struct ages *ages, uint64_t alloc_tick, struct weight weight) {
    uint32_t index = find_bucket(ages, alloc_tick);
    struct bucket *bucket = &ages->buckets[index];
    bucket->tick_sum -= alloc_tick;
    weight_subtract(&bucket->live, weight);
    if (--bucket->sample_count == 0)
        memmove(bucket, bucket + 1, (--ages->count - index) * sizeof(*bucket));
}

/* No block's distance from a bound can exceed the sum of all blocks' distances from that bound. */
static void tighten_bounds(struct bucket *bucket) {
    uint64_t after_first = bucket->tick_sum - bucket->sample_count * bucket->first;
    uint64_t before_last = bucket->sample_count * bucket->last - bucket->tick_sum;
    uint64_t width = bucket->last - bucket->first;
    bucket->first += width - MIN_OF(before_last, width);
    bucket->last -= width - MIN_OF(after_first, width);
}

void ages_compact(struct ages *ages, struct memory_usage *mem_usage, struct age_clock clock) {
    for (uint32_t i = 0; i < ages->count; i++)
        tighten_bounds(&ages->buckets[i]);
    merge_aged_buckets(ages, clock);
    if (!ages->count)
        ages_clear(ages, mem_usage);
    else if (ages->capacity > get_target_capacity(ages) + ages->count / 2)
        resize_buckets(ages, mem_usage);
}

void ages_merge(struct ages *ages, struct memory_usage *mem_usage, struct age_clock clock,
                struct ages *from) {
    if (from->count) {
        struct ages existing = *ages;
        ages->count = ages->capacity = existing.count + from->count;
        ages->buckets = counted_alloc(mem_usage, ages->capacity, sizeof(struct bucket));
        for (uint32_t i = 0, j = 0; i + j < ages->count;) {
            bool existing_is_next = j == from->count || (i < existing.count &&
                                                         existing.buckets[i].first < from->buckets[j].first);
            struct bucket *to = &ages->buckets[i + j];
            *to = existing_is_next ? existing.buckets[i++] : from->buckets[j++];
        }
        ages_clear(&existing, mem_usage);
        merge_aged_buckets(ages, clock);
    }
    ages_clear(from, mem_usage);
}
