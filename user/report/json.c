/* One JSON object for each report, on one line. */
#include <math.h>
#include <string.h>

#include "base/idmap.h"
#include "model/sampling_error.h"
#include "report/classes.h"
#include "report/conclusion.h"
#include "report/evidence_text.h"
#include "report/finding_parts.h"
#include "report/format.h"
#include "report/json_writer.h"
#include "report/label.h"

constexpr int JSON_SCHEMA = 1;

struct writer {
    struct json_writer json;
    const struct snapshot *snapshot;
    struct arena *arena;
    struct view view;
    bool timed; /* true for a trace, false for a heap dump */
};

static void write_flag(struct writer *out, const char *key, bool flag) {
    json_write_literal(&out->json, key, flag ? "true" : "false");
}

static void write_count_if(struct writer *out, const char *key, uint64_t count, bool measured) {
    if (measured)
        json_write_unsigned(&out->json, key, count);
    else
        json_write_literal(&out->json, key, "null");
}

/* Always writes a decimal point, so that every parser infers the same type for the field. */
static void write_decimals(struct writer *out, const char *key, double value, int decimals) {
    char text[48] = "null";
    if (fabs(value) < 1e30) {
        int length = snprintf(text, sizeof(text), "%.*f", decimals,
                              fabs(value) < 0.5 * pow(10, -decimals) ? 0 : value);
        while (text[length - 1] == '0' && text[length - 2] != '.')
            text[--length] = '\0';
    }
    json_write_literal(&out->json, key, text);
}

static void write_real(struct writer *out, const char *key, double value) {
    write_decimals(out, key, value, 3);
}

/* For durations that may be well under a millisecond and must not be rounded to 0. */
static void write_precise_time(struct writer *out, const char *key, double seconds) {
    write_decimals(out, key, seconds, 6);
}

static void write_live_totals(struct writer *out, struct allocation_totals live, bool measured) {
    write_count_if(out, "live_bytes", live.bytes, measured);
    write_count_if(out, "live_blocks", live.blocks, measured);
}

static void write_allocated_totals(struct writer *out, struct allocation_totals allocated) {
    write_count_if(out, "allocated_bytes", allocated.bytes, out->timed);
    write_count_if(out, "allocated_blocks", allocated.blocks, out->timed);
}

static void write_growth(struct writer *out, double growth) {
    write_real(out, "growth_bytes_per_s", out->timed ? growth : NAN);
    if (!out->timed)
        write_real(out, "growth_bytes_per_generation", growth);
}

static void write_frame(struct writer *out, const char *key, const struct frame *frame) {
    if (!frame) {
        json_write_literal(&out->json, key, "null");
        return;
    }
    json_open_scope(&out->json, key, "{");
    json_write_string(&out->json, "function", frame->function);
    json_write_string(&out->json, "file", frame->file);
    if (frame->line)
        json_write_unsigned(&out->json, "line", frame->line);
    if (frame->inlined)
        write_flag(out, "inlined", true);
    if (frame->jit)
        write_flag(out, "jit", true);
    if (frame->language)
        json_write_string(&out->json, "language", language_names[frame->language]);
    if (frame->interpreter)
        write_flag(out, "interpreter", true);
    json_write_string(&out->json, "module", frame->module);
    json_write_string(&out->json, "build_id", frame->build_id);
    /* A corrupt stack can contain any value, and many parsers reject integers above 63 bits. */
    if ((frame->module || frame->offset) && frame->offset <= INT64_MAX)
        json_write_unsigned(&out->json, "offset", frame->offset);
    json_close_scope(&out->json, "}");
}

static void write_stack(struct writer *out, const struct site *site) {
    write_flag(out, "stack_complete", site->stack.complete);
    json_open_scope(&out->json, "stack", "[");
    for (size_t i = 0; i < site->stack.depth; i++)
        write_frame(out, nullptr, site->stack.frames[i]);
    json_close_scope(&out->json, "]");
}

/* Includes what sampling could have missed, except for an older recording, which keeps its recorded value. */
static double get_standard_error(const struct process *process, struct sampling_error error) {
    return process->max_sample_bytes ? sampling_error_get_margin(error) / Z_SCORE_95 : error.observed_bytes;
}

