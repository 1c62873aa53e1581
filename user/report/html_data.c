#include "report/html_data.h"

#include <math.h>
#include <string.h>

#include "base/hash.h"
#include "base/version.h"
#include "model/explanation.h"
#include "report/conclusion.h"
#include "report/evidence_text.h"
#include "report/json_writer.h"
#include "report/label.h"
#include "report/parts.h"
#include "report/warning_text.h"

constexpr int SURVIVOR_POINTS = 24;
constexpr int MAX_CARDS = 6;

struct writer {
    struct json_writer json;
    struct arena *arena;
    struct idmap owners;        /* series owner key -> its index in the page, plus 1 */
    struct idmap frame_indices; /* frame hash -> its index, plus 1 */
    ARRAY(const struct frame *) frames;
};

/* write_real() omits a non-finite number, and write_flag() a false flag. */
static void write_real(struct writer *out, const char *key, double number) {
    if (!isfinite(number))
        return;
    char text[32];
    (void)snprintf(text, sizeof(text), "%.12g", round(number * 1000) / 1000);
    json_write_literal(&out->json, key, text);
}

static void write_flag(struct writer *out, const char *key, bool flag) {
    if (flag)
        json_write_literal(&out->json, key, "true");
}

static void write_pair(struct writer *out, const char *key, int64_t bytes, int64_t blocks) {
    json_open_scope(&out->json, key, "{");
    json_write_signed(&out->json, "bytes", bytes);
    json_write_signed(&out->json, "blocks", blocks);
    json_close_scope(&out->json, "}");
}

static void write_warnings(struct writer *out, const struct warnings *warnings) {
    json_open_scope(&out->json, "warnings", "[");
    for (size_t i = 0; i < warnings->count; i++) {
        auto_free char *message = warning_format(&warnings->items[i]);
        json_write_string(&out->json, nullptr, message);
    }
    json_close_scope(&out->json, "]");
}

/* Series owners are numbered in output order: the trace, the processes, the sites. */
static void add_owner(struct writer *out, const struct process *process, const struct site *site,
                      size_t index) {
    idmap_put(&out->owners, html_history_hash_owner(process, site), (void *)(index + 1));
}

static void write_process(struct writer *out, const struct process *process) {
    struct label_buffer buffer;
    json_open_scope(&out->json, nullptr, "{");
    json_write_string(&out->json, "name", label_format_process(process, &buffer));
    json_write_signed(&out->json, "instance", process->instance);
    json_write_string(&out->json, "state", process_state_names[process->state]);
    json_write_string(&out->json, "mode", trace_mode_names[process->mode]);
    json_write_signed(&out->json, "sampleBytes", (int64_t)process->sample_bytes);
    json_write_signed(&out->json, "unlistedSites", (int64_t)process->unlisted_sites);
    write_real(out, "growth", process->growth);
    write_real(out, "timeToLimit", process->time_to_limit_s);
    write_warnings(out, &process->warnings);
    json_open_scope(&out->json, "threads", "[");
    for (size_t i = 0; i < process->thread_count; i++) {
        json_open_scope(&out->json, nullptr, "{");
        json_write_signed(&out->json, "tid", process->threads[i].tid);
        json_write_string(&out->json, "name", process->threads[i].name);
        write_flag(out, "ended", process->threads[i].ended);
        json_close_scope(&out->json, "}");
    }
    json_close_scope(&out->json, "]");
    json_close_scope(&out->json, "}");
}

static size_t intern_frame(struct writer *out, const struct frame *frame) {
    uint64_t key =
        frame->function ? 2ULL * frame->line + frame->inlined : hash_word(frame->offset) + frame->line;
    key = hash_text(frame->function, hash_text(frame->file, hash_text(frame->module, key)));
    size_t number = (size_t)idmap_get(&out->frame_indices, key);
    if (!number) {
        array_push(&out->frames, frame);
        number = out->frames.count;
        idmap_put(&out->frame_indices, key, (void *)number);
    }
    return number - 1;
}

/* Writes sparkline data for a single report, which has no timeline. */
static void write_survivors(struct writer *out, const struct snapshot *snapshot,
                            const struct process *process, const struct site *site) {
    struct history_point points[SURVIVOR_POINTS];
    if (!site_sample_survivors(snapshot, process, site, points, COUNT_OF(points)))
        return;
    json_open_scope(&out->json, "survivors", "[");
    for (size_t i = 0; i < COUNT_OF(points); i++)
        json_write_signed(&out->json, nullptr, (int64_t)points[i].bytes);
    json_close_scope(&out->json, "]");
}

