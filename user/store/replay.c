#include "store/replay.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/idmap.h"
#include "base/text.h"
#include "store/upgrade.h"

/* A row that is current at the replay position. */
struct row {
    struct key key;
    uint64_t hash;
    void *target;               /* its struct in the snapshot being built; for a frame, in shared */
    const struct frame **stack; /* of a site, once resolved */
    size_t depth;
    struct cell cells[];
};

struct replay {
    sqlite3 *db;
    int64_t version;
    struct table reports, tables[TABLE_COUNT]; /* with the columns of the file's version */
    int64_t position;
    struct idmap rows[TABLE_COUNT]; /* by key_hash() */
    uint64_t checksum;
    struct snapshot *shared; /* parent of every snapshot: owns their strings, frames and stacks */
};

struct replay *replay_new(sqlite3 *db, int64_t version) {
    struct replay *replay = mem_new(struct replay);
    replay->db = db;
    replay->version = version;
    replay->reports = table_get_for_version(&schema_reports, version);
    for (int i = 0; i < TABLE_COUNT; i++)
        replay->tables[i] = table_get_for_version(&schema_tables[i], version);
    replay->shared = snapshot_new(nullptr);
    return replay;
}

void replay_free(struct replay *replay) {
    if (!replay)
        return;
    for (int i = 0; i < TABLE_COUNT; i++) {
        struct row *row;
        idmap_foreach (&replay->rows[i], row)
            free(row);
        idmap_clear(&replay->rows[i]);
    }
    snapshot_unref(replay->shared);
    free(replay);
}

int64_t replay_get_position(const struct replay *replay) {
    return replay->position;
}

/* Text cells point into SQLite's memory, and are valid until the next sqlite3_step(). */
static void fetch_cells(sqlite3_stmt *query, int first, int count, struct cell *cells) {
    for (int i = 0; i < count; i++) {
        cells[i] = (struct cell){sqlite3_column_type(query, first + i), {0}};
        if (cells[i].type == SQLITE_INTEGER)
            cells[i].integer = sqlite3_column_int64(query, first + i);
        else if (cells[i].type == SQLITE_FLOAT)
            cells[i].real = sqlite3_column_double(query, first + i);
        else if (cells[i].type == SQLITE_TEXT &&
                 !(cells[i].text = (const char *)sqlite3_column_text(query, first + i)))
            cells[i].type = SQLITE_NULL;
    }
}

static void apply_row(struct replay *replay, enum table_id id, sqlite3_stmt *query) {
    const struct table *table = &replay->tables[id];
    int keys = table_count_keys(table);
    int columns = table_count_columns(table);
    struct key key = {{0}};
    for (int i = 0; i < keys; i++)
        key.parts[i] = sqlite3_column_int64(query, 1 + i);
    auto_free struct row *old = idmap_remove(&replay->rows[id], key_hash(key));
    if (old)
        replay->checksum -= old->hash;
    if (sqlite3_column_int(query, 1 + keys))
        return;

    struct row *row = mem_alloc(1, sizeof(*row) + (size_t)columns * sizeof(struct cell));
    row->key = key;
    fetch_cells(query, 2 + keys, columns, row->cells);
    row->hash = cells_hash(table, key, row->cells);
    replay->checksum += row->hash;
    /* The file may come from anywhere, so its text is untrusted. */
    for (int i = 0; i < columns; i++)
        if (row->cells[i].type == SQLITE_TEXT)
            row->cells[i].text = table->columns[i].type == COLUMN_OWN_TEXT
                                     ? arena_strdup(replay->shared->arena, row->cells[i].text)
                                     : text_escape_copy(replay->shared->arena, row->cells[i].text);
    idmap_put(&replay->rows[id], key_hash(key), row);
}

static sqlite3_stmt *query_report_range(sqlite3 *db, const struct table *table, int64_t after, int64_t last) {
    auto_free char *sql = table_format_select(table);
    sqlite3_stmt *query = nullptr;
    if (sqlite3_prepare_v2(db, sql, -1, &query, nullptr) == SQLITE_OK) {
        sqlite3_bind_int64(query, 1, after);
        sqlite3_bind_int64(query, 2, last);
    }
    return query;
}

static bool apply_reports(struct replay *replay, int64_t report) {
    for (int i = 0; i < TABLE_COUNT; i++) {
        if (!table_count_columns(&replay->tables[i]))
            continue;
        scoped(sqlite3_finalize) sqlite3_stmt *query =
            query_report_range(replay->db, &replay->tables[i], replay->position, report);
        int status = SQLITE_ERROR;
        while (query && (status = sqlite3_step(query)) == SQLITE_ROW)
            apply_row(replay, (enum table_id)i, query);
        if (status != SQLITE_DONE)
            return false;
    }
    replay->position = report;
    return true;
}

