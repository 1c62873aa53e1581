/* Detects kernel features by probing, never by version number. */
#pragma once

#include "base/error.h"

struct features {
    bool multi_links;      /* multi-uprobe links that cover every thread of a process */
    int uprobe_event_type; /* perf_event_attr.type of a uprobe, or a negative errno */
    bool has_find_vma;     /* BPF can look up a mapping by its address */
};

/* The attach type of multi-uprobe links, which libbpf 1.1 does not define. */
constexpr int ATTACH_UPROBE_MULTI = 48;

/* Fails, with a suggested fix, if tracing is impossible: no privilege, no BTF or no uprobes. */
[[nodiscard]] int features_probe(struct features *features, struct error *error);

/*
 * Whether UNFREED_KERNEL_LACKS lists `name`: multi, uprobes, btf, exit_fix,
 * thread_state, or a helper such as find_vma.
 */
bool features_is_disabled(const char *name);
