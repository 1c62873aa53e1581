#include "store/downsample.h"

#include <inttypes.h>

/*
 * Selects the quarter of the reports with the lowest cost. The cost is the resulting gap, discounted by age,
 * so old history becomes sparser than new but never disappears. The first report is dropped last.
 */
static const char victims_query[] =
    "SELECT report FROM ("
    " SELECT report, max(elapsed_s) OVER () - elapsed_s AS age, row_number() OVER by_time AS position,"
    "  lead(elapsed_s) OVER by_time - lag(elapsed_s) OVER by_time AS gap, count(*) OVER () AS total"
    " FROM reports WINDOW by_time AS (ORDER BY report))"
    " WHERE position < total AND (position % 2 = 0 OR total = 2)"
    " ORDER BY gap * gap / (age + gap) LIMIT (SELECT (count(*) + 3) / 4 FROM reports)";

static int query_used_bytes(sqlite3 *db, int64_t *bytes) {
    return sql_query_integer(db,
                             "SELECT (page_count - freelist_count) * page_size"
                             " FROM pragma_page_count, pragma_freelist_count, pragma_page_size",
                             bytes);
}

/* Moves the report's rows to the next report, unless that has a row with the same key. */
static int drop_report(sqlite3 *db, int64_t report) {
    int status = sql_execute(db, "DELETE FROM reports WHERE report = %" PRId64, report);
    for (int i = 0; i < TABLE_COUNT && status == SQLITE_OK; i++)
        status = sql_execute(
            db,
            "UPDATE OR IGNORE %s SET report = (SELECT min(report) FROM reports WHERE report > %" PRId64
            ") WHERE report = %" PRId64 "; DELETE FROM %s WHERE report = %" PRId64,
            schema_tables[i].name, report, report, schema_tables[i].name, report);
    return status;
}

/* A row added and removed between two remaining reports leaves only a redundant tombstone. */
static int drop_redundant_tombstones(sqlite3 *db, const struct table *table) {
    auto_free char *keys = table_format_keys(table);
    return sql_execute(
        db,
        "DELETE FROM %s WHERE (report, %s) IN (SELECT report, %s FROM ("
        " SELECT report, %s, gone, lag(gone, 1, 1) OVER (PARTITION BY %s ORDER BY report) AS was_gone"
        " FROM %s WHERE (%s) IN (SELECT %s FROM %s WHERE gone)) WHERE gone AND was_gone)",
        table->name, keys, keys, keys, keys, table->name, keys, keys, table->name);
}

static int run_downsample_pass(sqlite3 *db, size_t *dropped) {
    scoped(sqlite3_finalize) sqlite3_stmt *query = nullptr;
    int status = sqlite3_prepare_v2(db, victims_query, -1, &query, nullptr);
    if (status != SQLITE_OK)
        return status;
    ARRAY(int64_t) victims = {0};
    while (sqlite3_step(query) == SQLITE_ROW)
        array_push(&victims, sqlite3_column_int64(query, 0));
    status = sqlite3_reset(query);
    for (size_t i = 0; i < victims.count && status == SQLITE_OK; i++)
        status = drop_report(db, victims.items[i]);
    for (int i = 0; i < TABLE_COUNT && victims.count && status == SQLITE_OK; i++)
        status = drop_redundant_tombstones(db, &schema_tables[i]);
    *dropped = victims.count;
    free(victims.items);
    return status;
}

int downsample_reports(sqlite3 *db, uint64_t limit_bytes, bool *fits) {
    int64_t used = 0;
    int status = query_used_bytes(db, &used);
    size_t dropped = 1;
    while (status == SQLITE_OK && (uint64_t)used > limit_bytes && dropped > 0) {
        status = run_downsample_pass(db, &dropped);
        if (status == SQLITE_OK)
            status = query_used_bytes(db, &used);
    }
    *fits = (uint64_t)used <= limit_bytes;
    return status;
}
