/*
 * The memory shared between a hook and its tracer. A writer may stop or die at any instruction, so there are
 * no locks, and each side validates every index and address that it reads. No value here may determine
 * what other memory the hook reads.
 */
#pragma once

#include "backend/hooks/injected/filter.h"

constexpr int LOG_BITS = 18;
constexpr int SHORT_LIVED_SET_BITS = 14;
constexpr int SHORT_LIVED_WAYS = 4; /* slots per set */
constexpr int SHORT_LIVED_SLOTS = SHORT_LIVED_WAYS << SHORT_LIVED_SET_BITS;
constexpr int SHORT_LIVED_PARTITIONS = 128;
constexpr int SHORT_LIVED_PARTITION_SLOTS = SHORT_LIVED_SLOTS / SHORT_LIVED_PARTITIONS;
constexpr int STACK_BITS = 17;
constexpr int NO_STACK = 1 << STACK_BITS;
constexpr int RULE_BITS = 15;
constexpr int THREAD_BITS = 11;
constexpr int TABLE_PROBES = 8; /* maximum linear probe length in the stack, rule and thread tables */
constexpr int LOST_BITS = 22;
constexpr int UNMATCHED_FREE_STRIPES = 31;

enum record_kind {
    RECORD_NONE,
    RECORD_ALLOCATE, /* the body is from record_encode_body() */
    RECORD_RELEASE,
    RECORD_RESIZE_BEGIN, /* the body identifies the call among those in progress */
    RECORD_RESIZE_FAILED,
    RECORD_RESIZE_DONE,
};

union record {
    __uint128_t both;
    struct {
        uint64_t head, body;
    };
};

#define RECORD_ADDRESS_MASK ((1ULL << 57) - 1)
#define RECORD_KIND_SHIFT 58
#define RECORD_SIZE_SHIFT (STACK_BITS + 8)

/* Inverts `address`, so that a leak checker does not treat the record as a reference. */
static inline uint64_t record_encode_head(enum record_kind kind, uint64_t address) {
    return (uint64_t)kind << RECORD_KIND_SHIFT | (~address & RECORD_ADDRESS_MASK);
}

static inline uint64_t record_encode_body(uint64_t size, uint32_t stack, uint8_t mean_code) {
    return size << RECORD_SIZE_SHIFT | (uint64_t)stack << 8 | mean_code;
}

static inline uint32_t record_get_stack(uint64_t body) {
    return body >> 8 & (NO_STACK - 1);
}

/* One call stack of one thread. Only the tracer has its frames, from the call that claimed the slot. */
struct shared_stack {
    alignas(32) uint64_t key;
    uint64_t blocks, bytes; /* totals recorded in exact mode */
};

enum shared_rule_kind {
    SHARED_RULE_UNKNOWN,
    SHARED_RULE_FROM_SP,
    SHARED_RULE_FROM_FP,
    SHARED_RULE_LAST,
};

union frame_step {
    uint64_t word;
    struct {
        uint32_t cfa_offset : 28;
        uint32_t kind : 2;
        uint32_t is_interpreter : 1;  /* an interpreter loop, whose interpreted frames are also walked */
        uint32_t is_allocator : 1;    /* the caller is an allocator function, so the call is nested */
        int16_t return_slot, fp_slot; /* in words from the CFA; 0 if not saved */
    };
};

struct shared_rule {
    uint64_t return_address;
    union frame_step step;
};

struct thread_usage {
    alignas(CACHE_LINE_BYTES) uint64_t blocks;
    uint64_t bytes;               /* `blocks` and `bytes` count only in exact mode */
    uint64_t frames;              /* frames walked */
    uint64_t changes, last_stack; /* calls whose stack differed from the previous call's */
};

/*
 * channel_memory.sampling packs the mean sampling interval, a flag, and in the low byte the tracer's code for
 * that mean. The flag means that the short-lived table may hold blocks that are not in the filter.
 */
