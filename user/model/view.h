/* The quantity by which a report ranks and draws sites. */
#pragma once

#include "model/snapshot.h"

enum view_scope {
    VIEW_LIVE,
    VIEW_LEAKS,
    VIEW_ALLOCATED
};
enum view_weight {
    WEIGHT_BYTES,
    WEIGHT_BLOCKS
};

struct view {
    enum view_scope scope;
    enum view_weight weight;
    bool sites;    /* list individual call stacks instead of findings */
    bool show_all; /* --top exceeds the default, so non-leaking findings also get their stacks */
};

/* The spellings on the command line, indexed by the enums above. */
extern const char *const view_scope_names[VIEW_ALLOCATED + 1];
extern const char *const view_weight_names[WEIGHT_BLOCKS + 1];

static inline bool view_includes_site(enum view_scope scope, const struct site *site) {
    return scope != VIEW_LEAKS || site_is_leaking(site);
}

/* Whether the view uses allocated rather than live totals. Always true for vm and faults sites. */
static inline bool view_counts_allocated(enum view_scope scope, const struct site *site) {
    return scope == VIEW_ALLOCATED || !kind_has_live(site->kind);
}

/* Returns the site's bytes or blocks in view. */
static inline uint64_t view_measure_site(struct view view, const struct site *site) {
    if (!view_includes_site(view.scope, site))
        return 0;
    struct allocation_totals totals =
        view_counts_allocated(view.scope, site) ? site->usage.allocated : site->usage.live;
    return view.weight == WEIGHT_BYTES ? totals.bytes : totals.blocks;
}

static inline int64_t view_get_change(struct view view, const struct site *site) {
    return view.weight == WEIGHT_BYTES ? site->usage.change_bytes : site->usage.change_blocks;
}
