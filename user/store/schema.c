#include "store/schema.h"

#include <endian.h>
#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>

#include "base/hash.h"

#define FIELD(type, name, kind, member) {name, COLUMN_##kind, offsetof(struct type, member), 1, nullptr, 0}
#define NAMED(type, name, member, names)                                                                     \
    {name, COLUMN_ENUM, offsetof(struct type, member), 1, names, COUNT_OF(names)}
#define FIELD_2(type, name, kind, member) {name, COLUMN_##kind, offsetof(struct type, member), 2, nullptr, 0}
#define NAMED_2(type, name, member, names)                                                                   \
    {name, COLUMN_ENUM, offsetof(struct type, member), 2, names, COUNT_OF(names)}
#define FIELD_3(type, name, kind, member) {name, COLUMN_##kind, offsetof(struct type, member), 3, nullptr, 0}
#define OWN(name, kind) {name, COLUMN_OWN_##kind, 0, 1, nullptr, 0}
/* NOLINTBEGIN(bugprone-macro-parentheses): a member is no expression */
#define TOTALS(type, name, member)                                                                           \
    FIELD(type, name "_bytes", INT64, member.bytes), FIELD(type, name "_blocks", INT64, member.blocks)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Columns are only ever added, under a new RECORDING_VERSION. upgrade.c fills them in for older files. */
/* clang-format off */
const struct table schema_reports = {"reports", {nullptr}, {
    OWN("checksum", INT),
    FIELD(snapshot, "time_ms", INT64, time_ms),
    FIELD(snapshot, "elapsed_s", REAL, elapsed_s),
    FIELD(snapshot, "final", BOOL, final),
    FIELD(snapshot, "generation", UINT32, generation),
    FIELD(snapshot, "generation_s", REAL, generation_s),
    FIELD(snapshot, "dropped_events", INT64, dropped.events),
    FIELD(snapshot, "dropped_stacks", INT64, dropped.stacks),
    FIELD(snapshot, "omitted_processes", INT64, omitted.processes),
    FIELD(snapshot, "omitted_bytes", INT64, omitted.live.bytes),
    FIELD(snapshot, "omitted_blocks", INT64, omitted.live.blocks),
}};

