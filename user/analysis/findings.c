#include "analysis/findings.h"

#include <math.h>

#include "analysis/group_private.h"
#include "base/text.h"
#include "runtime/registry.h"

constexpr int MAX_KEEPER_SITES = 64;    /* largest sites of a finding to search for its keeper */
constexpr int MAX_KEEPER_SEARCHES = 10; /* keeper searches over all sites of a process */

static void group_sites(struct snapshot *snapshot) {
    struct grouping grouping = {.snapshot = snapshot};
    ARRAY(struct site_item) items = {0};
    for (struct process *process = snapshot->processes;
         process < snapshot->processes + snapshot->process_count; process++)
        for (struct site *site = process->sites; site < process->sites + process->site_count; site++) {
            site->finding.caller = (uint32_t)stack_find_culprit(&grouping.frames, site);
            if (site->finding.id)
                continue;
            array_push(&items, (struct site_item){.process = process, .site = site});
            if (!site->analysis.history_count &&
                kind_has_live(site->kind)) /* not processed by growth_classify() */
                shares_divide_growth(site, nullptr);
        }
    if (items.count) {
        groups_build(&grouping, (struct item_span){items.items, items.count});
        groups_merge(&grouping);
        free_list_merge_groups(&grouping);
    }
    for (size_t i = 0; i < grouping.groups.count; i++) {
        const struct site_group *group = &grouping.groups.items[i];
        for (const struct site_item *item = group->items.at; item < group->items.at + group->items.count;
             item++)
            item->site->finding =
                (struct attribution){group->id ? group->id : 1, group->verdict,  item->site->finding.caller,
                                     (uint32_t)item->culprit,   group->evidence, item->site->finding.growth};
    }
    role_cache_clear(&grouping.frames);
    free(grouping.steps.items);
    free(grouping.groups.items);
    free(items.items);
}

void findings_add(struct snapshot *snapshot) {
    group_sites(snapshot);
    findings_rank(snapshot, 0);
}

/* The consecutive sorted members of one finding. */
struct candidate {
    struct member *members;
    size_t count;
    uint64_t bytes;
    int category; /* 0: leaking; 1: other; 2: suppressed or thread stacks */
    bool has_leak_verdict;
};

static int compare_u64(uint64_t a, uint64_t b) {
    return (a > b) - (a < b);
}

static int compare_findings(const struct site *a, const struct site *b) {
    return a->finding.id != b->finding.id
               ? compare_u64(a->finding.id, b->finding.id)
               : compare_u64(!a->analysis.suppressed_by, !b->analysis.suppressed_by);
}

static int compare_members(const void *left, const void *right) {
    const struct member *a = left;
    const struct member *b = right;
    int order = compare_findings(a->site, b->site);
    order = order ? order
                  : compare_u64(b->site->finding.verdict >= VERDICT_GROWING,
                                a->site->finding.verdict >= VERDICT_GROWING);
    order = order ? order : compare_u64(site_get_retained_bytes(b->site), site_get_retained_bytes(a->site));
    order = order ? order : compare_u64(a->site->id, b->site->id);
    return order ? order : compare_u64(a->process->instance, b->process->instance);
}

static int compare_candidates(const void *left, const void *right) {
    const struct candidate *a = left;
    const struct candidate *b = right;
    int order = a->category != b->category ? a->category - b->category : compare_u64(b->bytes, a->bytes);
    return order ? order : compare_findings(a->members[0].site, b->members[0].site);
}

static struct candidate make_candidate(struct member *first, const struct member *end) {
    const struct site *largest = first->site;
    struct candidate candidate = {
        first, 0, 0, largest->analysis.suppressed_by || stack_creates_thread(largest) ? 2 : 1, false};
    for (; first + candidate.count < end && compare_findings(first[candidate.count].site, largest) == 0;
         candidate.count++) {
        candidate.bytes += site_get_retained_bytes(first[candidate.count].site);
        candidate.has_leak_verdict |= first[candidate.count].site->finding.verdict == VERDICT_LEAK;
        candidate.category = site_is_leaking(first[candidate.count].site) ? 0 : candidate.category;
    }
    return candidate;
}

