#include "report/finding_parts.h"

#include <math.h>

#include "base/idmap.h"

#include "model/order.h"

member_list finding_list_processes(const struct finding *finding) {
    member_list list = {0};
    struct idmap seen = {0};
    for (struct member *member = finding->members; member < finding->members + finding->member_count;
         member++)
        if (!idmap_get(&seen, (uintptr_t)member->process)) {
            idmap_put(&seen, (uintptr_t)member->process, member);
            array_push(&list, *member);
        }
    idmap_clear(&seen);
    return list;
}

static int compare_thread_ids(const void *left, const void *right) {
    const struct thread_part *a = left;
    const struct thread_part *b = right;
    if (a->process != b->process)
        return a->process < b->process ? -1 : 1;
    return (a->thread.tid > b->thread.tid) - (a->thread.tid < b->thread.tid);
}

static int compare_thread_sizes(const void *left, const void *right) {
    return compare_threads_by_size(&((const struct thread_part *)left)->thread,
                                   &((const struct thread_part *)right)->thread);
}

static void add_shares(thread_part_list *list, struct member member) {
    const struct site *site = member.site;
    for (const struct share *share = site->usage.shares; share < site->usage.shares + site->usage.share_count;
         share++) {
        struct allocation_totals held = kind_has_live(site->kind) ? share->live : share->allocated;
        double part = site->analysis.growth > 0
                          ? share->growth / site->analysis.growth
                          : (double)held.bytes / (double)MAX_OF(site->usage.live.bytes, 1);
        if (held.blocks)
            array_push(list, (struct thread_part){member.process,
                                                  {.tid = share->tid, .live = held},
                                                  site->finding.growth * part});
    }
}

static void set_thread_names(thread_part_list *list) {
    for (size_t i = 0; i < list->count; i++) {
        const struct process *process = list->items[i].process;
        for (size_t t = 0; (i == 0 || process != list->items[i - 1].process) && t < process->thread_count;
             t++) {
            struct thread_part *part =
                bsearch(&(struct thread_part){.process = process, .thread = process->threads[t]}, list->items,
                        list->count, sizeof(*part), compare_thread_ids);
            if (part) {
                part->thread.name = process->threads[t].name;
                part->thread.ended = process->threads[t].ended;
            }
        }
    }
}

thread_part_list finding_list_threads(const struct finding *finding) {
    thread_part_list list = {0};
    for (size_t i = 0; i < finding->member_count; i++)
        add_shares(&list, finding->members[i]);
    if (!list.count)
        return list;
    qsort(list.items, list.count, sizeof(*list.items), compare_thread_ids);
    struct thread_part *last = list.items;
    for (const struct thread_part *part = last + 1; part < list.items + list.count; part++) {
        if (compare_thread_ids(last, part) != 0) {
            *++last = *part;
            continue;
        }
        allocation_totals_add(&last->thread.live, part->thread.live);
        last->growth =
            isnan(last->growth) ? part->growth : last->growth + (isnan(part->growth) ? 0 : part->growth);
    }
    list.count = (size_t)(last - list.items) + 1;
    set_thread_names(&list);
    qsort(list.items, list.count, sizeof(*list.items), compare_thread_sizes);
    return list;
}

folded_stack finding_fold_frames(const struct finding *finding, size_t max_frames) {
    size_t culprit = finding_get_largest_site(finding)->finding.culprit;
    folded_stack stack = {0};
    size_t position = 0;
    for (size_t i = 0; i < finding->frame_count; i++) {
        position = finding->frames[i] == culprit ? i : position;
        array_push(&stack, (struct folded_frame){finding->frames[i], 0});
    }
    if (!stack.count)
        return stack;

    /* Drops excess frames first beyond the culprit's two callers, then between culprit and allocator. */
    stack.count = MIN_OF(stack.count, MAX_OF(max_frames, position + 3));
    /* If those callers are all in a library, the program's calling frame replaces the last one. */
    struct folded_frame *last = &stack.items[stack.count - 1];
    if (last->index > culprit)
        last->index = MAX_OF(last->index, finding->program_frame);
    size_t excess = MIN_OF(stack.count - MIN_OF(stack.count, max_frames), position - MIN_OF(position, 1U));
    stack.count -= excess;
    for (size_t i = 1; i < stack.count; i++) {
        stack.items[i].index = stack.items[i + excess].index;
        stack.items[i].folded = stack.items[i].index - stack.items[i - 1].index - 1;
    }
    return stack;
}
