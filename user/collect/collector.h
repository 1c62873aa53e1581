/*
 * The event reader: a thread that unwinds stacks and updates the allocation tracker. Any other work that an
 * event needs is queued as a process event for the caller's thread.
 *
 * Each function first waits until all earlier events are applied, then pauses the reader only while it copies
 * data. An image is identified by its event_header.instance; calls on an ended
 * image are ignored. Call from one thread at a time.
 */
#pragma once

#include "backend/backend.h"
#include "symbols/names.h"

struct collector;

struct collector_options {
    struct event_source *source;
    struct modules *modules;
    struct plan_cache *plans;
    struct names *names;
    struct tracker_options tracker;
    uint64_t sample_bytes;
};

/*
 * A task event; or EVENT_CODE for a file, EVENT_ALLOCATE for an image's first block from an allocator, and
 * EVENT_UNMAP when some of its unmaps were lost.
 */
struct process_event {
    struct event_header header;
    char comm[EVENT_COMM_SIZE];
    uint32_t opened;   /* fork and exec: the tracker's instance for the new image, or 0 */
    uint32_t previous; /* fork and exec: the tracker's instance for the originating image, or 0 */
    uint32_t evicted;  /* an ended instance that snapshots no longer list, or 0 */
    uint32_t module;   /* allocate: the allocator's module id */
    bool recovered;    /* unmap: the mappings were checked against /proc; otherwise they were dropped */
};

typedef ARRAY(struct process_event) process_event_list;
typedef ARRAY(struct task_event) task_event_list;

[[nodiscard]] int collector_new(const struct collector_options *options, struct collector **collector,
                                struct error *error);
void collector_free(struct collector *collector);

/* The descriptor is readable while process events are queued. The caller frees each list's items. */
[[nodiscard]] int collector_get_fd(const struct collector *collector);
process_event_list collector_take_events(struct collector *collector);
/*
 * Takes a snapshot of the allocation tracker, as a report if `for_report`, and returns the preceding process
 * events in `events`. Blocks whose frees were lost are excluded. dropped.events counts the channels' losses.
 */
NEVER_NULL struct snapshot *collector_take_snapshot(struct collector *collector, bool for_report,
                                                    process_event_list *events);
/* Measures the resident size of the mappings of image `id`, or of every image if `id` is 0. */
void collector_measure_mappings(struct collector *collector, uint32_t id);

/* Starts tracing a running process, and sets the tracker's *instance. -EEXIST if already traced. */
[[nodiscard]] int collector_add_process(struct collector *collector, pid_t pid,
                                        const struct traced_entry *traced, uint32_t *instance);
/* Closes an image that continues untraced, or whose exit event was lost. */
void collector_close_image(struct collector *collector, uint32_t id);
/* Applies forks, execs and exits that were lost, and reads every image's mappings again. */
void collector_recover_lifecycle(struct collector *collector, const task_event_list *events);

/* Returns callbacks that hide the tracer's ranges from image `id`, and switch it to a channel. */
struct attachment_observer collector_get_observer(struct collector *collector, uint32_t id);
/* Adds this language runtime's frames to the image's later stacks. */
void collector_set_runtime(struct collector *collector, uint32_t id, struct runtime_mapping mapping);
/* Stops updating the image's heap statistics. */
void collector_freeze_heap(struct collector *collector, uint32_t id);

/*
 * Passes a paused process's live blocks to `visit` in batches, until `visit` fails. Returns -ESTALE if the
 * image has ended.
 */
[[nodiscard]] int
collector_copy_blocks(struct collector *collector, uint32_t id,
                      int (*visit)(void *context, const struct extent *blocks, size_t count), void *context);
/* As allocations_list_sites(); none if the image has ended. */
struct process collector_list_sites(struct collector *collector, uint32_t id, struct arena *arena);
/* As allocations_set_reachability(). False if the image has ended. */
bool collector_set_reachability(struct collector *collector, uint32_t id, const struct reachability *found);

/* Releases the event source's state for ended images, once it exceeds a threshold. */
void collector_sweep_images(struct collector *collector);