static void write_site(struct writer *out, const struct process *process, const struct site *site) {
    bool has_live = kind_has_live(site->kind);
    json_open_scope(&out->json, nullptr, "{");
    json_write_id(&out->json, "id", site->id);
    json_write_string(&out->json, "kind", site_kind_names[site->kind]);
    write_live_totals(out, site->usage.live, has_live);
    write_allocated_totals(out, site->usage.allocated);
    if (kind_is_mapping(site->kind))
        write_count_if(out, "resident_bytes", site_get_retained_bytes(site), site->usage.resident_known);
    write_real(out, "oldest_s", site->usage.oldest_s);
    json_write_signed(&out->json, "change_bytes", site->usage.change_bytes);
    json_write_signed(&out->json, "change_blocks", site->usage.change_blocks);
    write_count_if(out, "live_samples", site->usage.live_samples, has_live);
    write_real(out, "live_error_bytes",
               has_live ? get_standard_error(process, site_get_sampling_error(process, site)) : NAN);
    json_write_string(&out->json, "verdict", verdict_names[site->analysis.verdict]);
    json_write_string(&out->json, "evidence", evidence_format(out->arena, site->analysis.evidence));
    write_growth(out, site->analysis.growth);
    write_count_if(out, "unreachable_bytes", site->usage.unreachable.bytes, site->usage.scanned);
    write_count_if(out, "unreachable_blocks", site->usage.unreachable.blocks, site->usage.scanned);
    json_write_string(&out->json, "suppressed_by", site->analysis.suppressed_by);
    json_write_path(&out->json, "held_by", site->usage.held_by);
    if (site->finding.id)
        json_write_id(&out->json, "finding", site->finding.id);

    json_open_scope(&out->json, "threads", "[");
    for (size_t i = 0; i < site->usage.share_count; i++) {
        json_open_scope(&out->json, nullptr, "{");
        json_write_signed(&out->json, "tid", site->usage.shares[i].tid);
        write_live_totals(out, site->usage.shares[i].live, has_live);
        write_allocated_totals(out, site->usage.shares[i].allocated);
        write_growth(out, site->usage.shares[i].growth);
        json_close_scope(&out->json, "}");
    }
    json_close_scope(&out->json, "]");

    write_stack(out, site);
    json_close_scope(&out->json, "}");
}

static void write_members(struct writer *out, const struct finding *finding) {
    member_list processes = finding_list_processes(finding);
    json_open_scope(&out->json, "instances", "[");
    for (size_t i = 0; i < processes.count; i++)
        json_write_unsigned(&out->json, nullptr, processes.items[i].process->instance);
    json_close_scope(&out->json, "]");
    free(processes.items);

    struct idmap seen = {0};
    json_open_scope(&out->json, "sites", "[");
    for (struct member *member = finding->members; member < finding->members + finding->member_count;
         member++)
        if (!idmap_get(&seen, member->site->id)) {
            idmap_put(&seen, member->site->id, member);
            json_write_id(&out->json, nullptr, member->site->id);
        }
    json_close_scope(&out->json, "]");
    idmap_clear(&seen);

    thread_part_list threads = finding_list_threads(finding);
    json_open_scope(&out->json, "threads", "[");
    for (const struct thread_part *part = threads.items; part < threads.items + threads.count; part++) {
        json_open_scope(&out->json, nullptr, "{");
        json_write_unsigned(&out->json, "instance", part->process->instance);
        json_write_signed(&out->json, "tid", part->thread.tid);
        json_write_string(&out->json, "name", part->thread.name);
        write_live_totals(out, part->thread.live, kind_has_live(finding->kind));
        write_growth(out, part->growth);
        json_close_scope(&out->json, "}");
    }
    json_close_scope(&out->json, "]");
    free(threads.items);
}

