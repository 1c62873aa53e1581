/* One row for each site in each report, safe to open in a spreadsheet. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/idmap.h"
#include "model/finding.h"
#include "report/format.h"
#include "report/label.h"

/* Scripts depend on the order, so new columns go last. */
static const char header[] =
    "time,elapsed_s,instance,pid,comm,mode,id,kind,verdict,live_bytes,live_blocks,allocated_bytes,"
    "allocated_blocks,change_bytes,change_blocks,oldest_s,growth_bytes_per_s,growth_bytes_per_generation,"
    "unreachable_bytes,unreachable_blocks,suppressed_by,warnings,function,file,line,module,stack_complete,"
    "stack,resident_bytes,finding,finding_verdict,finding_live_bytes,finding_growth_bytes_per_s,culprit_"
    "function,culprit_file,culprit_line,culprit_module\n";

/* Leaves space for one more name within Excel's limit of 32,767 characters per cell. */
constexpr int MAX_STACK_LENGTH = 24000;

struct csv {
    bool has_header;
};

static bool starts_formula(const char *text) {
    static const char *const signs[] = {"=", "+", "-", "@", "＝", "＋", "－", "＠"};
    text += strspn(text, " \"");
    for (size_t i = 0; i < COUNT_OF(signs); i++)
        if (text_starts_with(text, signs[i]))
            return true;
    return false;
}

/*
 * A leading apostrophe prevents evaluation as a formula. Where the list separator is the semicolon, a
 * spreadsheet also starts a cell after each semicolon, even inside quotes.
 */
static void write_escaped(FILE *file, const char *text) {
    for (const char *at = text; *at; at++) {
        if ((at == text || at[-1] == ';') && starts_formula(at))
            (void)putc_unlocked('\'', file);
        if (*at == '"')
            (void)putc_unlocked('"', file);
        (void)putc_unlocked(*at, file);
    }
}

/* Each function below writes a comma and one cell. An unknown value leaves the cell empty. */
static void write_text(FILE *file, const char *text) {
    (void)fputs(text ? ",\"" : ",", file);
    if (!text)
        return;
    write_escaped(file, text);
    (void)putc_unlocked('"', file);
}

static void write_real(FILE *file, double value) {
    if (isfinite(value))
        (void)fprintf(file, ",%.3f", value);
    else
        (void)putc_unlocked(',', file);
}

static void write_count(FILE *file, uint64_t count, bool known) {
    if (known)
        (void)fprintf(file, ",%" PRIu64, count);
    else
        (void)putc_unlocked(',', file);
}

static void write_totals(FILE *file, struct allocation_totals totals, bool known) {
    write_count(file, totals.bytes, known);
    write_count(file, totals.blocks, known);
}

static void write_warnings(FILE *file, const struct warnings *trace, const struct warnings *process) {
    (void)fputs(",\"", file);
    for (size_t i = 0; i < trace->count + process->count; i++) {
        (void)fputs(i ? " " : "", file);
        write_escaped(file, i < trace->count ? trace->items[i].code : process->items[i - trace->count].code);
    }
    (void)putc_unlocked('"', file);
}

static void write_frame(FILE *file, const struct site *site, size_t index) {
    const struct frame *frame =
        index < site->stack.depth ? site->stack.frames[index] : &(const struct frame){0};
    write_text(file, frame->function);
    write_text(file, frame->file);
    write_count(file, frame->line, frame->line != 0);
    write_text(file, frame->module);
}

static void write_stack(FILE *file, const struct site *site) {
    struct label_buffer buffer;
    write_frame(file, site, site->finding.caller);
    (void)fprintf(file, ",%s,\"", site->stack.complete ? "true" : "false");
    size_t i = 0;
    for (size_t length = 0; i < site->stack.depth && length < MAX_STACK_LENGTH; i++) {
        const char *name = label_format_frame(site->stack.frames[i], &buffer);
        (void)fputs(i ? " <- " : "", file);
        write_escaped(file, name);
        length += strlen(name) + strlen(" <- ");
    }
    (void)fputs(i < site->stack.depth ? " <- ...\"" : "\"", file);
}

struct row {
    const struct process *process;
    const struct site *site;
    const struct finding *finding; /* nullptr unless the snapshot lists the finding */
    size_t rank, position;
};