static void write_stack(struct writer *out, const struct site *site) {
    size_t culprit = site->finding.id ? site->finding.culprit : site->finding.caller;
    bool interpreted = false;
    for (size_t i = 0; i < site->stack.depth; i++)
        interpreted |= site->stack.frames[i]->language != LANGUAGE_NATIVE;
    size_t folded = 0;
    size_t caller = 0;
    json_open_scope(&out->json, "stack", "[");
    for (size_t i = 0; i < site->stack.depth; i++) {
        caller = i == culprit ? i - folded : caller;
        if (interpreted && site->stack.frames[i]->interpreter && i && i != culprit)
            folded++;
        else
            json_write_signed(&out->json, nullptr, (int64_t)intern_frame(out, site->stack.frames[i]));
    }
    json_close_scope(&out->json, "]");
    json_write_signed(&out->json, "caller", (int64_t)caller);
    if (folded)
        json_write_signed(&out->json, "folded", (int64_t)folded);
}

static void write_thread_growth(struct writer *out, const struct site *site) {
    json_open_scope(&out->json, "threadGrowth", "{");
    for (size_t i = 0; i < site->usage.share_count; i++) {
        char tid[16];
        (void)snprintf(tid, sizeof(tid), "%d", site->usage.shares[i].tid);
        write_real(out, tid, html_scale_to_resident(site, site->usage.shares[i].growth));
    }
    json_close_scope(&out->json, "}");
}

static void write_site_fields(struct writer *out, const struct site *site, size_t process, bool difference) {
    /* A site that leaks only as part of its finding uses the finding's verdict and colour. */
    bool with_finding = site->finding.verdict >= VERDICT_GROWING && site->analysis.verdict < VERDICT_GROWING;
    json_write_id(&out->json, "id", site->id);
    json_write_id(&out->json, "finding", site->finding.id);
    json_write_signed(&out->json, "process", (int64_t)process);
    json_write_string(&out->json, "kind", site_kind_names[site->kind]);
    json_write_string(&out->json, "objectClass", label_get_class(site));
    json_write_string(&out->json, "verdict",
                      verdict_names[with_finding ? site->finding.verdict : site->analysis.verdict]);
    json_write_string(&out->json, "evidence",
                      evidence_format(out->arena, with_finding && site->finding.evidence
                                                      ? site->finding.evidence
                                                      : site->analysis.evidence));
    json_write_string(&out->json, "suppressedBy", site->analysis.suppressed_by);
    write_real(out, "growth", html_scale_to_resident(site, site->analysis.growth));
    if (site->usage.share_count > 1)
        write_thread_growth(out, site);
    if (site->usage.resident_known)
        json_write_signed(&out->json, "mapped", (int64_t)site->usage.live.bytes);
    write_real(out, "oldest", site->usage.oldest_s);
    if (site->usage.scanned)
        write_pair(out, "unreachable", (int64_t)site->usage.unreachable.bytes,
                   (int64_t)site->usage.unreachable.blocks);
    if (difference)
        write_pair(out, "change", site->usage.change_bytes, site->usage.change_blocks);
    write_flag(out, "truncated", !site->stack.complete);
    write_stack(out, site);
}

static void write_card(struct writer *out, const struct snapshot *snapshot, const struct finding *finding) {
    struct label_buffer buffer;
    json_open_scope(&out->json, nullptr, "{");
    json_write_id(&out->json, "id", finding->id);
    json_write_string(&out->json, "verdict", verdict_names[finding->verdict]);
    json_write_string(&out->json, "evidence", evidence_format(out->arena, finding->evidence));
    json_write_string(&out->json, "size", conclusion_format_size(out->arena, snapshot, finding));
    json_write_string(&out->json, "rate", conclusion_format_rate(out->arena, snapshot, finding));
    if (finding->culprit && !finding->collected_heap) {
        json_write_string(&out->json, "culprit", label_format_short(finding->culprit, &buffer));
        json_write_string(&out->json, "location", label_format_location(finding->culprit, &buffer));
    } else {
        json_write_string(&out->json, "culprit", conclusion_format_culprit(out->arena, finding));
    }
    if (finding->keeper)
        json_write_string(&out->json, "keeper", conclusion_format_keeper(out->arena, finding));
    json_open_scope(&out->json, "heldBy", "[");
    for (size_t i = 0; i < finding->held_by.count; i++)
        json_write_string(&out->json, nullptr, link_describe(out->arena, &finding->held_by.links[i]));
    json_close_scope(&out->json, "]");
    json_close_scope(&out->json, "}");
}

static void write_findings(struct writer *out, const struct snapshot *snapshot) {
    struct conclusion conclusion = conclusion_build(out->arena, snapshot);
    json_write_string(&out->json, "conclusion", conclusion.sentence);
    json_write_string(&out->json, "nextStep", conclusion.next_step);
    json_write_string(&out->json, "filter", snapshot->filter);
    size_t leaks = findings_count_leaking(snapshot);
    json_write_signed(&out->json, "leaks", (int64_t)(leaks + snapshot->unlisted_leaks));
    json_open_scope(&out->json, "findings", "[");
    for (size_t i = 0; i < MIN_OF(leaks, MAX_CARDS); i++)
        write_card(out, snapshot, &snapshot->findings[i]);
    json_close_scope(&out->json, "]");
}

