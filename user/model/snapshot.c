#include "model/snapshot.h"

#include <math.h>

const char *const site_kind_names[KIND_COUNT] = {"heap", "mmap", "vm", "faults", "shared"};
const char *const verdict_names[VERDICT_COUNT] = {"unknown", "bounded", "growing", "leak"};
const char *const process_state_names[STATE_COUNT] = {"running", "exited", "execed"};
const char *const trace_mode_names[MODE_COUNT] = {"exact", "sampled", "fast", "faults"};
const char *const backend_kind_names[BACKEND_COUNT] = {"probes", "gate"};
const char *const language_names[LANGUAGE_COUNT] = {"native", "python", "java", "javascript", "ruby"};
const char *const link_kind_names[LINK_KIND_COUNT] = {"global",  "stack",  "tls",  "register",
                                                      "mapping", "blocks", "lost", "cycle"};

struct snapshot *snapshot_new(struct snapshot *parent) {
    struct snapshot *snapshot = mem_new(struct snapshot);
    snapshot->arena = arena_new();
    snapshot->parent = snapshot_ref(parent);
    atomic_init(&snapshot->references, 1);
    return snapshot;
}

struct snapshot *snapshot_ref(struct snapshot *snapshot) {
    if (snapshot)
        atomic_fetch_add(&snapshot->references, 1);
    return snapshot;
}

void snapshot_unref(struct snapshot *snapshot) {
    while (snapshot && atomic_fetch_sub(&snapshot->references, 1) == 1) {
        struct snapshot *parent = snapshot->parent;
        arena_free(snapshot->arena);
        free(snapshot);
        snapshot = parent;
    }
}

struct site site_make_empty(void) {
    return (struct site){.usage.oldest_s = NAN, .analysis.growth = NAN};
}

struct process process_make_empty(void) {
    return (struct process){
        .available_bytes = UINT64_MAX,
        .growth = NAN,
        .rss_growth = NAN,
        .time_to_limit_s = NAN,
        .probes_per_s = NAN,
        .overhead_percent = NAN,
        .scan_pause_s = NAN,
    };
}
