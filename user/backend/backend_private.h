/* The interface that probes/ and hooks/ implement, and the link management that both use. */
#pragma once

#include "backend/backend.h"
#include "backend/probes/closer.h"
#include "base/idmap.h"

struct backend_ops {
    enum backend_kind kind;
    enum trace_mode sampled_mode;
    int (*instrument)(struct attachment *attachment, const struct inspection *inspection,
                      const struct attachment_observer *observer, struct error *error);
    /* Builds the probes for one entry of attachment->files. The caller frees set->points.items. */
    void (*build_probe_set)(const struct attachment *attachment, const struct plan *plan,
                            struct probe_set *set);
    int (*follow_exec)(struct attachment *attachment, bool new_leader, struct error *error);
    void (*unprobe_children)(struct attachment *attachment); /* may be nullptr, like the next five */
    void (*detach)(struct attachment *attachment);
    void (*release_state)(struct attachment *attachment); /* does not modify the process */
    void (*set_sample_interval)(struct attachment *attachment);
    struct cost (*get_cost)(const struct attachment *attachment); /* excluding the cost of its probes */
    struct page_counts (*count_pages)(const struct attachment *attachment);
};

extern const struct backend_ops probes_ops, hook_ops;

struct file_links {
    const struct plan *plan; /* nullptr for the hook's runtime image */
    struct links *links;     /* nullptr if system-wide links or the hook handle this file */
};

typedef ARRAY(struct file_links) file_links_list;

struct backend {
    struct backend_options options;
    struct programs *programs;
    struct closer *closer;
    struct calibration calibration;
    struct hooks *hooks;
    struct idmap attachments; /* keyed by pointer */
    bool is_system_wide;
    unsigned patch_notice_count;
    file_links_list system_links; /* links without a PID */
};

struct attachment {
    struct backend *backend;
    const struct backend_ops *ops;
    pid_t vfork_parent;
    struct link_scope scope; /* scope.thread is 0 before the first link */
    uint8_t last_epoch;
    bool probes_rare;   /* the process imports a function for which allocator_function_is_rare() is true */
    bool is_redirected; /* see runtime_set_redirect() */
    bool is_switch_deferred; /* PATCH_ALWAYS, but on probes until a pause succeeds */
    double calls_at_switch;  /* at the last attempt */
    file_links_list files;
    file_links_list exec_files; /* see attachment_hold_before_exec() */
    pid_t exec_thread;          /* the link_scope.thread of exec_files */
    uint64_t sample_bytes;
    struct cost past_cost; /* accumulated by earlier hooks */
    struct cost last_cost; /* the cost when ns_per_sample was last computed */
    double ns_per_sample;
    struct tuning tuning;
};

/* Links with this epoch are always inactive. */
constexpr int IDLE_EPOCH = UINT8_MAX;

/* probes/exec_probes.c */
void exec_probes_move(struct attachment *attachment, pid_t thread);
void exec_probes_follow_exec(struct attachment *attachment, bool new_leader);

/* probes/file_links.c */
struct file_links *file_links_find(const file_links_list *list, const struct plan *plan);
/* Returns 1, or 0 if `list` already has `plan`. */
[[nodiscard]] int file_links_add(file_links_list *list, const struct attachment *attachment,
                                 const struct plan *plan, struct link_scope scope, struct error *error);
/* Closes the links asynchronously. */
void file_links_close(file_links_list *list, struct backend *backend);
/* Atomically replaces the process's links with links attached to `thread`. */
[[nodiscard]] int file_links_move(struct attachment *attachment, pid_t thread, struct error *error);
/* Closes the links and starts a new epoch, which deactivates those that are still closing. */
void file_links_reset(struct attachment *attachment);
