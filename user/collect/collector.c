/*
 * The reader takes no lock, so that it may read ELF files while unwinding. A caller locks the collector by
 * requesting that the reader drain the event source and then pause.
 */
#include "collect/collector_private.h"

#include <errno.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/thread.h"

constexpr int READER_NICENESS = -10;
constexpr int RECOVERY_ROUNDS = 3;
constexpr int BLOCKS_PER_LOCK = 1 << 16;

struct collector {
    struct images images;
    uint64_t checked_skips; /* the count of skipped system calls when mappings were last checked */
    bool has_stale_spaces;

    pthread_t reader;
    bool running;
    atomic_bool stop_requested;
    bool needs_blocks; /* see event_source_drain() */
    sem_t stopped, resumed;
};

static void load_stale_spaces(struct collector *collector) {
    struct image *image;
    idmap_foreach (&collector->images.running, image) {
        if (image->space_is_stale)
            (void)space_load(image->space);
        image->space_is_stale = false;
    }
    collector->has_stale_spaces = false;
}

static void *read_events(void *argument) {
    struct collector *collector = argument;
    struct images *images = &collector->images;
    /* Raise the reader's priority: it uses less CPU than the probes, but scheduling delays lose events. */
    (void)setpriority(PRIO_PROCESS, (id_t)gettid(), READER_NICENESS);
    while (collector->running) {
        if (collector->has_stale_spaces)
            load_stale_spaces(collector);
        if (atomic_exchange(&collector->stop_requested, false)) {
            event_source_drain(images->options.source, collector->needs_blocks, apply_event, images);
            (void)sem_post(&collector->stopped);
            (void)TEMP_FAILURE_RETRY(sem_wait(&collector->resumed));
        } else {
            event_source_poll(images->options.source, apply_event, images);
        }
    }
    return nullptr;
}

static struct images *stop_reader(struct collector *collector, bool needs_blocks) {
    collector->needs_blocks = needs_blocks;
    atomic_store(&collector->stop_requested, true);
    event_source_interrupt(collector->images.options.source);
    (void)TEMP_FAILURE_RETRY(sem_wait(&collector->stopped));
    return &collector->images;
}

static struct images *lock_collector(struct collector *collector) {
    return stop_reader(collector, true);
}

/* Defers the newest blocks, so per-process calls do not slow with the number of processes. */
static struct images *lock_without_blocks(struct collector *collector) {
    return stop_reader(collector, false);
}

static void unlock_collector(struct collector *collector) {
    (void)sem_post(&collector->resumed);
}

static struct image *lock_image(struct collector *collector, uint32_t id) {
    return idmap_get(&lock_collector(collector)->running, id);
}

/* Lets the reader drain the event source during a long operation, so that no events are lost. */
static struct image *relock_image(struct collector *collector, uint32_t id) {
    unlock_collector(collector);
    return lock_image(collector, id);
}

