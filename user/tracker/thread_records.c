/* Per-thread usage records, and the pruning that bounds the number of ended threads. */
#include <string.h>

#include "tracker/tracker_private.h"

/* Pruning sorts the records, so it runs in batches. */
constexpr int PRUNE_THRESHOLD = MAX_ENDED_RECORDS + MAX_ENDED_RECORDS / 4;

static uint32_t usage_handle_new(struct process_allocations *allocs, struct thread_usage *usage) {
    uint32_t handle = allocs->first_free_handle;
    if (handle) {
        allocs->first_free_handle = allocs->handles[handle].next_free;
    } else {
        handle = ++allocs->handle_count;
        if (handle >= allocs->handle_capacity) {
            allocs->handle_capacity = handle + handle / 2 + 8;
            allocs->handles = counted_resize(&allocs->tracker->mem_usage, allocs->handles,
                                             allocs->handle_capacity, sizeof(struct usage_handle));
        }
    }
    allocs->handles[handle] = (struct usage_handle){.usage = usage, .ref_count = 1};
    return handle;
}

void usage_handle_release(struct process_allocations *allocs, uint32_t handle) {
    if (--allocs->handles[handle].ref_count)
        return;
    allocs->handles[handle].next_free = allocs->first_free_handle;
    allocs->first_free_handle = handle;
}

struct thread_record *thread_records_get(struct process_allocations *allocs, int32_t tid) {
    struct thread_record *thread = idmap_get(&allocs->running, (uint32_t)tid);
    if (!thread) {
        thread = counted_alloc(&allocs->tracker->mem_usage, 1, sizeof(*thread));
        thread->tid = tid;
        thread->serial = allocs->thread_count++;
        counted_idmap_put(&allocs->tracker->mem_usage, &allocs->running, (uint32_t)tid, thread);
    }
    return thread;
}

void thread_record_set_name(struct thread_record *thread, const char *name) {
    bool truncated = name && strnlen(name, THREAD_NAME_SIZE) == KERNEL_NAME_LENGTH;
    if (name && name[0] &&
        strncmp(thread->name, name, truncated ? KERNEL_NAME_LENGTH : THREAD_NAME_SIZE) != 0) {
        size_t length = strnlen(name, THREAD_NAME_SIZE);
        memcpy(thread->name, name, length);
        thread->name[length] = '\0';
    }
}

struct thread_usage *thread_record_get_usage(struct process_allocations *allocs, struct thread_record *thread,
                                             struct origin *origin) {
    struct thread_usage *usage = LIST_FIRST(&origin->usages);
    if (!usage || usage->thread != thread)
        usage = idmap_get(&thread->usages, (uintptr_t)origin);
    if (!usage) {
        usage = counted_alloc(&allocs->tracker->mem_usage, 1, sizeof(*usage));
        usage->origin = origin;
        usage->thread = thread;
        usage->handle = usage_handle_new(allocs, usage);
        LIST_INSERT_HEAD(&origin->usages, usage, origin_link);
        counted_idmap_put(&allocs->tracker->mem_usage, &thread->usages, (uintptr_t)origin, usage);
    }
    return usage;
}

static void free_usages(struct thread_record *thread, struct memory_usage *mem_usage) {
    struct thread_usage *usage;
    idmap_foreach (&thread->usages, usage) {
        LIST_REMOVE(usage, origin_link);
        ages_clear(&usage->ages, mem_usage);
        counted_free(mem_usage, usage);
    }
    counted_idmap_clear(mem_usage, &thread->usages);
}

static void thread_record_free(struct thread_record *thread, struct memory_usage *mem_usage) {
    free_usages(thread, mem_usage);
    counted_free(mem_usage, thread);
}

static void merge_into_other_threads(struct process_allocations *allocs, struct thread_record *thread) {
    struct memory_usage *mem_usage = &allocs->tracker->mem_usage;
    struct thread_usage *usage;
    idmap_foreach (&thread->usages, usage) {
        struct thread_usage *merged = thread_record_get_usage(allocs, &allocs->other_threads, usage->origin);
        weight_total_add(&merged->allocated, usage->allocated);
        /* Heap ages stop advancing at frozen_ns; mapping ages do not. */
        uint64_t now = allocs->latest_tick;
        if (usage->origin->kind == KIND_HEAP)
            now = MIN_OF(now, tracker_get_tick(allocs->tracker, allocs->frozen_ns));
        ages_merge(&merged->ages, mem_usage, tracker_get_age_clock(allocs->tracker, now), &usage->ages);
        allocs->handles[usage->handle].usage = merged;
        usage_handle_release(allocs, usage->handle);
    }
    weight_add(&allocs->other_threads.heap, thread->heap);
    allocs->other_threads.live_bytes += thread->live_bytes;
    thread_record_free(thread, mem_usage);
}

static int compare_largest_then_newest(const void *left, const void *right) {
    const struct thread_record *a = *(struct thread_record *const *)left;
    const struct thread_record *b = *(struct thread_record *const *)right;
    if (a->live_bytes != b->live_bytes)
        return a->live_bytes > b->live_bytes ? -1 : 1;
    return (a->serial < b->serial) - (a->serial > b->serial);
}

void thread_records_prune(struct process_allocations *allocs) {
    if (allocs->ended.count <= MAX_ENDED_RECORDS)
        return;
    qsort(allocs->ended.items, allocs->ended.count, sizeof(struct thread_record *),
          compare_largest_then_newest);
    while (allocs->ended.count > MAX_ENDED_RECORDS)
        merge_into_other_threads(allocs, allocs->ended.items[--allocs->ended.count]);
}

void allocations_set_thread_name(struct process_allocations *allocs, int32_t tid, const char *name) {
    struct thread_record *thread = idmap_get(&allocs->running, (uint32_t)tid);
    if (thread)
        thread_record_set_name(thread, name);
}

static void mark_thread_ended(struct process_allocations *allocs, struct thread_record *thread) {
    thread->ended = true;
    array_push(&allocs->ended, thread);
}

void allocations_end_thread(struct process_allocations *allocs, int32_t tid) {
    struct thread_record *thread = idmap_remove(&allocs->running, (uint32_t)tid);
    if (thread)
        mark_thread_ended(allocs, thread);
    if (allocs->ended.count >= PRUNE_THRESHOLD)
        thread_records_prune(allocs);
}

void thread_records_end_all(struct process_allocations *allocs) {
    struct thread_record *thread;
    idmap_foreach (&allocs->running, thread)
        mark_thread_ended(allocs, thread);
    counted_idmap_clear(&allocs->tracker->mem_usage, &allocs->running);
    thread_records_prune(allocs);
}

void thread_records_clear(struct process_allocations *allocs) {
    struct memory_usage *mem_usage = &allocs->tracker->mem_usage;
    struct thread_record *thread;
    idmap_foreach (&allocs->running, thread)
        thread_record_free(thread, mem_usage);
    counted_idmap_clear(mem_usage, &allocs->running);
    for (size_t i = 0; i < allocs->ended.count; i++)
        thread_record_free(allocs->ended.items[i], mem_usage);
    free(allocs->ended.items);
    free_usages(&allocs->other_threads, mem_usage);
    counted_free(mem_usage, allocs->handles);
}