static const struct frame *get_culprit_frame(const struct site *site) {
    return site->finding.culprit < site->stack.depth ? site->stack.frames[site->finding.culprit] : nullptr;
}

/* Returns the frame nearest to the culprit that grows a container and is not a constructor, or nullptr. */
static const struct frame *find_keeper(const struct finding *finding) {
    const struct frame *keeper = nullptr;
    size_t nearest = SIZE_MAX;
    for (size_t i = 1; finding->culprit && i < MIN_OF(finding->member_count, (size_t)MAX_KEEPER_SITES); i++) {
        const struct site *site = finding->members[i].site;
        size_t frame_index = site->finding.caller;
        if (frame_index >= site->stack.depth || !stack_extends_container(site, frame_index) ||
            frame_is_constructor(site->stack.frames[frame_index]))
            continue;
        /* An interpreter's container is a single array. Sites with more blocks are per-object fields. */
        if (site->stack.frames[frame_index]->language && site->usage.live.blocks > 2)
            continue;
        /* Attributes a library's container to the program line that calls the library. */
        size_t caller = stack_find_program_frame(site, frame_index);
        frame_index = caller < site->stack.depth && caller <= site->finding.culprit ? caller : frame_index;
        size_t distance = site->finding.culprit - MIN_OF(frame_index, site->finding.culprit);
        if (distance < nearest ||
            (distance == nearest && site->stack.frames[frame_index]->line > keeper->line)) {
            nearest = distance;
            keeper = site->stack.frames[frame_index];
        }
    }
    return keeper && frame_get_info(nullptr, keeper).location !=
                         frame_get_info(nullptr, finding->culprit).location
               ? keeper
               : nullptr;
}

/*
 * A script's container is one large block that is reallocated as it grows, so it may not be a member of the
 * finding. It is still the keeper if its line also allocates members, as in table[key()] = copy(request).
 */
static const struct frame *find_keeper_in_process(const struct finding *finding) {
    uint64_t locations[MAX_KEEPER_SITES];
    size_t count = MIN_OF(finding->member_count, COUNT_OF(locations));
    for (size_t i = 0; i < count; i++) {
        const struct site *site = finding->members[i].site;
        locations[i] = site->stack.depth
                           ? frame_get_info(nullptr, site->stack.frames[site->finding.caller]).location
                           : 0;
    }
    const struct process *process = finding->members[0].process;
    uint64_t min_bytes = MAX_OF(finding->live.bytes / 200, 4 * KIB);
    for (const struct site *site = process->sites; site < process->sites + process->site_count; site++) {
        if (site->usage.live.blocks > 2 || site->usage.live.bytes <= min_bytes || !site->stack.depth)
            continue;
        size_t frame_index = site->finding.caller;
        uint64_t location = frame_get_info(nullptr, site->stack.frames[frame_index]).location;
        for (size_t i = 0; i < count; i++)
            if (locations[i] == location)
                return location == frame_get_info(nullptr, finding->culprit).location
                           ? nullptr
                           : site->stack.frames[frame_index];
    }
    return nullptr;
}

static void add_member(struct finding *finding, const struct site *site) {
    allocation_totals_add(&finding->live, site->usage.live);
    allocation_totals_add(&finding->allocated, site->usage.allocated);
    allocation_totals_add(&finding->unreachable, site->usage.unreachable);
    finding->live_error_bytes = hypot(finding->live_error_bytes, site->usage.live_error_bytes);
    finding->scanned |= site->usage.scanned;
    if (!isnan(site->finding.growth))
        finding->growth = (isnan(finding->growth) ? 0 : finding->growth) + site->finding.growth;
    if (!finding->held_by.count)
        finding->held_by = site->usage.held_by;
    /* Merged traces may disagree, and a filter may have removed the site that determined the verdict. */
    if (site->finding.verdict > finding->verdict && site->finding.verdict >= VERDICT_GROWING) {
        finding->verdict = site->finding.verdict;
        finding->evidence = nullptr;
    }
    if (!finding->evidence && site->finding.verdict == finding->verdict &&
        (finding->verdict != VERDICT_LEAK || site->analysis.verdict == VERDICT_LEAK))
        finding->evidence = site->finding.evidence && finding->verdict != VERDICT_LEAK
                                ? site->finding.evidence
                            : site->analysis.verdict == finding->verdict ? site->analysis.evidence
                                                                         : nullptr;
}

