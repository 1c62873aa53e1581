/* Decodes the hooks' channels, for the event source. */
#pragma once

#include "backend/event_source.h"
#include "backend/hooks/channel.h"
#include "base/idmap.h"

struct hook_readers {
    struct plan_cache *plans;
    uint64_t ring_bytes;
    struct idmap all;    /* by image id */
    struct idmap active; /* the recently active readers, which every round polls */
    enum round_scope round_scope;
    uint64_t round_ns, counted_ns, aged_ns, published_ns;
    uint64_t lost_by_closed; /* records lost by hooks that have been closed */
};

/* Sets image->hook_reader, and registers the image's live blocks with the hook. */
void hook_reader_open(struct hook_readers *readers, struct image *image, struct channel *channel);
/* Applies the remaining records. `reader` may be nullptr. */
void hook_reader_close(struct hook_reader *reader);
/* For an allocation that the hook sent with a copy of its stack. */
void hook_reader_decode_call(struct hook_reader *reader, const struct stack_event *event,
                             allocation_recorder *record, void *context);
/*
 * The ring buffer must be drained between these two calls. Two full rounds deliver all earlier records.
 * hook_readers_end_round() returns the milliseconds until the next round is due.
 */
void hook_readers_begin_round(struct hook_readers *readers, bool is_full_round);
[[nodiscard]] int hook_readers_end_round(struct hook_readers *readers);
uint64_t hook_readers_update_totals(struct hook_readers *readers);
