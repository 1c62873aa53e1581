/*
 * Connects a process's allocator calls to the event source, through uprobes on the allocator or inline hooks
 * in the process. Only this directory depends on which. All calls must come from one thread, which also runs
 * the COMMAND if there is one.
 */
#pragma once

#include "backend/calibration.h"
#include "backend/event_source.h"
#include "backend/inspect.h"
#include "backend/kernel.h"
#include "backend/tuning.h"
#include "model/snapshot.h"
#include "proc/command.h"
#include "proc/pagemap.h"

/* State shared by all processes of one trace. */
struct backend;
/* The probes or hook of one process. Persists across exec. */
struct attachment;

enum patch_policy {
    PATCH_NEVER,
    PATCH_AUTO,   /* uses probes where the hook cannot be installed */
    PATCH_ALWAYS, /* uses the hook as soon as the process can be paused, or fails */
};

struct backend_options {
    struct event_source *source;
    struct plan_cache *plans;
    /* Points to the COMMAND, possibly set later; *command is nullptr without one. */
    struct command *const *command;
    enum patch_policy patch;
    bool all_processes; /* --all */
    uint64_t min_size, max_size;
    /* As in struct session_options. */
    uint64_t sample_bytes;
    double target_overhead;
    bool fixed_sample, quiet;
};

/* Calibrates probe costs, so a thread must already be reading the event source. */
[[nodiscard]] int backend_new(const struct backend_options *options, struct backend **backend,
                              struct error *error);
/* Waits for the kernel to remove the last probes. */
void backend_free(struct backend *backend);

const struct calibration *backend_get_calibration(const struct backend *backend);
const struct features *backend_get_features(const struct backend *backend);
/* Fails, with a suggested fix, if tracing this process's heap would crash it. */
[[nodiscard]] int backend_check_process(const struct backend *backend, const struct inspection *inspection,
                                        struct error *error);
/*
 * For a stopped process whose tracer died before removing breakpoints from a copy of its code: removes them
 * and resumes the process. Returns whether it did.
 */
bool backend_finish_repair(struct modules *modules, struct plan_cache *plans, pid_t pid);
/* Whether the probes are system-wide, so that a new process is traced from its first call. */
bool backend_is_system_wide(const struct backend *backend);
/* Removes the system-wide probes. Call attachment_isolate() on each process first. */
void backend_end_system_wide(struct backend *backend);
/* Closes the files and links that no process has used recently. */
void backend_retire_files(struct backend *backend);
/* Waits until the kernel has removed all closed probes. */
void backend_wait_for_removal(struct backend *backend);
/* Restores every process, including untraced children that inherited probes or hooks. */
void backend_detach_all(struct backend *backend);
/* Removes the hooks that killed tracers left in any process. */
void backend_remove_abandoned_hooks(void);

/* Callbacks for the resources that an attachment is about to use in the target. */
struct attachment_observer {
    /* Reports an address range owned by the tracer. */
    void (*on_range)(const struct attachment_observer *observer, uint64_t start, uint64_t end);
    void (*on_channel)(const struct attachment_observer *observer,
                       struct channel *channel); /* while paused */
    void *context;
    uint32_t image_id;
};

struct attachment_options {
    pid_t pid;
    pid_t vfork_parent;              /* the parent whose address space it shares (`pid` if unknown), or 0 */
    const struct attachment *parent; /* nullptr unless the parent's heap is traced */
    uint8_t epoch;                   /* traced_entry.epoch */
};

/* Chooses a back end. Does not modify the process. */
NEVER_NULL struct attachment *attachment_new(struct backend *backend,
                                             const struct attachment_options *options);
/* For a process that has ended, or after a detach. */
void attachment_free(struct attachment *attachment);

/*
 * Instruments the allocators in `inspection`. Returns a positive value if any is newly instrumented, -ESRCH
 * if the process has exited, or -EINPROGRESS if a ptrace stop is still pending. Sets *has_gap if frees were
 * missed because an allocator moved its code.
 */
[[nodiscard]] int attachment_instrument(struct attachment *attachment, const struct inspection *inspection,
                                        const struct attachment_observer *observer, bool *has_gap,
                                        struct error *error);

/* From now on, a call to one of the C library's exec functions holds the thread, with EVENT_BEFORE_EXEC. */
void attachment_hold_before_exec(struct attachment *attachment, const struct inspection *inspection);

enum tuning_result {
    TUNING_STEADY,
    TUNING_COST_REDUCED, /* the sampling interval has increased */
    TUNING_NEEDS_SWITCH, /* call attachment_switch_backend() */
};

/* Adapts the sampling interval to the `load` of the latest period. Needs no pause. */
enum tuning_result attachment_tune(struct attachment *attachment, const struct load *load);
/* Whether the back end that the user chose is still pending, and the process has been active since the last
 * try. */
bool attachment_should_retry_switch(const struct attachment *attachment);
/* Whether attachment_tune() can lower the overhead without a switch. */
bool attachment_is_tunable(const struct attachment *attachment);
/*
 * Switches to a cheaper back end in one pause. Misses no free, and only the allocations in progress during
 * the pause. On failure the old back end remains, unless attachment_get_kind() has changed.
 */
[[nodiscard]] int attachment_switch_backend(struct attachment *attachment,
                                            const struct inspection *inspection,
                                            const struct attachment_observer *observer, struct error *error);
bool attachment_is_instrumented(const struct attachment *attachment);
/* Removes all instrumentation. */
void attachment_detach(struct attachment *attachment);

/* Each returns 1 if earlier calls may have been missed, and fails if later calls will be. */
[[nodiscard]] int attachment_follow_exec(struct attachment *attachment, bool new_leader, struct error *error);
[[nodiscard]] int attachment_handle_thread_exit(struct attachment *attachment, pid_t tid,
                                                struct error *error);
[[nodiscard]] int attachment_isolate(struct attachment *attachment, struct error *error);

/* Returns the thread that the attachment is bound to if it has exited, otherwise 0. */
pid_t attachment_find_ended_thread(const struct attachment *attachment);
/* Removes inherited breakpoints from untraced children, if they would cause overhead. */
void attachment_restore_children(struct attachment *attachment);

/* Running totals. */
struct cost {
    double calls, bytes; /* estimated totals, sampled or not; probes do not report bytes */
    double fixed_ns;     /* overhead independent of the sampling interval */
    double sampled_ns;   /* overhead that sampling reduces */
    uint64_t samples, probes, unmatched_frees;
};

struct cost attachment_get_cost(const struct attachment *attachment);

/* Counts the pages that tracing has added to the process. */
struct page_counts attachment_count_pages(const struct attachment *attachment);

enum backend_kind attachment_get_kind(const struct attachment *attachment);
uint64_t attachment_get_sample_bytes(const struct attachment *attachment);
enum trace_mode attachment_get_mode(const struct attachment *attachment);
/* Returns the remedy that reduces the overhead. */
enum remedy_id attachment_get_overhead_hint(const struct attachment *attachment);