int collector_new(const struct collector_options *options, struct collector **result, struct error *error) {
    struct collector *collector = mem_new(struct collector);
    collector->images = (struct images){.options = *options,
                                        .tracker = tracker_new(&options->tracker),
                                        .events_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    (void)sem_init(&collector->stopped, 0, 0);
    (void)sem_init(&collector->resumed, 0, 0);
    collector->running = true;
    int status = collector->images.events_fd < 0
                     ? -EMFILE
                     : thread_start(&collector->reader, "unfreed-ring", read_events, collector);
    if (status < 0) {
        error_format(error, "cannot start the event reader thread: %s; raise the task and open file limits",
                     strerror(-status));
        collector->running = false;
        collector_free(collector);
        return status;
    }
    *result = collector;
    return 0;
}

void collector_free(struct collector *collector) {
    if (!collector)
        return;
    struct images *images = &collector->images;
    if (collector->running) {
        (void)lock_collector(collector);
        collector->running = false;
        unlock_collector(collector);
        pthread_join(collector->reader, nullptr);
    }
    struct image *image;
    idmap_foreach (&images->running, image)
        image_free(images, image);
    idmap_clear(&images->running);
    free(images->events.items);
    tracker_free(images->tracker);
    close_scoped(&images->events_fd);
    free(collector);
}

int collector_get_fd(const struct collector *collector) {
    return collector->images.events_fd;
}

static process_event_list take_events(struct images *images) {
    eventfd_t ignored;
    (void)eventfd_read(images->events_fd, &ignored);
    process_event_list events = images->events;
    images->events = (process_event_list){0};
    return events;
}

process_event_list collector_take_events(struct collector *collector) {
    process_event_list events = take_events(lock_without_blocks(collector));
    unlock_collector(collector);
    return events;
}

static bool is_checked(const struct image *image, struct loss_counts losses) {
    return image->checked.releases == losses.releases && image->checked.unmaps == losses.unmaps;
}

/* This and recover_all_images() require the lock, and release it periodically. */
static struct image *recover_image(struct collector *collector, uint32_t id) {
    struct loss_counts losses = event_source_get_losses(collector->images.options.source);
    struct image *image = idmap_get(&collector->images.running, id);
    for (unsigned shard = 0; image && image->checked.releases != losses.releases && shard < BLOCK_SHARD_COUNT;
         shard++) {
        event_source_recover_blocks(collector->images.options.source, image, shard);
        image = relock_image(collector, id);
    }
    if (image) {
        image->checked.releases = losses.releases;
        recover_unmaps(&collector->images, image, losses.unmaps);
    }
    return image;
}

static void recover_all_images(struct collector *collector) {
    struct images *images = &collector->images;
    struct image *image;
    uint64_t skips = event_source_count_skipped_syscalls(images->options.source);
    idmap_foreach (&images->running, image)
        if (skips != collector->checked_skips)
            (void)recover_mappings(image);
    collector->checked_skips = skips;

    for (size_t round = 0, found = 1; round < RECOVERY_ROUNDS && found; round++) {
        struct loss_counts losses = event_source_get_losses(images->options.source);
        ARRAY(uint32_t) ids = {0};
        idmap_foreach (&images->running, image)
            if (!is_checked(image, losses))
                array_push(&ids, image->id);
        for (size_t i = 0; i < ids.count; i++)
            (void)recover_image(collector, ids.items[i]);
        found = ids.count;
        free(ids.items);
    }
}

struct snapshot *collector_take_snapshot(struct collector *collector, bool for_report,
                                         process_event_list *events) {
    struct images *images = lock_collector(collector);
    recover_all_images(collector);
    uint64_t lost = event_source_update_totals(images->options.source);
    struct snapshot *snapshot =
        (for_report ? tracker_take_snapshot : tracker_peek_snapshot)(images->tracker, clock_now_ns());
    snapshot->dropped.events = lost;
    *events = take_events(images);
    unlock_collector(collector);
    return snapshot;
}

void collector_measure_mappings(struct collector *collector, uint32_t id) {
    struct copy {
        uint32_t id;
        pid_t pid;
        struct extent *ranges;
        size_t count;
    };
    ARRAY(struct copy) copies = {0};
    struct images *images = lock_collector(collector);
    const struct image *image;
    idmap_foreach (&images->running, image) {
        struct copy copy = {.id = image->id, .pid = image->pid};
        if (!id || id == image->id) {
            copy.count = allocations_list_mappings(image->allocations, &copy.ranges);
            array_push(&copies, copy);
        }
    }
    unlock_collector(collector);
    for (struct copy *copy = copies.items; copy < copies.items + copies.count; copy++)
        if (copy->count && !measure_resident_bytes(copy->pid, copy->ranges, copy->count))
            copy->count = 0;
    (void)lock_collector(collector);
    for (struct copy *copy = copies.items; copy < copies.items + copies.count; copy++) {
        if ((image = idmap_get(&images->running, copy->id)))
            allocations_set_resident(image->allocations, copy->ranges, copy->count);
        free(copy->ranges);
    }
    unlock_collector(collector);
    free(copies.items);
}

/* Holds the lock, so that no event of the process is read before its image exists. */
int collector_add_process(struct collector *collector, pid_t pid, const struct traced_entry *traced,
                          uint32_t *instance) {
    struct images *images = lock_without_blocks(collector);
    struct loss_counts losses = event_source_get_losses(images->options.source);
    int status = event_source_add_process(images->options.source, pid, traced);
    if (status == 0) {
        struct image *image = image_open(images, traced->instance, pid,
                                         space_new(images->options.modules, pid), clock_now_ns());
        image->checked = losses;
        image->space_is_stale = collector->has_stale_spaces = true;
        *instance = allocations_get_instance(image->allocations);
    }
    unlock_collector(collector);
    return status;
}

void collector_close_image(struct collector *collector, uint32_t id) {
    struct image *image = lock_image(collector, id);
    if (image) {
        struct process_event event = {.header = {EVENT_EXIT, 0, id, image->pid, image->pid, clock_now_ns()}};
        event.evicted = image_close(&collector->images, image, STATE_EXECED, event.header.time_ns);
        images_post_event(&collector->images, event);
    }
    unlock_collector(collector);
}

void collector_recover_lifecycle(struct collector *collector, const task_event_list *events) {
    struct images *images = lock_collector(collector);
    for (size_t i = 0; i < events->count; i++) {
        const struct event_header *event = &events->items[i].header;
        /* Do not reopen an image that has started and ended in the meantime. */
        struct traced_entry now;
        if (event->type == EVENT_EXIT ||
            (event_source_read_process(images->options.source, event->pid, &now) == 0 &&
             now.instance == event->instance))
            apply_event(images, event);
    }
    struct image *image;
    idmap_foreach (&images->running, image)
        image->space_is_stale = collector->has_stale_spaces = true;
    unlock_collector(collector);
}

static void hide_range(const struct attachment_observer *observer, uint64_t start, uint64_t end) {
    struct collector *collector = observer->context;
    struct image *image = idmap_get(&lock_without_blocks(collector)->running, observer->image_id);
    if (image && !image_is_hidden_address(image, start))
        array_push(&image->hidden_ranges, (struct extent){.address = start, .size = end - start});
    unlock_collector(collector);
}

void collector_set_runtime(struct collector *collector, uint32_t id, struct runtime_mapping mapping) {
    struct images *images = lock_without_blocks(collector);
    struct image *image = idmap_get(&images->running, id);
    if (image && !image->runtime)
        image->runtime = runtime_new(images->options.modules, mapping, image->pid, id,
                                     event_source_publish_layout, images->options.source);
    if (image)
        image_invalidate_code(image, 0, UINT64_MAX);
    unlock_collector(collector);
}

static void open_channel(const struct attachment_observer *observer, struct channel *channel) {
    struct collector *collector = observer->context;
    struct images *images = lock_without_blocks(collector);
    struct image *image = recover_image(collector, observer->image_id);
    if (image && !image->frozen)
        event_source_open_channel(images->options.source, image, channel);
    unlock_collector(collector);
}

struct attachment_observer collector_get_observer(struct collector *collector, uint32_t id) {
    return (struct attachment_observer){hide_range, open_channel, collector, id};
}

void collector_freeze_heap(struct collector *collector, uint32_t id) {
    struct images *images = lock_collector(collector);
    struct image *image = recover_image(collector, id);
    if (image) {
        event_source_close_heap(images->options.source, image);
        allocations_freeze_heap(image->allocations, clock_now_ns());
        image->frozen = true;
    }
    unlock_collector(collector);
}

int collector_copy_blocks(struct collector *collector, uint32_t id,
                          int (*visit)(void *context, const struct extent *blocks, size_t count),
                          void *context) {
    (void)lock_collector(collector);
    /* The process is paused, so any frees lost from now on belong to other processes. */
    struct image *image = recover_image(collector, id);
    int status = 0;
    size_t copied = 0;
    for (unsigned shard = 0; image && status == 0 && shard < BLOCK_SHARD_COUNT; shard++) {
        auto_free struct extent *blocks = nullptr;
        size_t count = allocations_list_blocks(image->allocations, shard, &blocks);
        status = visit(context, blocks, count);
        copied += count;
        if (copied >= BLOCKS_PER_LOCK) {
            image = relock_image(collector, id);
            copied = 0;
        }
    }
    unlock_collector(collector);
    return image ? status : -ESTALE;
}

struct process collector_list_sites(struct collector *collector, uint32_t id, struct arena *arena) {
    const struct image *image = lock_image(collector, id);
    struct process process = image ? allocations_list_sites(image->allocations, arena) : process_make_empty();
    unlock_collector(collector);
    return process;
}

bool collector_set_reachability(struct collector *collector, uint32_t id, const struct reachability *found) {
    struct image *image = lock_image(collector, id);
    if (image)
        allocations_set_reachability(image->allocations, found);
    else
        arena_free(found->arena);
    unlock_collector(collector);
    return image != nullptr;
}

void collector_sweep_images(struct collector *collector) {
    struct event_source *source = collector->images.options.source;
    if (!event_source_needs_sweep(source))
        return;
    (void)lock_collector(collector);
    struct idmap image_ids = event_source_take_garbage(source);
    unlock_collector(collector);
    event_source_sweep(source, image_ids);
}