/* No probe reports the blocks that mi_heap_destroy frees, and a program may call it through dlsym. */
static bool is_from_mi_heap(const struct site *site) {
    const char *function = site->stack.depth ? site->stack.frames[0]->function : nullptr;
    return function && (text_starts_with(function, "mi_heap_") || text_starts_with(function, "mi_theap_"));
}

/* Returns the index of the nearest named callee of frame own, skipping interpreter frames; or 0. */
static size_t find_library_entry(const struct site *site, size_t own) {
    for (size_t i = own; i-- > 1;)
        if (site->stack.frames[i]->function &&
            (frame_get_info(nullptr, site->stack.frames[i]).role != ROLE_RUNTIME ||
             !site->stack.frames[own]->language))
            return i;
    return 0;
}

/* Selects the allocator, the library entry point that the program called, and the program's own frames. */
static void select_frames(struct arena *arena, struct finding *finding) {
    const struct site *site = finding_get_largest_site(finding);
    size_t culprit = site->finding.culprit;
    size_t first = MIN_OF(site->finding.caller, culprit);
    size_t entry = find_library_entry(site, first);
    /* If the culprit is not a ROLE_OWN frame, frames with its role are selected too. */
    enum frame_role culprit_role = frame_get_info(nullptr, finding->culprit).role;
    finding->frames = arena_array(arena, size_t, site->stack.depth);
    uint64_t callee = 0;
    for (size_t i = 0; i < site->stack.depth; i++) {
        const struct frame *frame = site->stack.frames[i];
        struct frame_info info = frame_get_info(nullptr, frame);
        bool repeats = frame->function && info.function == callee;
        bool unnamed = !frame->function && !frame->file && i != first;
        if (i == 0 || i == entry || i == culprit ||
            (i >= first && (info.role == ROLE_OWN || info.role == culprit_role) && !repeats && !unnamed))
            finding->frames[finding->frame_count++] = i;
        callee = info.function;
    }
    size_t program = stack_find_program_frame(site, culprit);
    finding->program_frame =
        program < site->stack.depth && site->stack.frames[program]->function ? program : 0;
}

/* Counts threads by their stack mappings, ignoring the small blocks allocated with them. */
static void count_threads(struct finding *finding) {
    for (size_t i = 0; i < finding->member_count; i++) {
        const struct site *site = finding->members[i].site;
        struct allocation_totals live = site->usage.live;
        if (stack_creates_thread(site) && live.blocks &&
            live.bytes >= finding->live.bytes / finding->member_count) {
            finding->thread_count += live.blocks;
            finding->thread_growth += site->finding.growth * (double)live.blocks / (double)live.bytes;
        }
    }
}