const struct table schema_tables[TABLE_COUNT] = {
    [TABLE_FRAMES] = {"frames", {"frame"}, {
        FIELD(frame, "function", TEXT, function),
        FIELD(frame, "file", TEXT, file),
        FIELD(frame, "line", UINT32, line),
        FIELD(frame, "module", TEXT, module),
        FIELD(frame, "build_id", TEXT, build_id),
        FIELD(frame, "address", INT64, offset),
        FIELD(frame, "inlined", BOOL, inlined),
        FIELD(frame, "exact", BOOL, exact),
        FIELD(frame, "jit", BOOL, jit),
        NAMED_2(frame, "language", language, language_names),
        FIELD_2(frame, "interpreter", BOOL, interpreter),
        FIELD_2(frame, "aliases", TEXT, aliases),
        FIELD_2(frame, "callee", TEXT, callee),
    }},
    [TABLE_PROCESSES] = {"processes", {"instance"}, {
        OWN("allocators", TEXT),
        FIELD(process, "pid", INT32, pid),
        FIELD(process, "inner_pid", INT32, inner_pid),
        FIELD(process, "comm", TEXT, comm),
        FIELD(process, "cgroup", TEXT, cgroup),
        FIELD(process, "unit", TEXT, unit),
        FIELD(process, "container", TEXT, container),
        NAMED(process, "state", state, process_state_names),
        NAMED(process, "mode", mode, trace_mode_names),
        FIELD(process, "sample_bytes", INT64, sample_bytes),
        FIELD(process, "untraced_s", REAL, untraced_s),
        FIELD(process, "first_generation", UINT32, first_generation),
        NAMED_2(process, "backend", backend, backend_kind_names),
        FIELD_2(process, "pod", TEXT, pod),
        FIELD_2(process, "namespace", TEXT, namespace),
        FIELD_2(process, "container_name", TEXT, container_name),
        FIELD_3(process, "max_sample_bytes", INT64, max_sample_bytes),
    }},
    [TABLE_PROCESS_FIGURES] = {"process_figures", {"instance"}, {
        FIELD(process, "rss_bytes", INT64, rss_bytes),
        FIELD(process, "anonymous_bytes", INT64, anonymous_bytes),
        FIELD(process, "memory_room_bytes", LIMIT, available_bytes),
        TOTALS(process, "live", live),
        FIELD(process, "live_error_bytes", REAL, live_error_bytes),
        FIELD(process, "mapped_bytes", INT64, mapped_bytes),
        TOTALS(process, "suppressed", suppressed),
        FIELD(process, "growth_bytes_per_s", REAL, growth),
        FIELD(process, "rss_growth_bytes_per_s", REAL, rss_growth),
        FIELD(process, "time_to_limit_s", REAL, time_to_limit_s),
        FIELD(process, "probes_per_s", REAL, probes_per_s),
        FIELD(process, "overhead_percent", REAL, overhead_percent),
        FIELD(process, "scan_pause_s", REAL, scan_pause_s),
        FIELD_2(process, "shared_mapped_bytes", INT64, shared_mapped_bytes),
        FIELD_2(process, "title", TEXT, title),
        FIELD_2(process, "untraced_children", UINT32, untraced_children),
        FIELD_2(process, "untraced_children_bytes", INT64, untraced_children_bytes),
    }},
    [TABLE_THREADS] = {"threads", {"instance", "tid"}, {
        FIELD(thread, "name", TEXT, name),
        FIELD(thread, "ended", BOOL, ended),
        TOTALS(thread, "live", live),
    }},
    [TABLE_WARNINGS] = {"warnings", {"instance", "position"}, {
        FIELD(warning, "code", TEXT, code),
        FIELD(warning, "message", TEXT, parameters.items[0].text),
    }},
    [TABLE_SITES] = {"sites", {"instance", "site"}, {
        OWN("stack", TEXT),
        NAMED(site, "kind", kind, site_kind_names),
        FIELD(site, "stack_complete", BOOL, stack.complete),
        FIELD(site, "suppressed_by", TEXT, analysis.suppressed_by),
    }},
    [TABLE_SITE_FIGURES] = {"site_figures", {"instance", "site"}, {
        OWN("oldest_born_ns", INT), /* not its age, which would change in every report */
        TOTALS(site, "live", usage.live),
        TOTALS(site, "allocated", usage.allocated),
        FIELD(site, "change_bytes", INT64, usage.change_bytes),
        FIELD(site, "change_blocks", INT64, usage.change_blocks),
        FIELD(site, "live_samples", INT64, usage.live_samples),
        FIELD(site, "live_error_bytes", REAL, usage.live_error_bytes),
        FIELD_2(site, "resident_known", BOOL, usage.resident_known),
        FIELD_2(site, "resident_bytes", INT64, usage.resident_bytes),
    }},
    [TABLE_VERDICTS] = {"verdicts", {"instance", "site"}, {
        NAMED(verdict_row, "verdict", site.analysis.verdict, verdict_names),
        FIELD(verdict_row, "evidence", TEXT, evidence),
        FIELD(verdict_row, "growth_bytes_per_s", REAL, site.analysis.growth),
        FIELD(verdict_row, "scanned", BOOL, site.usage.scanned),
        TOTALS(verdict_row, "unreachable", site.usage.unreachable),
        FIELD_2(verdict_row, "finding", INT64, site.finding.id),
        NAMED_2(verdict_row, "finding_verdict", site.finding.verdict, verdict_names),
        FIELD_2(verdict_row, "finding_evidence", TEXT, finding_evidence),
        FIELD_2(verdict_row, "finding_growth_bytes_per_s", REAL, site.finding.growth),
        FIELD_2(verdict_row, "culprit", UINT32, site.finding.culprit),
    }},
    [TABLE_SHARES] = {"shares", {"instance", "site", "tid"}, {
        TOTALS(share, "live", live),
        TOTALS(share, "allocated", allocated),
        FIELD_2(share, "growth_bytes_per_s", REAL, growth),
    }},
    [TABLE_RUNTIMES] = {"runtimes", {"instance", "position"}, {
        {"name", COLUMN_TEXT, .since = 2},
    }},
    [TABLE_HOLDERS] = {"holders", {"instance", "site", "position"}, {
        NAMED_2(link, "kind", kind, link_kind_names),
        FIELD_2(link, "tid", INT32, tid),
        FIELD_2(link, "name", TEXT, name),
        FIELD_2(link, "module", TEXT, module),
        FIELD_2(link, "type", TEXT, type),
        FIELD_2(link, "blocks", INT64, blocks),
        FIELD_2(link, "bytes", INT64, bytes),
        FIELD_2(link, "blocks_site", INT64, site),
        FIELD_2(link, "size", INT64, size),
        FIELD_2(link, "linked", BOOL, linked),
    }},
};
/* clang-format on */

struct table table_get_for_version(const struct table *table, int64_t version) {
    struct table versioned = *table;
    for (int i = 0; i < MAX_COLUMNS; i++)
        if (versioned.columns[i].since > version)
            versioned.columns[i].name = nullptr;
    return versioned;
}

