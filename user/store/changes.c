#include "store/changes.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/idmap.h"
#include "report/evidence_text.h"
#include "report/warning_text.h"

/* The key and hashes of one row, without its values. */
struct row {
    struct key key;
    uint64_t stored_hash, new_hash;
    uint64_t attempt; /* the last attempt that included this row */
    bool stored;
};

struct changes {
    sqlite3_stmt *insert_report, *inserts[TABLE_COUNT];
    struct idmap rows[TABLE_COUNT]; /* by key_hash(); frames by their content */
    int64_t report, last_frame;
    uint64_t attempt;

    /* State of the current attempt. */
    struct idmap frames; /* address -> row */
    struct arena *arena;
    ARRAY(char) text;
    uint64_t checksum;
    int status;
};

static int prepare_insert(sqlite3 *db, const struct table *table, sqlite3_stmt **statement) {
    auto_free char *sql = table_format_insert(table);
    return sqlite3_prepare_v2(db, sql, -1, statement, nullptr);
}

int changes_new(sqlite3 *db, struct changes **result) {
    scoped(changes_free) struct changes *changes = mem_new(struct changes);
    changes->report = 1;
    int status = prepare_insert(db, &schema_reports, &changes->insert_report);
    for (int i = 0; i < TABLE_COUNT && status == SQLITE_OK; i++)
        status = prepare_insert(db, &schema_tables[i], &changes->inserts[i]);
    if (status == SQLITE_OK)
        *result = take_ptr(changes);
    return status;
}

void changes_free(struct changes *changes) {
    if (!changes)
        return;
    sqlite3_finalize(changes->insert_report);
    for (int i = 0; i < TABLE_COUNT; i++) {
        struct row *row;
        idmap_foreach (&changes->rows[i], row)
            free(row);
        idmap_clear(&changes->rows[i]);
        sqlite3_finalize(changes->inserts[i]);
    }
    free(changes->text.items);
    free(changes);
}

/* If cells is nullptr, inserts a tombstone for key. After a failure in status, later calls do nothing. */
static void insert_row(struct changes *changes, sqlite3_stmt *statement, const struct table *table,
                       struct key key, const struct cell *cells) {
    if (changes->status != SQLITE_OK)
        return;
    int parameter = 1;
    sqlite3_clear_bindings(statement);
    sqlite3_bind_int64(statement, parameter++, changes->report);
    for (int i = 0; i < table_count_keys(table); i++)
        sqlite3_bind_int64(statement, parameter++, key.parts[i]);
    if (table->keys[0])
        sqlite3_bind_int(statement, parameter++, !cells);
    for (int i = 0, count = cells ? table_count_columns(table) : 0; i < count; i++, parameter++) {
        if (cells[i].type == SQLITE_INTEGER)
            sqlite3_bind_int64(statement, parameter, cells[i].integer);
        else if (cells[i].type == SQLITE_FLOAT)
            sqlite3_bind_double(statement, parameter, cells[i].real);
        else if (cells[i].type == SQLITE_TEXT)
            sqlite3_bind_text(statement, parameter, cells[i].text, -1, SQLITE_STATIC);
    }
    sqlite3_step(statement);
    changes->status = sqlite3_reset(statement);
}

static struct row *get_row(struct changes *changes, enum table_id id, uint64_t identity, struct key key) {
    struct row *row = idmap_get(&changes->rows[id], identity);
    if (!row) {
        row = mem_new(struct row);
        row->key = key;
        idmap_put(&changes->rows[id], identity, row);
    }
    return row;
}

static void update_row(struct changes *changes, enum table_id id, struct row *row, const struct cell *cells) {
    if (row->attempt == changes->attempt)
        return;
    row->attempt = changes->attempt;
    row->new_hash = cells_hash(&schema_tables[id], row->key, cells);
    changes->checksum += row->new_hash;
    if (!row->stored || row->stored_hash != row->new_hash)
        insert_row(changes, changes->inserts[id], &schema_tables[id], row->key, cells);
}

static void write_row(struct changes *changes, enum table_id id, struct key key, const void *object,
                      const struct cell *custom_cell) {
    struct cell cells[MAX_COLUMNS];
    cells_encode(&schema_tables[id], object, cells);
    if (custom_cell)
        cells[0] = *custom_cell;
    update_row(changes, id, get_row(changes, id, key_hash(key), key), cells);
}

static int64_t write_frame(struct changes *changes, const struct frame *frame) {
    struct row *row = idmap_get(&changes->frames, (uintptr_t)frame);
    if (!row) {
        struct cell cells[MAX_COLUMNS];
        cells_encode(&schema_tables[TABLE_FRAMES], frame, cells);
        uint64_t content = cells_hash(&schema_tables[TABLE_FRAMES], (struct key){0}, cells);
        row = get_row(changes, TABLE_FRAMES, content, (struct key){0});
        if (!row->key.parts[0])
            row->key.parts[0] = ++changes->last_frame;
        update_row(changes, TABLE_FRAMES, row, cells);
        idmap_put(&changes->frames, (uintptr_t)frame, row);
    }
    return row->key.parts[0];
}

static void append_text(struct changes *changes, const char *text) {
    for (; *text; text++)
        array_push(&changes->text, *text);
}

/* The result is valid until the next append_text(). */
static struct cell finish_text(struct changes *changes) {
    array_push(&changes->text, '\0');
    changes->text.count = 0;
    return (struct cell){SQLITE_TEXT, .text = changes->text.items};
}

