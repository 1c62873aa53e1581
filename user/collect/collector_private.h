/* The collector's state. Owned by the reader thread, except while a caller has locked the collector. */
#pragma once

#include <sys/eventfd.h>

#include "base/idmap.h"
#include "collect/collector.h"
#include "mapping_calls.h"

struct images {
    struct collector_options options;
    struct tracker *tracker;
    struct idmap running; /* by id */
    process_event_list events;
    int events_fd;

    struct mapping_call {
        uint64_t key;
        uint32_t repeats; /* consecutive allocator calls; UINT32_MAX if the full stack is required */
    } mapping_calls[MAPPING_CALL_SLOTS];
};

/* images.c */
NEVER_NULL struct image *image_open(struct images *images, uint32_t id, pid_t pid, struct space *space,
                                    uint64_t now_ns);
/* Returns the instance that the allocation tracker evicted to stay within its limit, or 0. */
uint32_t image_close(struct images *images, struct image *image, enum process_state state, uint64_t now_ns);
void image_free(struct images *images, struct image *image);

/* Checks the image's mappings against /proc. False if it has some and has exited. */
bool recover_mappings(struct image *image);
/* Calls recover_mappings() if unmaps were lost since the last call, and posts a process event. */
void recover_unmaps(struct images *images, struct image *image, uint64_t lost);

static inline void images_post_event(struct images *images, struct process_event event) {
    array_push(&images->events, event);
    if (images->events.count == 1)
        (void)eventfd_write(images->events_fd, 1);
}

/* apply.c: an event_visitor whose context is the struct images. */
void apply_event(void *images, const struct event_header *event);

/* resident.c: replaces each size by its resident or swapped bytes. `ranges` is sorted. False on failure. */
bool measure_resident_bytes(pid_t pid, struct extent *ranges, size_t count);
