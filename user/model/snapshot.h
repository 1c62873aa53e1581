/*
 * One report as plain data. Every string is printable UTF-8 (text_escape), or nullptr when unknown; an
 * unmeasured double is NAN. All data is allocated in the snapshot's arena or its parent's. A snapshot is
 * immutable once shared, so any thread that holds a reference may read it.
 */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#include "base/arena.h"
#include "model/evidence.h"
#include "model/path.h"
#include "model/warning.h"

/* Site ids depend on these values. */
enum site_kind {
    KIND_HEAP,
    KIND_MMAP,
    KIND_VM,
    KIND_FAULTS,
    KIND_SHARED, /* a shared mapping that is not backed by a named file */
    KIND_COUNT
};
enum verdict {
    VERDICT_UNKNOWN,
    VERDICT_BOUNDED,
    VERDICT_GROWING,
    VERDICT_LEAK,
    VERDICT_COUNT
};
enum process_state {
    STATE_RUNNING,
    STATE_EXITED,
    STATE_EXECED,
    STATE_COUNT
};
enum trace_mode {
    MODE_EXACT,
    MODE_SAMPLED,
    MODE_FAST,
    MODE_FAULTS,
    MODE_COUNT
};
enum backend_kind {
    BACKEND_PROBES,
    BACKEND_HOOK,
    BACKEND_COUNT
};
enum language {
    LANGUAGE_NATIVE,
    LANGUAGE_PYTHON,
    LANGUAGE_JAVA,
    LANGUAGE_JAVASCRIPT,
    LANGUAGE_RUBY,
    LANGUAGE_COUNT
};

/* The spellings in JSON and on the command line, indexed by the enums above. */
extern const char *const site_kind_names[KIND_COUNT];
extern const char *const verdict_names[VERDICT_COUNT];
extern const char *const process_state_names[STATE_COUNT];
extern const char *const trace_mode_names[MODE_COUNT];
extern const char *const backend_kind_names[BACKEND_COUNT];
extern const char *const language_names[LANGUAGE_COUNT];

struct allocation_totals {
    uint64_t bytes, blocks;
};

struct frame {
    const char *function, *file;
    const char *module; /* path in the target's mount namespace; nullptr for JIT code and unknown addresses */
    const char *build_id; /* hex */
    const char *aliases;  /* the function's other names, separated by semicolons */
    const char *callee; /* the function called, if it may have tail-called the allocator and left no frame */
    uint64_t offset;    /* ELF virtual address; without a module, the address itself, or 0 for none */
    uint32_t line;      /* 0 when unknown */
    bool inlined;       /* into the next frame, which has the same module and offset */
    bool exact;         /* offset is the instruction itself (an entry, a fault), not a return address */
    bool jit;
    bool interpreter; /* native code of a language runtime, which reports fold */
    enum language language;
};

/* The live blocks that were allocated in generations first to last, inclusive. */
struct cohort {
    uint32_t first, last;
    struct allocation_totals live;
};

struct history_point {
    double elapsed_s;
    uint64_t bytes;
};

constexpr int32_t UNKNOWN_TID = -1; /* the thread of blocks that only a scan found */

/* One thread's share of a site. */
struct share {
    int32_t tid; /* 0 aggregates the ended threads that are no longer listed individually */
    struct allocation_totals live, allocated;
    struct allocation_totals old; /* the part of live that passes --older; all of it without that option */
    double growth;                /* this thread's share of site_analysis.growth; set by findings_add() */
};

/* A site's measurements, written by collect/, heap/ and import/. */
struct site_usage {
    struct allocation_totals live, allocated, old;
    int64_t change_bytes, change_blocks; /* of live (of allocated, for vm and faults) since the last report */
    double oldest_s;
    uint64_t live_samples;   /* tracked blocks from which live is estimated; live.blocks when exact */
    double live_error_bytes; /* one standard error; 0 when exact */
    uint64_t resident_bytes; /* the part of a mapping's live bytes that is in memory or swap */
    bool resident_known;     /* resident_bytes was measured */
    bool scanned;            /* unreachable and held_by were measured */
    struct allocation_totals unreachable;
    struct path held_by;
    struct share *shares;
    size_t share_count;
    struct cohort *cohorts; /* oldest first, not overlapping, none empty */
    size_t cohort_count;
};