static void write_finding(struct writer *out, const struct finding *finding) {
    bool has_live = kind_has_live(finding->kind);
    json_open_scope(&out->json, nullptr, "{");
    json_write_id(&out->json, "id", finding->id);
    json_write_string(&out->json, "kind", site_kind_names[finding->kind]);
    json_write_string(&out->json, "verdict", verdict_names[finding->verdict]);
    json_write_string(&out->json, "evidence", evidence_format(out->arena, finding->evidence));
    json_write_string(&out->json, "suppressed_by", finding->suppressed_by);
    json_write_string(&out->json, "collected_heap", finding->collected_heap);
    write_frame(out, "culprit", finding->culprit);
    write_frame(out, "keeper", finding->keeper);
    write_live_totals(out, finding->live, has_live);
    write_real(out, "live_error_bytes",
               has_live ? get_standard_error(finding->members[0].process, finding_get_sampling_error(finding))
                        : NAN);
    write_allocated_totals(out, finding->allocated);
    if (kind_is_mapping(finding->kind))
        write_count_if(out, "resident_bytes", finding->resident_bytes,
                       finding_get_largest_site(finding)->usage.resident_known);
    write_growth(out, finding->growth);
    write_count_if(out, "unreachable_bytes", finding->unreachable.bytes, finding->scanned);
    write_count_if(out, "unreachable_blocks", finding->unreachable.blocks, finding->scanned);
    json_write_path(&out->json, "held_by", finding->held_by);
    write_members(out, finding);
    write_stack(out, finding_get_largest_site(finding));
    json_close_scope(&out->json, "}");
}

static void write_findings(struct writer *out) {
    const struct snapshot *snapshot = out->snapshot;
    struct conclusion conclusion = conclusion_build(out->arena, snapshot);
    json_write_string(&out->json, "summary", conclusion.sentence);
    json_write_string(&out->json, "next_step", conclusion.next_step);
    json_write_string(&out->json, "filter", snapshot->filter);
    json_write_unsigned(&out->json, "filtered_leaks", snapshot->filtered_leaks);
    json_write_unsigned(&out->json, "unlisted_findings", snapshot->unlisted_findings);
    json_open_scope(&out->json, "findings", "[");
    for (size_t i = 0; i < snapshot->finding_count; i++)
        write_finding(out, &snapshot->findings[i]);
    json_close_scope(&out->json, "]");
}

static void write_names(struct writer *out, const char *key, const char **names, size_t count) {
    json_open_scope(&out->json, key, "[");
    for (size_t i = 0; i < count; i++)
        json_write_string(&out->json, nullptr, names[i]);
    json_close_scope(&out->json, "]");
}

static void write_identity(struct writer *out, const struct process *process) {
    json_write_unsigned(&out->json, "instance", process->instance);
    write_count_if(out, "pid", (uint64_t)process->pid, process->pid > 0);
    write_count_if(out, "inner_pid", (uint64_t)process->inner_pid, process->inner_pid > 0);
    json_write_string(&out->json, "comm", process->comm);
    json_write_string(&out->json, "cgroup", process->cgroup);
    json_write_string(&out->json, "unit", process->unit);
    json_write_string(&out->json, "container", process->container);
    json_write_string(&out->json, "title", process->title);
    json_write_string(&out->json, "pod", process->pod);
    json_write_string(&out->json, "namespace", process->namespace);
    json_write_string(&out->json, "container_name", process->container_name);
    json_write_string(&out->json, "state", process_state_names[process->state]);
    write_names(out, "allocators", process->allocators, process->allocator_count);
    write_names(out, "runtimes", process->runtimes, process->runtime_count);
    json_write_string(&out->json, "backend", out->timed ? backend_kind_names[process->backend] : nullptr);
    json_write_string(&out->json, "mode", trace_mode_names[process->mode]);
    json_write_unsigned(&out->json, "sample_bytes", process->sample_bytes);
    write_precise_time(out, "untraced_s", process->untraced_s);
    json_write_warnings(&out->json, &process->warnings);
}

static void write_totals(struct writer *out, const struct process *process) {
    write_count_if(out, "rss_bytes", process->rss_bytes, out->timed);
    write_count_if(out, "anonymous_bytes", process->anonymous_bytes, out->timed);
    write_live_totals(out, process->live, true);
    write_real(out, "live_error_bytes", get_standard_error(process, process_get_sampling_error(process)));
    json_write_unsigned(&out->json, "detection_limit_bytes", process_get_detection_limit(process));
    if (out->snapshot->difference)
        json_write_signed(&out->json, "change_bytes", process->change_bytes);
    json_write_unsigned(&out->json, "mapped_bytes", process->mapped_bytes);
    json_write_unsigned(&out->json, "shared_mapped_bytes", process->shared_mapped_bytes);
    json_write_unsigned(&out->json, "suppressed_bytes", process->suppressed.bytes);
    json_write_unsigned(&out->json, "suppressed_blocks", process->suppressed.blocks);
    write_growth(out, process->growth);
    write_real(out, "rss_growth_bytes_per_s", out->timed ? process->rss_growth : NAN);
    write_count_if(out, "memory_room_bytes", process->available_bytes, process->available_bytes <= INT64_MAX);
    write_real(out, "time_to_limit_s", process->time_to_limit_s);
    write_real(out, "probes_per_s", process->probes_per_s);
    write_real(out, "overhead_percent", process->overhead_percent);
    write_precise_time(out, "scan_pause_s", process->scan_pause_s);
}

