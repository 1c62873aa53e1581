#include "support/example.h"

static struct site make_example_site(struct arena *arena, size_t index) {
    static const struct frame allocator = {.function = "malloc", .module = "/lib/libc.so.6", .exact = true};
    struct frame caller = {.function = index ? arena_printf(arena, "cache_%zu", index) : "remember",
                           .file = "/src/cache.c",
                           .line = 41,
                           .module = "/bin/server"};
    struct site site = site_make_empty();
    site.id = index + 1;
    site.usage.live = site.usage.allocated = (struct allocation_totals){(index + 1) * MIB, 10};
    site.analysis.verdict = index ? VERDICT_BOUNDED : VERDICT_GROWING;
    site.analysis.growth = index ? 0 : 2 * KIB;
    site.stack.frames = arena_array(arena, const struct frame *, 2);
    site.stack.frames[0] = &allocator;
    site.stack.frames[1] = arena_copy(arena, &caller, 1, sizeof(caller));
    site.stack.depth = 2;
    site.stack.complete = true;
    return site;
}

struct snapshot *example_snapshot_new(size_t process_count, size_t site_count) {
    struct snapshot *snapshot = snapshot_new(nullptr);
    snapshot->time_ms = 1700000000000;
    snapshot->elapsed_s = 600;
    snapshot->generation_s = 25;
    snapshot->processes = arena_array(snapshot->arena, struct process, process_count);
    snapshot->process_count = process_count;
    for (size_t i = 0; i < process_count; i++) {
        struct process *process = &snapshot->processes[i];
        *process = process_make_empty();
        process->instance = (uint32_t)i + 1;
        process->pid = (int32_t)i + 100;
        process->comm = "server";
        process->unit = "server.service";
        process->anonymous_bytes = 64 * MIB;
        process->sites = arena_array(snapshot->arena, struct site, site_count);
        process->site_count = site_count;
        for (size_t j = 0; j < site_count; j++) {
            process->sites[j] = make_example_site(snapshot->arena, j);
            allocation_totals_add(&process->live, process->sites[j].usage.live);
        }
    }
    return snapshot;
}