static struct cell write_stack(struct changes *changes, const struct site *site) {
    append_text(changes, "[");
    for (size_t i = 0; i < site->stack.depth; i++) {
        /* Formatted manually, since snprintf() would dominate the time of a report with few changes. */
        char digits[24] = "";
        char *first = digits + sizeof(digits) - 1;
        for (int64_t id = write_frame(changes, site->stack.frames[i]); id; id /= 10)
            *--first = (char)('0' + id % 10);
        append_text(changes, i ? "," : "");
        append_text(changes, first);
    }
    append_text(changes, "]");
    return finish_text(changes);
}

static void write_site(struct changes *changes, int64_t instance, const struct site *site, double elapsed_s) {
    struct key key = {{instance, (int64_t)site->id}};
    struct cell stack = write_stack(changes, site);
    write_row(changes, TABLE_SITES, key, site, &stack);
    struct cell oldest_time = {SQLITE_INTEGER,
                               .integer = llround((elapsed_s - site->usage.oldest_s) * NS_PER_S)};
    write_row(changes, TABLE_SITE_FIGURES, key, site, isnan(site->usage.oldest_s) ? nullptr : &oldest_time);
    struct verdict_row verdict = {*site, evidence_format(changes->arena, site->analysis.evidence),
                                  evidence_format(changes->arena, site->finding.evidence)};
    write_row(changes, TABLE_VERDICTS, key, &verdict, nullptr);
    for (size_t i = 0; i < site->usage.share_count; i++) {
        key.parts[2] = site->usage.shares[i].tid;
        write_row(changes, TABLE_SHARES, key, &site->usage.shares[i], nullptr);
    }
    for (size_t i = 0; i < site->usage.held_by.count; i++) {
        key.parts[2] = (int64_t)i;
        write_row(changes, TABLE_HOLDERS, key, &site->usage.held_by.links[i], nullptr);
    }
}

static void write_warnings(struct changes *changes, int64_t instance, const struct warnings *warnings) {
    for (size_t i = 0; i < warnings->count; i++) {
        auto_free char *message = warning_format(&warnings->items[i]);
        struct warning stored = {warnings->items[i].code, WARNING_RECORDED, PARAMETERS(message), {}};
        write_row(changes, TABLE_WARNINGS, (struct key){{instance, (int64_t)i}}, &stored, nullptr);
    }
}

static void write_process(struct changes *changes, const struct process *process, double elapsed_s) {
    int64_t instance = process->instance;
    for (size_t i = 0; i < process->allocator_count; i++) {
        append_text(changes, i ? "\n" : "");
        append_text(changes, process->allocators[i]);
    }
    struct cell allocators = finish_text(changes);
    write_row(changes, TABLE_PROCESSES, (struct key){{instance}}, process, &allocators);
    write_row(changes, TABLE_PROCESS_FIGURES, (struct key){{instance}}, process, nullptr);
    write_warnings(changes, instance, &process->warnings);
    for (size_t i = 0; i < process->runtime_count; i++)
        write_row(changes, TABLE_RUNTIMES, (struct key){{instance, (int64_t)i}}, &process->runtimes[i],
                  nullptr);
    for (size_t i = 0; i < process->thread_count; i++)
        write_row(changes, TABLE_THREADS, (struct key){{instance, process->threads[i].tid}},
                  &process->threads[i], nullptr);
    for (size_t i = 0; i < process->site_count; i++)
        write_site(changes, instance, &process->sites[i], elapsed_s);
}

int changes_insert(struct changes *changes, const struct snapshot *snapshot) {
    scoped(arena_free) struct arena *arena = arena_new();
    changes->arena = arena;
    changes->attempt++;
    changes->checksum = 0;
    changes->status = SQLITE_OK;
    write_warnings(changes, TRACE_INSTANCE, &snapshot->warnings);
    for (size_t i = 0; i < snapshot->process_count; i++)
        write_process(changes, &snapshot->processes[i], snapshot->elapsed_s);
    idmap_clear(&changes->frames);

    for (int i = 0; i < TABLE_COUNT; i++) {
        struct row *row;
        idmap_foreach (&changes->rows[i], row)
            if (row->stored && row->attempt != changes->attempt)
                insert_row(changes, changes->inserts[i], &schema_tables[i], row->key, nullptr);
    }
    struct cell cells[MAX_COLUMNS];
    cells_encode(&schema_reports, snapshot, cells);
    cells[0] = (struct cell){SQLITE_INTEGER,
                             .integer = report_compute_checksum(&schema_reports, changes->checksum, cells)};
    insert_row(changes, changes->insert_report, &schema_reports, (struct key){0}, cells);
    return changes->status;
}

static void commit_rows(struct idmap *rows, uint64_t attempt) {
    ARRAY(uint64_t) removed = {0};
    for (size_t i = 0; i < rows->capacity; i++) {
        struct row *row = rows->slots[i].value;
        if (row && row->attempt == attempt) {
            row->stored = true;
            row->stored_hash = row->new_hash;
        } else if (row) {
            array_push(&removed, rows->slots[i].key);
        }
    }
    for (size_t i = 0; i < removed.count; i++)
        free(idmap_remove(rows, removed.items[i]));
    free(removed.items);
}

void changes_commit(struct changes *changes) {
    changes->report++;
    for (int i = 0; i < TABLE_COUNT; i++)
        commit_rows(&changes->rows[i], changes->attempt);
}
