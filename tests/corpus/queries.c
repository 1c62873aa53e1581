/* A libsqlite3 client. sqlite3_memory_used() provides the leaked byte count. */
#include <sqlite3.h>

#include "load.h"

static sqlite3 *database;

static __attribute__((noinline)) sqlite3_stmt *find_orders(size_t customer) {
    const char *schema = "create table orders(id integer primary key, customer, total);"
                         "create index by_customer on orders(customer);"
                         "with recursive n(i) as (values(1) union select i + 1 from n where i < 2000)"
                         "insert into orders select i, i % 500, i * 3 from n";
    if (!database &&
        (sqlite3_open(":memory:", &database) || sqlite3_exec(database, schema, nullptr, nullptr, nullptr)))
        abort();
    const char *query = "select id, total, total * 2 from orders where customer = ? order by id";
    sqlite3_stmt *statement;
    int status = sqlite3_prepare_v2(database, query, -1, &statement, nullptr); /* cause: sqlite-statements */
    if (status != SQLITE_OK)
        abort();
    sqlite3_bind_int(statement, 1, (int)(customer % 500));
    while (sqlite3_step(statement) == SQLITE_ROW)
        continue;
    return statement;
}

static void tick_without_finalize(size_t tick) {
    for (size_t i = 0; i < 4; i++)
        sqlite3_reset(find_orders(tick + i));
    leaked = (size_t)sqlite3_memory_used();
}

static void tick_with_finalize(size_t tick) {
    for (size_t i = 0; i < 4; i++)
        sqlite3_finalize(find_orders(tick + i));
}

int main(int argc, char **argv) {
    static const struct load loads[] = {
        {"sqlite-statements", tick_without_finalize}, {"sqlite", tick_with_finalize}, {nullptr, nullptr}};
    return load_run(argv[argc - 1], loads);
}