int table_count_keys(const struct table *table) {
    int count = 0;
    while (count < MAX_KEYS && table->keys[count])
        count++;
    return count;
}

int table_count_columns(const struct table *table) {
    int count = 0;
    while (count < MAX_COLUMNS && table->columns[count].name)
        count++;
    return count;
}

static void append_text(char **text, const char *separator, const char *word) {
    auto_free char *old = *text;
    *text = mem_printf("%s%s%s", old, separator, word);
}

char *table_format_keys(const struct table *table) {
    char *list = mem_strdup("");
    for (int i = 0; i < table_count_keys(table); i++)
        append_text(&list, i ? ", " : "", table->keys[i]);
    return list;
}

static const char *get_sql_type(enum column_type type) {
    if (type == COLUMN_REAL)
        return "REAL";
    return type == COLUMN_TEXT || type == COLUMN_ENUM || type == COLUMN_OWN_TEXT ? "TEXT" : "INTEGER";
}

static char *format_columns(const struct table *table, bool typed) {
    const char *integer = typed ? "INTEGER" : "";
    char *list = mem_printf("report %s", integer);
    for (int i = 0, keys = table_count_keys(table); keys && i <= keys; i++) {
        append_text(&list, ", ", i < keys ? table->keys[i] : "gone");
        append_text(&list, " ", integer);
    }
    for (int i = 0; i < table_count_columns(table); i++) {
        append_text(&list, ", ", table->columns[i].name);
        append_text(&list, " ", typed ? get_sql_type(table->columns[i].type) : "");
    }
    return list;
}

/* With report first in the primary key, a new report touches only the last pages of each table. */
char *table_format_create(const struct table *table) {
    auto_free char *columns = format_columns(table, true);
    auto_free char *keys = table_format_keys(table);
    return mem_printf("CREATE TABLE %s (%s, PRIMARY KEY (report%s%s)) WITHOUT ROWID", table->name, columns,
                      *keys ? ", " : "", keys);
}

char *table_format_insert(const struct table *table) {
    auto_free char *placeholders = mem_strdup("?");
    for (int i = table_count_keys(table) + (table->keys[0] != nullptr) + table_count_columns(table); i > 0;
         i--)
        append_text(&placeholders, ", ", "?");
    return mem_printf("INSERT INTO %s VALUES (%s)", table->name, placeholders);
}

char *table_format_select(const struct table *table) {
    auto_free char *columns = format_columns(table, false);
    return mem_printf("SELECT %s FROM %s WHERE report > ? AND report <= ? ORDER BY report", columns,
                      table->name);
}

static struct cell make_integer_cell(int64_t integer) {
    return (struct cell){SQLITE_INTEGER, .integer = integer};
}

static struct cell encode_cell(const struct column *column, const void *field) {
    const struct cell null = {SQLITE_NULL, {0}};
    switch (column->type) {
    case COLUMN_BOOL:
        return make_integer_cell(*(const bool *)field);
    case COLUMN_INT32:
        return make_integer_cell(*(const int32_t *)field);
    case COLUMN_UINT32:
        return make_integer_cell(*(const uint32_t *)field);
    case COLUMN_INT64:
        return make_integer_cell(*(const int64_t *)field);
    case COLUMN_LIMIT:
        return *(const uint64_t *)field == UINT64_MAX ? null : make_integer_cell(*(const int64_t *)field);
    case COLUMN_REAL: /* adding 0 turns -0 into 0, as SQLite would */
        return isnan(*(const double *)field)
                   ? null
                   : (struct cell){SQLITE_FLOAT, .real = *(const double *)field + 0.0};
    case COLUMN_TEXT:
        return *(const char *const *)field ? (struct cell){SQLITE_TEXT, .text = *(const char *const *)field}
                                           : null;
    case COLUMN_ENUM:
        return (struct cell){SQLITE_TEXT, .text = column->enum_names[*(const unsigned *)field]};
    default:
        return null;
    }
}

void cells_encode(const struct table *table, const void *object, struct cell *cells) {
    for (int i = 0, count = table_count_columns(table); i < count; i++)
        cells[i] = encode_cell(&table->columns[i], (const char *)object + table->columns[i].offset);
}

static bool decode_enum(const struct column *column, const struct cell *cell, unsigned *field) {
    for (unsigned i = 0; cell->type == SQLITE_TEXT && i < column->enum_count; i++)
        if (strcmp(cell->text, column->enum_names[i]) == 0) {
            *field = i;
            return true;
        }
    return false;
}