static struct row *find_row(const struct replay *replay, enum table_id id, int64_t first, int64_t second) {
    return idmap_get(&replay->rows[id], key_hash((struct key){{first, second}}));
}

static void *find_target(const struct replay *replay, enum table_id id, int64_t first, int64_t second) {
    const struct row *row = find_row(replay, id, first, second);
    return row ? row->target : nullptr;
}

static const struct frame *get_frame(struct replay *replay, int64_t id) {
    struct row *row = find_row(replay, TABLE_FRAMES, id, 0);
    if (row && !row->target) {
        struct frame *frame = arena_array(replay->shared->arena, struct frame, 1);
        if (cells_decode(&replay->tables[TABLE_FRAMES], row->cells, frame))
            row->target = frame;
        upgrade_frame(frame, replay->version);
    }
    return row ? row->target : nullptr;
}

static size_t count_items(const char *list, char separator) {
    size_t count = *list != '\0';
    for (; *list; list++)
        count += *list == separator;
    return count;
}

static bool resolve_stack(struct replay *replay, struct row *row) {
    const char *cursor = row->cells[0].text;
    row->depth = strcmp(cursor, "[]") == 0 ? 0 : count_items(cursor, ',');
    row->stack = arena_array(replay->shared->arena, const struct frame *, row->depth);
    for (size_t i = 0; i < row->depth; i++) {
        char *end = nullptr;
        if (*cursor != (i ? ',' : '[') || !(row->stack[i] = get_frame(replay, strtoll(cursor + 1, &end, 10))))
            return false;
        cursor = end;
    }
    return true;
}

/* A builder decodes one row. Rows are sorted by key, so those of one parent get adjacent slots. */
struct build_context {
    struct replay *replay;
    struct snapshot *snapshot;
    const struct table *table;
    struct row *row;
    void *slot;
};

#define APPEND(items, count, slot) ((items) = (count)++ ? (items) : (slot))

static bool decode_row(const struct build_context *context, void *object) {
    context->row->target = object;
    return object && cells_decode(context->table, context->row->cells, object);
}

static struct process *get_row_process(const struct build_context *context) {
    return find_target(context->replay, TABLE_PROCESSES, context->row->key.parts[0], 0);
}

static struct site *get_row_site(const struct build_context *context) {
    return find_target(context->replay, TABLE_SITES, context->row->key.parts[0], context->row->key.parts[1]);
}

static bool build_process(const struct build_context *context) {
    struct process *process = context->slot;
    *process = process_make_empty();
    process->instance = (uint32_t)context->row->key.parts[0];
    APPEND(context->snapshot->processes, context->snapshot->process_count, process);
    if (!decode_row(context, process))
        return false;
    struct arena *arena = context->snapshot->arena;
    auto_free char *names = mem_strdup(context->row->cells[0].text);
    process->allocator_count = count_items(names, '\n');
    process->allocators = arena_array(arena, const char *, process->allocator_count);
    char *rest = names;
    for (size_t i = 0; i < process->allocator_count; i++)
        process->allocators[i] = text_escape_copy(arena, strsep(&rest, "\n"));
    return true;
}

static bool build_process_figures(const struct build_context *context) {
    return decode_row(context, get_row_process(context));
}

static bool build_thread(const struct build_context *context) {
    struct process *process = get_row_process(context);
    struct thread *thread = context->slot;
    thread->tid = (int32_t)context->row->key.parts[1];
    return process && APPEND(process->threads, process->thread_count, thread) && decode_row(context, thread);
}

static bool build_warning(const struct build_context *context) {
    struct process *process = get_row_process(context);
    if (!process && context->row->key.parts[0] != TRACE_INSTANCE)
        return false;
    struct warnings *warnings = process ? &process->warnings : &context->snapshot->warnings;
    struct warning *warning = context->slot;
    APPEND(warnings->items, warnings->count, warning);
    const char **cause = &warning->parameters.items[0].text;
    if (!decode_row(context, warning) || !warning->code || !*cause)
        return false;
    /* Formats 1 and 2 encode both fields in one column, as "cause; remedy". */
    const char *separator = strstr(*cause, "; ");
    if (separator) {
        warning->remedy = REMEDY(REMEDY_TEXT, separator + 2);
        *cause = arena_printf(context->snapshot->arena, "%.*s", (int)(separator - *cause), *cause);
    }
    return true;
}

static bool build_site(const struct build_context *context) {
    struct process *process = get_row_process(context);
    struct site *site = context->slot;
    *site = site_make_empty();
    site->id = (uint64_t)context->row->key.parts[1];
    if (!process || !decode_row(context, site) ||
        (!context->row->stack && !resolve_stack(context->replay, context->row)))
        return false;
    site->stack.frames = context->row->stack;
    site->stack.depth = context->row->depth;
    APPEND(process->sites, process->site_count, site);
    return true;
}

