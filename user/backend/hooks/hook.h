/*
 * An inline hook in the target, which records allocator calls without trapping. See docs/inline-hooks.md.
 *
 * The target is consistent after every step, so the tracer may be killed at any point. The hook's code is
 * never unmapped, because a thread or coroutine may still return into it; the next trace reuses it.
 */
#pragma once

#include "backend/backend.h"
#include "backend/hooks/channel.h"
#include "backend/hooks/memory.h"
#include "backend/hooks/patch_plan.h"
#include "proc/pause.h"

struct hook;

struct hook_options {
    pid_t pid;
    uint64_t sample_bytes; /* 0 records every allocation */
    uint64_t min_size, max_size;
    bool is_blocking;   /* the target waits for buffer space instead of dropping records */
    unsigned scale;     /* from headroom_choose_scale() */
    uint64_t cgroup_id; /* as in struct headroom */
};

struct hook_file {
    const struct patch_plan *patch_plan;
    uint64_t bias; /* load bias: run-time address minus ELF virtual address */
    /* The file's plan, if it has this tracer's probes, which are about to be closed. */
    const struct plan *probed;
};

/* Creates the hook state for one program image. Does not modify the process. */
NEVER_NULL struct hook *hook_new(const struct hook_options *options);
/* Frees the tracer's state without modifying the process. */
void hook_free(struct hook *hook);
DEFINE_SCOPED(struct hook *, hook_free)

pid_t hook_get_pid(const struct hook *hook);

/*
 * Redirects the functions of `files`, which must list all the process's current allocators; call again when
 * more are loaded. If a safety check fails, returns an error before changing anything. On -EAGAIN, resume the
 * threads and retry.
 */
[[nodiscard]] int hook_install(struct hook *hook, const struct hook_file *files, size_t file_count,
                               const struct attachment_observer *observer, const struct pause *pause,
                               struct error *error);
/* Whether hook_install() would be a no-op. Needs no pause. */
bool hook_is_current(const struct hook *hook, const struct hook_file *files, size_t file_count);
/* Restores the original code, also for a killed tracer's hook. -EBUSY if another tracer is using it. */
[[nodiscard]] int hook_remove(struct hook *hook, const struct pause *pause, struct error *error);
/*
 * Does the same, and unmaps all but the code and the page of settings. Returns -EAGAIN while a thread is
 * inside a hook, so call it in a later pause than hook_remove(). It injects system calls.
 */
[[nodiscard]] int hook_unmap_memory(struct hook *hook, const struct pause *pause, struct error *error);
/* Whether hook_unmap_memory() would unmap anything. Needs no pause. */
bool hook_has_memory(const struct maps *maps);

/* Returns the memory that the hook can charge to the cgroup `cgroup_id`. */
uint64_t hook_get_cgroup_bytes(const struct hook *hook, uint64_t cgroup_id);
/* After installation, returns the descriptor of the file to probe, and the probe's `offset`. */
[[nodiscard]] int hook_get_probe_file(const struct hook *hook, uint64_t *offset);
struct channel_usage hook_get_usage(const struct hook *hook);
/* Counts the pages of the hook's code, state and channel in the process. */
struct page_counts hook_count_pages(const struct hook *hook);
/* Needs no pause. */
void hook_set_sample_interval(struct hook *hook, uint64_t sample_bytes);

/* Returns the runtime image's inode, which only forked children share. Nonzero once installed. */
uint64_t hook_get_id(const struct hook *hook);
/* Whether any function jumps to a hook; and to a hook whose tracer has died. Neither needs a pause. */
bool hook_is_redirecting(const struct maps *maps);
bool hook_is_abandoned(const struct maps *maps);