static struct finding build_finding(struct arena *arena, const struct candidate *candidate) {
    const struct site *largest = candidate->members[0].site;
    struct finding finding = {
        .id = largest->finding.id,
        .kind = largest->kind,
        .verdict = largest->finding.verdict,
        .suppressed_by = largest->analysis.suppressed_by,
        .culprit = get_culprit_frame(largest),
        .collected_heap = stack_get_gc_heap(largest),
        .resident_bytes = candidate->bytes,
        .growth = NAN,
        .members = arena_copy(arena, candidate->members, candidate->count, sizeof(struct member)),
        .member_count = candidate->count,
    };
    for (size_t i = 0; i < finding.member_count; i++)
        add_member(&finding, finding.members[i].site);
    if (finding.unreachable.blocks)
        finding.evidence = EVIDENCE(arena, EVIDENCE_UNREACHABLE, finding.live_error_bytes > 0 ? "about " : "",
                                    finding.unreachable.blocks, finding.unreachable.bytes);
    if (finding.unreachable.blocks && is_from_mi_heap(largest))
        finding.evidence = EVIDENCE_APPEND(arena, finding.evidence, EVIDENCE_MI_HEAP);
    if (finding.unreachable.blocks && site_is_unsampled(largest))
        finding.evidence = EVIDENCE_APPEND(arena, finding.evidence, EVIDENCE_UNSAMPLED);
    if (!finding.evidence)
        finding.evidence = finding.verdict >= VERDICT_GROWING ? EVIDENCE(arena, EVIDENCE_UNLISTED_SITES)
                                                              : largest->analysis.evidence;
    /* The evidence quotes one site's totals, which would contradict the finding's totals. */
    if (finding.evidence && finding.evidence == largest->analysis.evidence &&
        finding.verdict < VERDICT_GROWING && largest->usage.live.bytes < finding.live.bytes / 10 * 9)
        finding.evidence = EVIDENCE_APPEND(arena, finding.evidence, EVIDENCE_LARGEST_SITE);
    if (finding.collected_heap && finding.verdict == VERDICT_GROWING)
        finding.evidence = evidence_copy(
            arena, &(struct evidence){.code = EVIDENCE_COLLECTED_HEAP,
                                      .parameters =
                                          PARAMETERS(finding.collected_heap, finding.members[0].process->pid),
                                      .remedy = runtime_find_by_name(finding.collected_heap)->gc.remedy});
    else if (finding.verdict == VERDICT_GROWING)
        finding.evidence = free_list_extend_evidence(arena, &finding);
    finding.keeper = find_keeper(&finding);
    count_threads(&finding);
    if (finding.culprit)
        select_frames(arena, &finding);
    return finding;
}

void findings_rank(struct snapshot *snapshot, size_t max_count) {
    ARRAY(struct member) members = {0};
    for (const struct process *process = snapshot->processes;
         process < snapshot->processes + snapshot->process_count; process++)
        for (const struct site *site = process->sites; site < process->sites + process->site_count; site++)
            if (site->finding.id && (site->usage.live.blocks || site_get_retained_bytes(site) ||
                                     site->analysis.verdict >= VERDICT_GROWING))
                array_push(&members, (struct member){process, site});
    ARRAY(struct candidate) candidates = {0};
    size_t leak_count = 0;
    if (members.count) {
        qsort(members.items, members.count, sizeof(*members.items), compare_members);
        for (size_t index = 0; index < members.count; index += candidates.items[candidates.count - 1].count) {
            array_push(&candidates, make_candidate(&members.items[index], members.items + members.count));
            leak_count += candidates.items[candidates.count - 1].category == 0;
        }
        qsort(candidates.items, candidates.count, sizeof(*candidates.items), compare_candidates);
    }

    snapshot->finding_count =
        MIN_OF(candidates.count, max_count ? max_count : leak_count + FINDINGS_MAX_NON_LEAKING);
    snapshot->findings = arena_array(snapshot->arena, struct finding, snapshot->finding_count);
    snapshot->unlisted_findings = candidates.count - snapshot->finding_count;
    snapshot->unlisted_leaks = leak_count - MIN_OF(leak_count, snapshot->finding_count);
    snapshot->unlisted_growing = 0;
    for (size_t i = snapshot->finding_count; i < leak_count; i++)
        snapshot->unlisted_growing += !candidates.items[i].has_leak_verdict;
    snapshot->unlisted_bytes = 0;
    for (size_t i = 0; i < candidates.count; i++)
        if (i < snapshot->finding_count)
            snapshot->findings[i] = build_finding(snapshot->arena, &candidates.items[i]);
        else
            snapshot->unlisted_bytes += candidates.items[i].bytes;
    for (size_t i = 0; i < MIN_OF(MIN_OF(leak_count, snapshot->finding_count), (size_t)MAX_KEEPER_SEARCHES);
         i++) {
        struct finding *finding = &snapshot->findings[i];
        if (!finding->keeper && finding->culprit && finding->culprit->language)
            finding->keeper = find_keeper_in_process(finding);
    }
    free(candidates.items);
    free(members.items);
}
