/*
 * The table definitions of a recording, shared by the writer and the reader. Except in `reports`, a row is
 * stored only when it changes, and is current until a later row with the same key replaces it or sets `gone`.
 */
#pragma once

#include <sqlite3.h>

#include "base/error.h"
#include "model/snapshot.h"

constexpr int RECORDING_APPLICATION_ID = 0x756e6672; /* "unfr" */
constexpr int RECORDING_VERSION = 3;
constexpr int LOCK_TIMEOUT_MS = 5000;
constexpr int MAX_KEYS = 3;
constexpr int MAX_COLUMNS = 24;
constexpr int TRACE_INSTANCE = -1; /* the key of warnings about the whole trace */

/* Each table comes after the tables that it references. */
enum table_id {
    TABLE_FRAMES,
    TABLE_PROCESSES,
    TABLE_PROCESS_FIGURES,
    TABLE_THREADS,
    TABLE_WARNINGS,
    TABLE_SITES,
    TABLE_SITE_FIGURES,
    TABLE_VERDICTS,
    TABLE_SHARES,
    TABLE_RUNTIMES,
    TABLE_HOLDERS,
    TABLE_COUNT
};

enum column_type {
    COLUMN_BOOL,
    COLUMN_INT32,
    COLUMN_UINT32,
    COLUMN_INT64, /* signed or not, bit for bit */
    COLUMN_LIMIT, /* uint64_t; UINT64_MAX is nullptr */
    COLUMN_REAL,  /* NAN is nullptr */
    COLUMN_TEXT,
    COLUMN_ENUM,    /* stored by name */
    COLUMN_OWN_INT, /* not struct fields: the caller writes and reads these two cell types */
    COLUMN_OWN_TEXT
};

struct column {
    const char *name;
    enum column_type type;
    size_t offset;
    int since; /* the version that added it; newer columns come last */
    const char *const *enum_names;
    size_t enum_count;
};

/* A table has at most one column of an OWN type, and that comes first. */
struct table {
    const char *name;
    const char *keys[MAX_KEYS];
    struct column columns[MAX_COLUMNS];
};

extern const struct table schema_tables[TABLE_COUNT];
/* Has no keys. Its checksum covers the sum of cells_hash() over all rows current at that report. */
extern const struct table schema_reports;

/* The object of TABLE_VERDICTS, which stores evidence as text so that SQL queries can read it. */
struct verdict_row {
    struct site site;
    const char *evidence, *finding_evidence;
};

struct key {
    int64_t parts[MAX_KEYS];
};

struct cell {
    int type; /* SQLITE_NULL, SQLITE_INTEGER, SQLITE_FLOAT or SQLITE_TEXT */
    union {
        int64_t integer;
        double real;
        const char *text;
    };
};

/* Returns table with only the columns of this version; no columns means that the table is absent. */
struct table table_get_for_version(const struct table *table, int64_t version);
[[nodiscard]] int table_count_keys(const struct table *table);
[[nodiscard]] int table_count_columns(const struct table *table);
/* Returns the key columns, such as "instance, site". The caller frees the string. */
NEVER_NULL char *table_format_keys(const struct table *table);
/* Column order: report, then the keys and gone if there are keys, then table->columns. */
NEVER_NULL char *table_format_create(const struct table *table);
NEVER_NULL char *table_format_insert(const struct table *table);
/* Selects the rows with ?1 < report <= ?2. Columns are named, so their order in the file may vary. */
NEVER_NULL char *table_format_select(const struct table *table);

/* Convert between model structs and cells, without copying text. Decoding fails for an invalid value. */
void cells_encode(const struct table *table, const void *object, struct cell *cells);
bool cells_decode(const struct table *table, const struct cell *cells, void *object);
uint64_t key_hash(struct key key);
/* Part of the file format: it must not change. */
uint64_t cells_hash(const struct table *table, struct key key, const struct cell *cells);
/* Returns the expected value of cells[0], given rows, the sum of the report's row hashes. */
int64_t report_compute_checksum(const struct table *reports, uint64_t rows, const struct cell *cells);

/* Returns the version in the file's header, or -EMEDIUMTYPE if it is not a recording. Takes no lock. */
int64_t schema_read_version(int fd);

DEFINE_SCOPED(sqlite3 *, sqlite3_close)
DEFINE_SCOPED(sqlite3_stmt *, sqlite3_finalize)

/*
 * Each returns an SQLite result code. A file is opened for writing if permitted, which rolls back an
 * interrupted transaction. A nullptr path opens a temporary database. Close db even on failure.
 */
[[nodiscard]] int schema_open(const char *path, sqlite3 **db);
[[nodiscard]] int sql_execute(sqlite3 *db, const char *format, ...) PRINTF_LIKE(2);
[[nodiscard]] int sql_query_integer(sqlite3 *db, const char *query, int64_t *result);