#define SAMPLING_CHECK_ALL_FREES (1ULL << 8)
#define SAMPLING_MEAN_SHIFT 16

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): each writer has cache lines of its own */
struct channel_memory {
    uint64_t sampling;
    uint64_t generation;   /* part of every stack key; changes when code is unloaded */
    uint64_t progress;     /* changes whenever the tracer frees buffer space */
    uint64_t probed_limit; /* the limit on `probed` that the ring buffer can hold */
    uint64_t log_tail;     /* the tracer's read position */
    alignas(CACHE_LINE_BYTES) uint8_t
        short_lived_used[SHORT_LIVED_PARTITIONS]; /* since the tracer's last scan */
    uint64_t lost_allocations, lost_releases;
    uint64_t stalled; /* 1 + the value of `progress` at which a wait timed out */
    uint64_t probed;  /* calls sent through the probe; counted only by a blocking hook */
    alignas(CACHE_LINE_BYTES) uint64_t log_hint; /* at or before the first empty record */
    struct {
        alignas(CACHE_LINE_BYTES) uint64_t count;
    } unmatched_frees[UNMATCHED_FREE_STRIPES];

    struct thread_usage threads[1 << THREAD_BITS];
    struct shared_rule rules[1 << RULE_BITS];
    /* Recently allocated blocks; see short_lived.h. */
    alignas(CACHE_LINE_BYTES) uint64_t short_lived[SHORT_LIVED_SLOTS];
    uint64_t lost[(1 << LOST_BITS) / 64]; /* bitmap by address hash: frees dropped because the log was full */
};

/* The channel's addresses in one process, and the sizes of its scaled tables. The target cannot write it. */
struct channel_view {
    struct channel_memory *memory;
    struct shared_stack *stacks;
    /* An empty record's body is its wraparound count, so one compare-and-swap claims and fills it. */
    union record *log;
    struct filter filter; /* the blocks that may have been reported to the tracer */
    uint32_t stack_bits, log_bits;
};

#define shared_load(word) __atomic_load_n(word, __ATOMIC_ACQUIRE)
#define shared_store(word, value) __atomic_store_n(word, value, __ATOMIC_RELEASE)

static inline uint32_t table_get_slot(uint64_t key, unsigned bits, unsigned probe) {
    return ((uint32_t)(key * 0x9e3779b97f4a7c15ULL >> (64 - bits)) + probe) & ((1U << bits) - 1);
}

static inline uint64_t mix_key(uint64_t key, uint64_t word) {
    return (key << 23 | key >> 41) * 0xd6e8feb86659fd93ULL + word;
}

/* `number` may be out of range, because it is read from the channel. */
static inline struct shared_stack *channel_get_stack(const struct channel_view *channel, uint32_t number) {
    return &channel->stacks[number & ((1U << channel->stack_bits) - 1)];
}

static inline uint64_t log_get_capacity(const struct channel_view *channel) {
    return 1ULL << channel->log_bits;
}

static inline union record *log_get_record(const struct channel_view *channel, uint64_t position) {
    return &channel->log[position & (log_get_capacity(channel) - 1)];
}

/* Returns the position of the next record. */
static inline uint64_t log_find_head(const struct channel_view *channel, uint64_t tail) {
    uint64_t position = shared_load(&channel->memory->log_hint);
    if (position - tail > log_get_capacity(channel))
        position = tail;
    while (position - tail < log_get_capacity(channel)) {
        const union record *record = log_get_record(channel, position);
        if (!shared_load(&record->head) && shared_load(&record->body) == position >> channel->log_bits)
            break;
        position++;
    }
    return position;
}

/* Returns false if `capacity` records are already unread. */
static inline bool log_append(const struct channel_view *channel, union record record, uint64_t capacity) {
    for (;;) {
        uint64_t tail = shared_load(&channel->memory->log_tail), position = log_find_head(channel, tail);
        if (position - tail >= capacity) {
            if (tail == shared_load(&channel->memory->log_tail))
                return false;
            continue;
        }
        union record empty = {.body = position >> channel->log_bits};
        if (__sync_bool_compare_and_swap(&log_get_record(channel, position)->both, empty.both, record.both)) {
            shared_store(&channel->memory->log_hint, position + 1);
            return true;
        }
    }
}