/* A site's call stack. symbols/ resolves locations to frames. */
struct site_stack {
    const struct frame **frames; /* innermost first; sites may share frames */
    size_t depth;
    bool complete;
    const uint64_t *locations; /* see symbols/location.h; set only in a live trace */
    size_t location_count;
};

/* A site's own classification, written by growth_classify() and the suppressions. */
struct site_analysis {
    enum verdict verdict;
    uint32_t max_lifetime; /* the greatest age, in generations, at which any of its blocks was freed */
    const struct evidence *evidence; /* the reason for the verdict */
    double growth;                 /* bytes per second, or per generation where snapshot.generation_s is 0 */
    const char *suppressed_by;     /* the pattern that makes this a known leak */
    struct history_point *history; /* live bytes, oldest first, downsampled to a bounded length */
    size_t history_count;
};

/* A site's membership in a finding (see model/finding.h), written by findings_add(). */
struct attribution {
    uint64_t id; /* 0 until the sites are grouped */
    enum verdict verdict;
    /* Indexes into the site's stack; 0 if it is empty. */
    uint32_t caller;  /* names the site: the innermost frame outside allocators, libraries and runtimes */
    uint32_t culprit; /* names the finding: the caller or one of its callers */
    const struct evidence *evidence; /* nullptr to use the site's own evidence */
    double growth;                   /* this site's share of the finding's growth */
};

struct site {
    uint64_t id; /* unique within its process */
    enum site_kind kind;
    struct site_usage usage;
    struct site_stack stack;
    struct site_analysis analysis;
    struct attribution finding;
};

struct thread {
    int32_t tid; /* as in struct share */
    const char *name;
    bool ended;
    struct allocation_totals live; /* heap only */
};

/* A process's recent growth, used to classify its sites. Set only in a live trace. */
struct recent_change {
    double span, until; /* in generations: the window length, and when the process was last classified */
    double heap_bytes, heap_blocks, anonymous_bytes, unmatched_frees;
    double below_peak_bytes; /* how far RSS is below its peak from before the trace */
};

struct process {
    uint32_t instance;
    int32_t pid;
    int32_t inner_pid; /* in its own PID namespace; 0 when unknown */
    const char *comm, *cgroup, *unit, *container;
    const char *title; /* the current command line, as ps shows it */
    const char *pod, *namespace, *container_name;
    const char **runtimes; /* such as "python 3.11" */
    size_t runtime_count;
    enum backend_kind backend;
    enum process_state state;
    const char **allocators;
    size_t allocator_count;
    enum trace_mode mode;
    uint64_t sample_bytes;
    uint64_t max_sample_bytes; /* the largest so far; 0 in a recording before version 3 */
    double untraced_s;
    uint32_t first_generation; /* the generation in which tracing began */
    struct warnings warnings;

    uint64_t rss_bytes;
    uint64_t anonymous_bytes; /* resident anonymous memory and swap */
    uint64_t peak_rss_bytes;  /* since the process started; 0 when unknown */
    uint32_t untraced_children;
    uint64_t untraced_children_bytes; /* their resident anonymous memory */
    uint64_t available_bytes;         /* below the cgroup's or the host's limit; UINT64_MAX when unknown */
    struct allocation_totals live;    /* heap only */
    double live_error_bytes;          /* one standard error; 0 when exact */
    uint64_t mapped_bytes, shared_mapped_bytes;
    struct allocation_totals suppressed; /* the part of live at suppressed sites */
    double growth, rss_growth; /* of live bytes and of rss_bytes, in the unit of site_analysis.growth */
    double time_to_limit_s;
    struct recent_change recent;
    double probes_per_s, overhead_percent;
    uint64_t unmatched_frees; /* frees of untracked blocks; in exact mode, blocks from before the trace */
    double scan_pause_s;      /* NAN unless a scan succeeded for this report */
    /* It was scanned at an exit or exec that no fatal or forwarded signal caused. Set only in a live trace.
     */
    bool has_ended_voluntarily;