static bool build_site_figures(const struct build_context *context) {
    struct site *site = get_row_site(context);
    if (!decode_row(context, site))
        return false;
    site->usage.old = site->usage.live;
    if (context->row->cells[0].type == SQLITE_INTEGER)
        site->usage.oldest_s =
            (round(context->snapshot->elapsed_s * NS_PER_S) - (double)context->row->cells[0].integer) /
            NS_PER_S;
    return true;
}

static bool build_verdict(const struct build_context *context) {
    struct site *site = get_row_site(context);
    struct verdict_row row = {.site = site ? *site : site_make_empty()};
    if (!site || !cells_decode(context->table, context->row->cells, &row))
        return false;
    *site = row.site;
    if (row.evidence)
        site->analysis.evidence = EVIDENCE(context->snapshot->arena, EVIDENCE_RECORDED, row.evidence);
    if (row.finding_evidence)
        site->finding.evidence = EVIDENCE(context->snapshot->arena, EVIDENCE_RECORDED, row.finding_evidence);
    return site->finding.culprit < MAX_OF(site->stack.depth, 1);
}

static bool build_share(const struct build_context *context) {
    struct site *site = get_row_site(context);
    struct share *share = context->slot;
    if (!site || !decode_row(context, share))
        return false;
    share->tid = (int32_t)context->row->key.parts[2];
    share->old = share->live;
    APPEND(site->usage.shares, site->usage.share_count, share);
    return true;
}

static bool build_runtime(const struct build_context *context) {
    struct process *process = get_row_process(context);
    const char **name = context->slot;
    return process && APPEND(process->runtimes, process->runtime_count, name) && decode_row(context, name) &&
           *name;
}

static bool build_holder(const struct build_context *context) {
    struct site *site = get_row_site(context);
    return site && APPEND(site->usage.held_by.links, site->usage.held_by.count, context->slot) &&
           decode_row(context, context->slot);
}

static const struct builder {
    bool (*build_row)(const struct build_context *context);
    size_t slot_size; /* 0 if rows only fill in structs that another table created */
} builders[TABLE_COUNT] = {
    [TABLE_PROCESSES] = {build_process, sizeof(struct process)},
    [TABLE_PROCESS_FIGURES] = {build_process_figures, 0},
    [TABLE_THREADS] = {build_thread, sizeof(struct thread)},
    [TABLE_WARNINGS] = {build_warning, sizeof(struct warning)},
    [TABLE_SITES] = {build_site, sizeof(struct site)},
    [TABLE_SITE_FIGURES] = {build_site_figures, 0},
    [TABLE_VERDICTS] = {build_verdict, 0},
    [TABLE_SHARES] = {build_share, sizeof(struct share)},
    [TABLE_RUNTIMES] = {build_runtime, sizeof(const char *)},
    [TABLE_HOLDERS] = {build_holder, sizeof(struct link)},
};

static int compare_rows(const void *left, const void *right) {
    const struct key *a = &(*(const struct row *const *)left)->key;
    const struct key *b = &(*(const struct row *const *)right)->key;
    for (int i = 0; i < MAX_KEYS; i++)
        if (a->parts[i] != b->parts[i])
            return a->parts[i] < b->parts[i] ? -1 : 1;
    return 0;
}

static bool build_table(struct replay *replay, struct snapshot *snapshot, enum table_id id) {
    const struct builder *builder = &builders[id];
    auto_free struct row **rows = mem_alloc(replay->rows[id].count, sizeof(*rows));
    size_t count = 0;
    struct row *row;
    idmap_foreach (&replay->rows[id], row)
        rows[count++] = row;
    if (builder->slot_size)
        qsort(rows, count, sizeof(*rows), compare_rows);
    char *slots = arena_alloc(snapshot->arena, count, builder->slot_size);
    for (size_t i = 0; i < count; i++)
        if (!builder->build_row(&(struct build_context){replay, snapshot, &replay->tables[id], rows[i],
                                                        slots + i * builder->slot_size}))
            return false;
    return true;
}

struct snapshot *replay_build_snapshot(struct replay *replay, int64_t report) {
    scoped(sqlite3_finalize) sqlite3_stmt *query =
        query_report_range(replay->db, &replay->reports, report - 1, report);
    if (!query || sqlite3_step(query) != SQLITE_ROW || !apply_reports(replay, report))
        return nullptr;
    struct cell cells[MAX_COLUMNS] = {{0}};
    fetch_cells(query, 1, table_count_columns(&replay->reports), cells);
    scoped(snapshot_unref) struct snapshot *snapshot = snapshot_new(replay->shared);
    if (cells[0].integer != report_compute_checksum(&replay->reports, replay->checksum, cells) ||
        !cells_decode(&replay->reports, cells, snapshot))
        return nullptr;
    for (int i = TABLE_PROCESSES; i < TABLE_COUNT; i++)
        if (!build_table(replay, snapshot, (enum table_id)i))
            return nullptr;
    return take_ptr(snapshot);
}
