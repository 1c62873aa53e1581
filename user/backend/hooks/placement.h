/* Chooses the addresses of a hook in one process and checks their safety, without modifying it. */
#pragma once

#include "backend/hooks/hook.h"
#include "backend/hooks/paused_process.h"

struct trampoline_slot {
    struct trampoline trampoline;
    uint64_t gadget;
    bool mapped; /* already mapped in the process */
};

struct hook_placement {
    struct hook_layout layout;
    bool has_image; /* an earlier trace or the parent mapped an identical image */
    bool has_state; /* and that image's state has not been unmapped */
    ARRAY(struct trampoline_slot) trampolines;
    ARRAY(struct patch)
    breakpoints; /* this tracer's probes to remove: the address and the original bytes */
};

[[nodiscard]] int placement_new(const struct paused_process *process, const struct hook_file *files,
                                size_t file_count, unsigned scale, struct hook_placement **placement,
                                struct error *error);
void placement_free(struct hook_placement *placement);
DEFINE_SCOPED(struct hook_placement *, placement_free)

bool placement_has_patch(const struct hook_placement *placement, const struct patch *patch);
struct address_range trampoline_get_range(const struct trampoline *trampoline);