static void write_owners(struct writer *out, const struct snapshot *snapshot, bool only_report) {
    size_t owners = 0;
    add_owner(out, nullptr, nullptr, owners++);
    json_open_scope(&out->json, "processes", "[");
    for (size_t p = 0; p < snapshot->process_count; p++) {
        add_owner(out, &snapshot->processes[p], nullptr, owners++);
        write_process(out, &snapshot->processes[p]);
    }
    json_close_scope(&out->json, "]");
    json_open_scope(&out->json, "sites", "[");
    for (size_t p = 0; p < snapshot->process_count; p++) {
        const struct process *process = &snapshot->processes[p];
        for (size_t i = 0; i < process->site_count; i++) {
            add_owner(out, process, &process->sites[i], owners++);
            json_open_scope(&out->json, nullptr, "{");
            write_site_fields(out, &process->sites[i], p, snapshot->difference);
            if (only_report)
                write_survivors(out, snapshot, process, &process->sites[i]);
            json_close_scope(&out->json, "}");
        }
    }
    json_close_scope(&out->json, "]");
}

static void write_frames(struct writer *out) {
    json_open_scope(&out->json, "frames", "[");
    for (size_t i = 0; i < out->frames.count; i++) {
        const struct frame *frame = out->frames.items[i];
        struct label_buffer buffer;
        json_open_scope(&out->json, nullptr, "{");
        struct label_buffer short_buffer;
        const char *whole = label_format_unique(frame, &buffer);
        const char *name =
            frame->function && whole == frame->function ? label_format_short(frame, &short_buffer) : whole;
        json_write_string(&out->json, "name", name);
        if (strcmp(name, whole) != 0)
            json_write_string(&out->json, "signature", whole);
        json_write_string(&out->json, "file", frame->file);
        if (frame->line)
            json_write_signed(&out->json, "line", frame->line);
        json_write_string(&out->json, "module", frame->module ? text_basename(frame->module) : nullptr);
        write_flag(out, "inlined", frame->inlined);
        json_close_scope(&out->json, "}");
    }
    json_close_scope(&out->json, "]");
}

/* Writes each point as its mark and the deltas of its values, which are shorter than absolute values. */
static void write_series(struct writer *out, const struct html_series *series, size_t owner) {
    json_open_scope(&out->json, nullptr, "{");
    json_write_signed(&out->json, "owner", (int64_t)owner);
    json_write_signed(&out->json, "tid", series->tid);
    json_open_scope(&out->json, "steps", "[");
    struct html_point before = {0};
    for (size_t i = 0; i < series->points.count; i++) {
        const struct html_point *point = &series->points.items[i];
        json_write_signed(&out->json, nullptr, point->mark);
        for (size_t v = 0; v < HISTORY_VALUES; v++)
            json_write_signed(&out->json, nullptr, (int64_t)(point->values[v] - before.values[v]));
        before = *point;
    }
    json_close_scope(&out->json, "]");
    json_close_scope(&out->json, "}");
}

static void write_history(struct writer *out, const struct html_history *history) {
    json_write_signed(&out->json, "reports", (int64_t)history->reports);
    json_open_scope(&out->json, "marks", "[");
    for (size_t i = 0; i < history->marks.count; i++) {
        const struct html_mark *mark = &history->marks.items[i];
        json_open_scope(&out->json, nullptr, "{");
        write_real(out, "elapsed", isfinite(mark->elapsed_s) ? mark->elapsed_s : 0);
        json_write_signed(&out->json, "time", mark->time_ms);
        json_close_scope(&out->json, "}");
    }
    json_close_scope(&out->json, "]");

    json_open_scope(&out->json, "series", "[");
    const struct html_series *series;
    idmap_foreach (&history->series, series) {
        size_t number = (size_t)idmap_get(&out->owners, series->owner);
        if (number)
            write_series(out, series, number - 1);
    }
    json_close_scope(&out->json, "]");
}

void html_data_write(FILE *file, const struct snapshot *snapshot, struct view view,
                     const struct html_history *history) {
    scoped(arena_free) struct arena *arena = arena_new();
    struct writer out = {.json = {.file = file, .in_html = true}, .arena = arena};
    json_open_scope(&out.json, nullptr, "{");
    json_write_string(&out.json, "version", UNFREED_VERSION);
    json_write_string(&out.json, "scope", view_scope_names[view.scope]);
    json_write_string(&out.json, "weight", view_weight_names[view.weight]);
    write_flag(&out, "difference", snapshot->difference);
    write_flag(&out, "timed", snapshot->generation_s > 0);
    json_write_signed(&out.json, "droppedEvents", (int64_t)snapshot->dropped.events);
    json_write_signed(&out.json, "droppedStacks", (int64_t)snapshot->dropped.stacks);
    json_write_signed(&out.json, "omittedProcesses", (int64_t)snapshot->omitted.processes);
    write_warnings(&out, &snapshot->warnings);
    write_findings(&out, snapshot);
    write_owners(&out, snapshot, history->marks.count == 1);
    write_frames(&out);
    write_history(&out, history);
    json_close_scope(&out.json, "}");

    idmap_clear(&out.owners);
    idmap_clear(&out.frame_indices);
    free(out.frames.items);
}
