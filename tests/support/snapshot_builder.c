#include "support/snapshot_builder.h"

#include <string.h>

#include "base/hash.h"
#include "support/environment.h"

constexpr int CAPACITY = 8;

struct snapshot *builder_new_snapshot(double elapsed_s) {
    struct snapshot *snapshot = snapshot_new(nullptr);
    snapshot->time_ms = 1767323045000 + (int64_t)(elapsed_s * 1000);
    snapshot->elapsed_s = elapsed_s;
    snapshot->generation_s = 1;
    snapshot->processes = arena_array(snapshot->arena, struct process, CAPACITY);
    return snapshot;
}

struct process *builder_add_process(struct snapshot *snapshot, int32_t pid, const char *comm,
                                    size_t site_count) {
    struct process *process = &snapshot->processes[snapshot->process_count++];
    *process = process_make_empty();
    process->instance = (uint32_t)snapshot->process_count;
    process->pid = pid;
    process->comm = comm;
    process->rss_bytes = MIB;
    process->sites = arena_array(snapshot->arena, struct site, site_count);
    process->threads = arena_array(snapshot->arena, struct thread, CAPACITY);
    return process;
}

void builder_add_thread(struct process *process, int32_t tid, const char *name) {
    process->threads[process->thread_count++] = (struct thread){.tid = tid, .name = name};
}

static const struct frame *parse_frame(struct arena *arena, char *word, const struct frame *caller) {
    struct frame *frame = arena_array(arena, struct frame, 1);
    if (strcmp(word, "malloc") == 0) {
        *frame = (struct frame){
            .function = "malloc", .module = "/usr/lib/libc.so.6", .offset = 0x900, .exact = true};
        return frame;
    }
    char *line = strchr(word, '#');
    if (line)
        *line++ = '\0';
    bool inlined = word[0] == '*' && caller;
    *frame = (struct frame){.function = arena_strdup(arena, word + inlined),
                            .file = arena_printf(arena, "%s.c", word + inlined),
                            .line = line ? (uint32_t)strtoul(line, nullptr, 10) : 7,
                            .module = "/usr/bin/server",
                            .build_id = "9c1f00d5",
                            .offset = inlined ? caller->offset : 0x1000 + hash_text(word, 0) % 0x100000,
                            .inlined = inlined};
    return frame;
}

void builder_set_stack(struct arena *arena, struct site *site, const char *stack) {
    site->id = hash_text(stack, 0);
    site->stack.complete = true;
    site->stack.depth = 1;
    for (const char *at = stack; *at; at++)
        site->stack.depth += *at == '|';
    site->stack.frames = arena_array(arena, const struct frame *, site->stack.depth);

    auto_free char *words = mem_strdup(stack);
    char *rest = words;
    const struct frame *caller = nullptr;
    for (size_t i = site->stack.depth; rest && i-- > 0;)
        caller = site->stack.frames[i] = parse_frame(arena, strsep(&rest, "|"), caller);
}

struct site *builder_add_site(struct snapshot *snapshot, const char *stack) {
    struct process *process = &snapshot->processes[snapshot->process_count - 1];
    struct site *site = &process->sites[process->site_count++];
    *site = site_make_empty();
    site->usage.shares = arena_array(snapshot->arena, struct share, CAPACITY);
    builder_set_stack(snapshot->arena, site, stack);
    return site;
}

struct site *builder_add_blocks(struct snapshot *snapshot, struct site *site, int32_t tid, uint64_t bytes,
                                uint64_t blocks) {
    struct process *process = &snapshot->processes[snapshot->process_count - 1];
    struct share share = {tid, {bytes, blocks}, {2 * bytes, 2 * blocks}, {bytes, blocks}, 0};
    site->usage.shares[site->usage.share_count++] = share;
    allocation_totals_add(&site->usage.live, share.live);
    allocation_totals_add(&site->usage.old, share.old);
    allocation_totals_add(&site->usage.allocated, share.allocated);
    allocation_totals_add(&process->live, share.live);
    for (size_t i = 0; i < process->thread_count; i++)
        if (process->threads[i].tid == tid)
            allocation_totals_add(&process->threads[i].live, share.live);
    return site;
}

struct snapshot *builder_new_server(unsigned report_number) {
    struct snapshot *snapshot = builder_new_snapshot(5.0 * report_number);
    struct process *process = builder_add_process(snapshot, 100, "server", 8);
    builder_add_thread(process, 101, "worker-a");
    builder_add_thread(process, 102, "worker-b");

    struct site *leak = builder_add_site(snapshot, "main|serve|*remember|malloc");
    builder_add_blocks(snapshot, leak, 101, 30 * KIB * report_number, 30ULL * report_number);
    builder_add_blocks(snapshot, leak, 102, 10 * KIB * report_number, 10ULL * report_number);
    leak->analysis.verdict = VERDICT_GROWING;
    leak->analysis.evidence = EVIDENCE(snapshot->arena, EVIDENCE_RECORDED, "keeps blocks of every age");
    process->growth = leak->analysis.growth = 8 * KIB;
    leak->usage.shares[0].growth = 6 * KIB;
    leak->usage.shares[1].growth = 2 * KIB;

    builder_add_blocks(snapshot, builder_add_site(snapshot, "main|serve|cache_fill|malloc"), 102, 100 * KIB,
                       2)
        ->analysis.verdict = VERDICT_BOUNDED;

    struct site *transient = builder_add_site(snapshot, "main|warm_up|malloc");
    builder_add_blocks(snapshot, transient, 101, report_number < 4 ? 60 * KIB : 0,
                       report_number < 4 ? 600 : 0);
    transient->usage.allocated = transient->usage.shares[0].allocated =
        (struct allocation_totals){120 * KIB, 1200};
    return snapshot;
}

const char *builder_write_file(const struct format *output_format, struct view view,
                               struct snapshot **snapshots, size_t count) {
    static unsigned file_count;
    const char *path =
        get_temp_path(format_string("sketch-%u%s", file_count++, output_format->extensions[0]));
    void *state = output_format->state_new ? output_format->state_new() : nullptr;
    FILE *file = fopen(path, "w");
    if (!file)
        fail_test("cannot create %s", path);
    for (size_t i = 0; i < count; i++) {
        if (output_format->observe_report)
            output_format->observe_report(state, snapshots[i]);
        if ((!output_format->is_single_report || i + 1 == count) &&
            output_format->write(file, snapshots[i], view, state) < 0)
            fail_test("cannot write %s", output_format->name);
        snapshot_unref(snapshots[i]);
    }
    if (fclose(file) != 0)
        fail_test("cannot write %s", path);
    if (state)
        output_format->state_free(state);
    return path;
}