static void write_finding(FILE *file, const struct row *row, bool timed) {
    const struct site *site = row->site;
    const struct finding *finding = row->finding;
    if (site->finding.id)
        (void)fprintf(file, ",\"%016" PRIx64 "\",%s", site->finding.id,
                      verdict_names[finding ? finding->verdict : site->finding.verdict]);
    else
        (void)fputs(",,", file);
    write_count(file, finding ? finding->live.bytes : 0, finding && kind_has_live(finding->kind));
    write_real(file, finding && timed ? finding->growth : NAN);
    site = finding ? finding_get_largest_site(finding) : site;
    write_frame(file, site, site->finding.id ? site->finding.culprit : site->stack.depth);
}

static void write_row(FILE *file, const char *when, const struct snapshot *snapshot, const struct row *row) {
    const struct process *process = row->process;
    const struct site *site = row->site;
    bool timed = snapshot->generation_s > 0;
    (void)fputs(when, file);
    write_real(file, snapshot->elapsed_s);
    (void)fprintf(file, ",%" PRIu32, process->instance);
    write_count(file, (uint64_t)process->pid, process->pid > 0);
    write_text(file, process->comm);
    (void)fprintf(file, ",%s,\"%016" PRIx64 "\",%s,%s", trace_mode_names[process->mode], site->id,
                  site_kind_names[site->kind], verdict_names[site->analysis.verdict]);
    write_totals(file, site->usage.live, kind_has_live(site->kind));
    write_totals(file, site->usage.allocated, true);
    (void)fprintf(file, ",%" PRId64 ",%" PRId64, site->usage.change_bytes, site->usage.change_blocks);
    write_real(file, site->usage.oldest_s);
    write_real(file, timed ? site->analysis.growth : NAN);
    write_real(file, timed ? NAN : site->analysis.growth);
    write_totals(file, site->usage.unreachable, site->usage.scanned);
    write_text(file, site->analysis.suppressed_by);
    write_warnings(file, &snapshot->warnings, &process->warnings);
    write_stack(file, site);
    write_count(file, site_get_retained_bytes(site), site->usage.resident_known);
    write_finding(file, row, timed);
    (void)putc_unlocked('\n', file);
}

static int compare_rows(const void *left, const void *right) {
    const struct row *a = left;
    const struct row *b = right;
    if (a->rank != b->rank)
        return a->rank < b->rank ? -1 : 1;
    return (a->position > b->position) - (a->position < b->position);
}

static int csv_write(FILE *file, const struct snapshot *snapshot, struct view view, void *state) {
    struct csv *csv = state;
    if (!csv->has_header)
        (void)fputs(header, file);
    csv->has_header = true;

    struct label_buffer buffer;
    const char *when = label_format_time(snapshot, &buffer);
    struct idmap findings = {0};
    for (size_t i = snapshot->finding_count; i--;)
        idmap_put(&findings, snapshot->findings[i].id, &snapshot->findings[i]);
    /* Sites are already ranked per process. Leaking sites go first, grouped by finding. */
    bool by_finding = !view.sites && view.scope != VIEW_ALLOCATED && !snapshot->difference;
    ARRAY(struct row) rows = {0};
    for (const struct process *process = snapshot->processes;
         process < snapshot->processes + snapshot->process_count; process++)
        for (const struct site *site = process->sites; site < process->sites + process->site_count; site++) {
            const struct finding *finding = idmap_get(&findings, site->finding.id);
            size_t rank = by_finding && finding && finding_is_leaking(finding)
                              ? (size_t)(finding - snapshot->findings)
                              : SIZE_MAX;
            array_push(&rows, (struct row){process, site, finding, rank, rows.count});
        }
    if (rows.count)
        qsort(rows.items, rows.count, sizeof(*rows.items), compare_rows);
    for (size_t i = 0; i < rows.count; i++)
        write_row(file, when, snapshot, &rows.items[i]);
    free(rows.items);
    idmap_clear(&findings);
    return 0;
}

static void *csv_new(void) {
    return mem_new(struct csv);
}

const struct format format_csv = {
    .name = "csv",
    .extensions = {".csv"},
    .state_new = csv_new,
    .state_free = free,
    .write = csv_write,
};