static bool decode_cell(const struct column *column, const struct cell *cell, void *field) {
    bool null = cell->type == SQLITE_NULL;
    bool integer = cell->type == SQLITE_INTEGER;
    switch (column->type) {
    case COLUMN_BOOL:
        *(bool *)field = cell->integer != 0;
        return integer;
    case COLUMN_INT32:
    case COLUMN_UINT32:
        *(uint32_t *)field = (uint32_t)cell->integer;
        return integer;
    case COLUMN_INT64:
        *(int64_t *)field = cell->integer;
        return integer;
    case COLUMN_LIMIT:
        *(uint64_t *)field = null ? UINT64_MAX : (uint64_t)cell->integer;
        return integer || null;
    case COLUMN_REAL:
        *(double *)field = null ? NAN : cell->real;
        return cell->type == SQLITE_FLOAT || null;
    case COLUMN_TEXT:
        *(const char **)field = cell->type == SQLITE_TEXT ? cell->text : nullptr;
        return cell->type == SQLITE_TEXT || null;
    case COLUMN_ENUM:
        return decode_enum(column, cell, field);
    case COLUMN_OWN_INT:
        return integer || null;
    case COLUMN_OWN_TEXT:
        return cell->type == SQLITE_TEXT;
    }
    return false;
}

bool cells_decode(const struct table *table, const struct cell *cells, void *object) {
    for (int i = 0, count = table_count_columns(table); i < count; i++)
        if (!decode_cell(&table->columns[i], &cells[i], (char *)object + table->columns[i].offset))
            return false;
    return true;
}

uint64_t key_hash(struct key key) {
    return hash_bytes(&key, sizeof(key), 0);
}

uint64_t cells_hash(const struct table *table, struct key key, const struct cell *cells) {
    uint64_t words[MAX_COLUMNS];
    uint64_t types = 0;
    int count = table_count_columns(table);
    for (int i = 0; i < count; i++) {
        words[i] = cells[i].type == SQLITE_TEXT ? hash_text(cells[i].text, 0) : (uint64_t)cells[i].integer;
        types = types << 3 | (uint64_t)cells[i].type;
    }
    return hash_bytes(words, (size_t)count * sizeof(*words), hash_bytes(&key, sizeof(key), types));
}

int64_t report_compute_checksum(const struct table *reports, uint64_t rows, const struct cell *cells) {
    struct cell copy[MAX_COLUMNS] = {make_integer_cell((int64_t)rows)};
    for (int i = 1; i < table_count_columns(reports); i++)
        copy[i] = cells[i];
    return (int64_t)cells_hash(reports, (struct key){0}, copy);
}

int64_t schema_read_version(int fd) {
    struct {
        char magic[16];
        char before[44];
        uint32_t user_version, incremental_vacuum, application_id;
    } header;
    if (pread(fd, &header, sizeof(header), 0) != sizeof(header) ||
        memcmp(header.magic, "SQLite format 3", sizeof(header.magic)) != 0 ||
        be32toh(header.application_id) != RECORDING_APPLICATION_ID)
        return -EMEDIUMTYPE;
    return be32toh(header.user_version);
}

int sql_execute(sqlite3 *db, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    auto_free char *sql = nullptr;
    int length = vasprintf(&sql, format, arguments);
    va_end(arguments);
    return length < 0 ? SQLITE_NOMEM : sqlite3_exec(db, sql, nullptr, nullptr, nullptr);
}

int sql_query_integer(sqlite3 *db, const char *query, int64_t *result) {
    scoped(sqlite3_finalize) sqlite3_stmt *statement = nullptr;
    int status = sqlite3_prepare_v2(db, query, -1, &statement, nullptr);
    if (status != SQLITE_OK || (status = sqlite3_step(statement)) != SQLITE_ROW)
        return status == SQLITE_DONE ? SQLITE_ERROR : status;
    *result = sqlite3_column_int64(statement, 0);
    return SQLITE_OK;
}

int schema_open(const char *path, sqlite3 **db) {
    /* The "./" prefix stops SQLite from interpreting names such as :memory: and file:x. */
    auto_free char *name = path ? mem_printf("%s%s", path[0] == '/' ? "" : "./", path) : nullptr;
    int status = sqlite3_open_v2(name ? name : "", db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, nullptr);
    if (status != SQLITE_OK)
        return status;
    /* The file is untrusted, so disable views, triggers and functions in its schema. */
    sqlite3_db_config(*db, SQLITE_DBCONFIG_ENABLE_VIEW, 0, nullptr);
    sqlite3_db_config(*db, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, nullptr);
    sqlite3_db_config(*db, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, nullptr);
    return sqlite3_busy_timeout(*db, LOCK_TIMEOUT_MS);
}