static void write_classes(struct writer *out, const struct process *process) {
    class_list classes = classes_sum_sites(out->snapshot, process, out->view);
    json_open_scope(&out->json, "classes", "[");
    for (size_t i = 0; i < classes.count; i++) {
        json_open_scope(&out->json, nullptr, "{");
        json_write_string(&out->json, "name", classes.items[i].name);
        write_live_totals(out, classes.items[i].live, true);
        json_write_signed(&out->json, "change_bytes", classes.items[i].change_bytes);
        write_real(out, "growth_bytes_per_generation", classes.items[i].growth);
        json_close_scope(&out->json, "}");
    }
    json_close_scope(&out->json, "]");
    free(classes.items);
}

static void write_process(struct writer *out, const struct process *process) {
    json_open_scope(&out->json, nullptr, "{");
    write_identity(out, process);
    write_totals(out, process);
    if (!out->timed)
        write_classes(out, process);
    json_open_scope(&out->json, "threads", "[");
    for (size_t i = 0; i < process->thread_count; i++) {
        const struct thread *thread = &process->threads[i];
        json_open_scope(&out->json, nullptr, "{");
        json_write_signed(&out->json, "tid", thread->tid);
        json_write_string(&out->json, "name", thread->name);
        write_flag(out, "ended", thread->ended);
        write_live_totals(out, thread->live, true);
        json_close_scope(&out->json, "}");
    }
    json_close_scope(&out->json, "]");
    json_write_unsigned(&out->json, "unlisted_sites", process->unlisted_sites);
    json_open_scope(&out->json, "sites", "[");
    for (size_t i = 0; i < process->site_count; i++)
        write_site(out, process, &process->sites[i]);
    json_close_scope(&out->json, "]}");
}

static int write_json(FILE *file, const struct snapshot *snapshot, struct view view, void *state) {
    (void)state;
    scoped(arena_free) struct arena *arena = arena_new();
    struct writer *out = &(struct writer){.json.file = file,
                                          .arena = arena,
                                          .snapshot = snapshot,
                                          .view = view,
                                          .timed = snapshot->generation_s > 0};
    struct label_buffer buffer;
    const char *when = label_format_time(snapshot, &buffer);

    json_open_scope(&out->json, nullptr, "{");
    json_write_unsigned(&out->json, "schema", JSON_SCHEMA);
    json_write_string(&out->json, "time", when);
    write_real(out, "elapsed_s", snapshot->elapsed_s);
    write_flag(out, "final", snapshot->final);
    write_flag(out, "difference", snapshot->difference);
    json_open_scope(&out->json, "dropped", "{");
    json_write_unsigned(&out->json, "events", snapshot->dropped.events);
    json_write_unsigned(&out->json, "stacks", snapshot->dropped.stacks);
    json_close_scope(&out->json, "}");
    json_write_warnings(&out->json, &snapshot->warnings);
    json_open_scope(&out->json, "omitted", "{");
    json_write_unsigned(&out->json, "processes", snapshot->omitted.processes);
    write_live_totals(out, snapshot->omitted.live, true);
    json_close_scope(&out->json, "}");
    write_findings(out);
    json_open_scope(&out->json, "processes", "[");
    for (size_t i = 0; i < snapshot->process_count; i++)
        write_process(out, &snapshot->processes[i]);
    json_close_scope(&out->json, "]}\n");
    return 0;
}

const struct format format_json = {
    .name = "json",
    .extensions = {".json", ".jsonl", ".ndjson"},
    .lists_freed = true,
    .write = write_json,
};
