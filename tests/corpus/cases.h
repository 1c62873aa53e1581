/*
 * The cases of bench-corpus. To add one, add a row, and handle its name in a program of this directory.
 *
 * A program gets the case's name as its argument, and an empty directory to run in. Several times a second it
 * prints a line: the PID to trace, the bytes leaked so far, and those of a second leak if there is one. It
 * ends on SIGTERM, or by itself after about five minutes. A comment "cause: NAME" marks each line of its
 * source that is a correct culprit, and "second cause: NAME" those of the second leak.
 */
#pragma once

struct bench_case {
    const char *name, *source, *description;
    const char *functions; /* other correct culprits, space-delimited, for third-party programs */
    bool healthy, follow, high_rate;
};

/* The healthy cases take longest, so they start first. */
static const struct bench_case cases[] = {
    {"postgres", "servers.py", "statements are prepared and deallocated", .healthy = true, .follow = true},
    {"java", "Exporter.java", "every Deflater is ended", .healthy = true},
    {"node", "web.mjs", "each body is dropped", .healthy = true},
    {"node-garbage", "web.mjs", "dead bodies wait for a full collection", .healthy = true},
    {"ruby", "mailer.rb", "the last 100 mails are kept", .healthy = true},
    {"python", "app.py", "the last 800 responses are kept", .healthy = true},
    {"redis", "servers.py", "evicts at maxmemory", .healthy = true},
    {"nginx", "servers.py", "serves compressed pages", .healthy = true, .follow = true},
    {"sqlite", "queries.c", "every statement is finalized", .healthy = true},
    {"rust", "broker.rs", "a bounded map and a drained channel", .healthy = true},
    {"cxx", "shop.cc", "a map whose sessions expire", .healthy = true},
    {"lru", "patterns.c", "a full cache with eviction", .healthy = true},
    {"pool", "patterns.c", "connections are closed and reopened", .healthy = true},
    {"sawtooth", "patterns.c", "a batch that is flushed", .healthy = true},

    {"postgres-prepared", "servers.py", "prepared statements accumulate in three backends", .follow = true,
     .functions = " PrepareQuery StorePreparedStatement CreateCachedPlan CompleteCachedPlan "},
    {"redis-list", "servers.py", "a queue without a consumer",
     .functions = " rpushCommand pushGenericCommand listTypePush quicklistPush quicklistPushTail "},
    {"redis-stream", "servers.py", "a stream that is never trimmed",
     .functions = " xaddCommand streamAppendItem "},
    {"nginx-stalled", "servers.py", "clients never finish their headers", .follow = true,
     .functions = " ngx_http_wait_request_handler ngx_create_temp_buf "},
    {"java-deflaters", "Exporter.java", .description = "a thread pool keeps Deflaters"},
    {"java-buffers", "Exporter.java", .description = "direct buffers in a list"},
    {"node-buffers", "web.mjs", .description = "a Buffer is kept for each request"},
    {"node-listeners", "web.mjs", .description = "listeners that are never removed hold arrays"},
    {"python-list", "app.py", .description = "responses in a global list"},
    {"python-objects", "app.py", .description = "small objects, in Python's own arenas"},
    {"python-workers", "app.py", "a dictionary in each process of a pool", .follow = true},
    {"ruby-strings", "mailer.rb", .description = "strings in a constant's array"},
    {"ruby-memo", "mailer.rb", .description = "a memo whose keys never repeat"},
    {"rust-map", "broker.rs", .description = "a HashMap without removals"},
    {"rust-backlog", "broker.rs", .description = "a channel whose reader falls behind"},
    {"cxx-map", "shop.cc", .description = "a map of shared_ptr"},
    {"cxx-cycle", "shop.cc", .description = "a callback holds its own shared_ptr"},
    {"sqlite-statements", "queries.c", .description = "statements are never finalized"},
    {"callers", "patterns.c", .description = "one leak whose caller changes every 7 s"},
    {"two-leaks", "patterns.c", .description = "two leaks under one wrapper"},
    {"cache-and-leak", "patterns.c", .description = "a leak beside a larger cache"},
    {"owner", "patterns.c", "a lost object owns many blocks", .functions = " document_parse "},
    {"threads", "patterns.c", .description = "threads that never exit"},
    {"workers", "patterns.c", "one leak in four forked workers", .follow = true},
    {"slow", "patterns.c", .description = "8 KiB/s"},
    {"high_rate", "patterns.c", "up to 60 MiB/s", .high_rate = true},
};