    struct thread *threads;
    size_t thread_count;
    struct site *sites;
    size_t site_count;
    size_t unlisted_sites;     /* sites that passed the filters but were excluded by --top */
    size_t unlisted_leaks;     /* how many of those are leaking */
    uint64_t unlisted_measure; /* the sum of their view_measure_site() */
    int64_t change_bytes;      /* of live; only in a difference */
};

/* What a report concludes. Except for next_step, the fields are set only if no finding is leaking. */
struct diagnosis {
    const struct process *growing;     /* the process whose RSS grows fastest, or nullptr */
    const struct warning *unexplained; /* its rss_unexplained warning, whose remedy replaces next_step */
    const struct finding *suspect;     /* the unclassified finding most likely to leak, or nullptr */
    bool is_incomplete;                /* a warning reports missed allocations */
    bool is_sampled;                   /* any process, at any time */
    uint64_t detection_limit_bytes;    /* sampling can hide a smaller leak; 0 when exact */
    struct remedy next_step;
};

struct snapshot {
    struct arena *arena;
    struct snapshot *parent;
    atomic_uint references;

    int64_t time_ms; /* since the Unix epoch */
    double elapsed_s;
    bool final;
    bool difference;     /* change_* are against --base or --from, not against the last report */
    uint32_t generation; /* the current generation */
    double generation_s; /* generation length; 0 for garbage collector generations */
    double interval_s;   /* between reports; 0 when it is generation_s */
    struct {
        uint64_t events, stacks;
    } dropped;
    struct warnings warnings; /* about the whole trace */

    struct process *processes;
    size_t process_count;
    struct finding *findings; /* see model/finding.h */
    size_t finding_count;
    size_t unlisted_findings, unlisted_leaks; /* excluded by --top; and how many of those are leaking */
    size_t unlisted_growing;                  /* how many of unlisted_leaks have no `leak` verdict */
    uint64_t unlisted_bytes;                  /* the sum of their resident_bytes */
    const char *filter;                       /* the filter options, as typed; nullptr for none */
    size_t filtered_leaks;                    /* leaking findings excluded by the filter */
    struct diagnosis diagnosis;               /* set by select_rank_sites() */
    struct {
        uint64_t processes;
        struct allocation_totals live;
    } omitted; /* ended processes that are no longer listed individually */
};

/* Returns an empty snapshot with one reference. It references parent, if any, and may point into it. */
NEVER_NULL struct snapshot *snapshot_new(struct snapshot *parent);
struct snapshot *snapshot_ref(struct snapshot *snapshot);
void snapshot_unref(struct snapshot *snapshot);
DEFINE_SCOPED(struct snapshot *, snapshot_unref)

/* Return the initial value of a site and of a process, with every field unmeasured. */
struct site site_make_empty(void);
struct process process_make_empty(void);

static inline void allocation_totals_add(struct allocation_totals *sum, struct allocation_totals addend) {
    sum->bytes += addend.bytes;
    sum->blocks += addend.blocks;
}

/* For vm and faults sites, only allocations are traced, never releases. */
static inline bool kind_has_live(enum site_kind kind) {
    return kind != KIND_VM && kind != KIND_FAULTS;
}

static inline bool kind_is_mapping(enum site_kind kind) {
    return kind == KIND_MMAP || kind == KIND_SHARED;
}

/* Whether site holds the unreachable blocks that sampling skipped, which have no stack. */
static inline bool site_is_unsampled(const struct site *site) {
    return site->kind == KIND_HEAP && site->usage.share_count == 1 &&
           site->usage.shares[0].tid == UNKNOWN_TID;
}

/* Returns the resident bytes if known; otherwise the live bytes, or allocated bytes for vm and faults. */
static inline uint64_t site_get_retained_bytes(const struct site *site) {
    if (site->usage.resident_known)
        return MIN_OF(site->usage.resident_bytes, site->usage.live.bytes);
    return kind_has_live(site->kind) ? site->usage.live.bytes : site->usage.allocated.bytes;
}

/* Whether site leaks, alone or as part of its finding. --view leaks lists these sites. */
static inline bool site_is_leaking(const struct site *site) {
    return MAX_OF(site->analysis.verdict, site->finding.verdict) >= VERDICT_GROWING &&
           !site->analysis.suppressed_by;
}

static inline double site_get_leak_growth(const struct site *site) {
    return site->finding.id ? site->finding.growth : site->analysis.growth;
}
