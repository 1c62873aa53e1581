#include "store/upgrade.h"

#include "runtime/registry.h"
#include "store/schema.h"

/* In version 1, only --fast used inline hooks. Sites have no finding, so findings_add() groups them. */
static void upgrade_from_1(struct snapshot *snapshot) {
    for (size_t i = 0; i < snapshot->process_count; i++)
        snapshot->processes[i].backend =
            snapshot->processes[i].mode == MODE_FAST ? BACKEND_HOOK : BACKEND_PROBES;
}

/* Version 2 has only the current sample interval. */
static void upgrade_from_2(struct snapshot *snapshot) {
    for (size_t i = 0; i < snapshot->process_count; i++)
        snapshot->processes[i].max_sample_bytes = 0;
}

/* Version 1 does not mark a runtime's frames, and the files may no longer exist. */
void upgrade_frame(struct frame *frame, int64_t version) {
    const struct runtime_type *type = version == 1 ? runtime_find_by_path(frame->module) : nullptr;
    frame->interpreter |= type && type->traits.language;
}

void upgrade_snapshot(struct snapshot *snapshot, int64_t version) {
    static void (*const steps[])(struct snapshot *) = {[1] = upgrade_from_1, [2] = upgrade_from_2};
    static_assert(COUNT_OF(steps) == RECORDING_VERSION, "each older version needs a step to the next");
    for (; version < RECORDING_VERSION; version++)
        steps[version](snapshot);
}
