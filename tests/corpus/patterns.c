/* Leaking and non-leaking allocation patterns in C. Nearly all allocations go through xmalloc(). */
#include <pthread.h>

#include "load.h"

#define FUNCTION static __attribute__((noinline))

FUNCTION void *xmalloc(size_t size) {
    void *block = malloc(size);
    touch_block(block, size);
    return block;
}

/* Allocates short-lived blocks as background load. */
FUNCTION void serve_requests(size_t tick) {
    for (size_t i = 0; i < 10; i++)
        free(xmalloc(100 + (tick + i) % 50 * 100));
}

FUNCTION void log_event(void) {
    for (int i = 0; i < 16; i++, leaked += 3000)
        xmalloc(3000); /* cause: callers */
}

#define CALLER(name, size)                                                                                   \
    FUNCTION void name(void) {                                                                               \
        log_event();                                                                                         \
        free(xmalloc(size));                                                                                 \
    }
CALLER(on_login, 10)
CALLER(on_search, 20)
CALLER(on_order, 30)
CALLER(on_refund, 40)
CALLER(on_review, 50)
CALLER(on_logout, 60)

static void tick_callers(size_t tick) {
    static void (*const handlers[])(void) = {on_login, on_search, on_order, on_refund, on_review, on_logout};
    serve_requests(tick);
    handlers[tick / 7 / TICKS_PER_S % 6]();
}

FUNCTION void read_body(void) {
    for (int i = 0; i < 16; i++, leaked += 4000)
        xmalloc(4000); /* cause: two-leaks */
}

FUNCTION void format_error(void) {
    for (int i = 0; i < 30; i++, leaked_second += 1000)
        xmalloc(1000); /* second cause: two-leaks */
}

static void tick_two_leaks(size_t tick) {
    serve_requests(tick);
    read_body();
    if (tick % 5 != 0)
        format_error();
}

/* 64 MiB, full from the first tick. Each entry is replaced after 26 seconds. */
FUNCTION void cache_refresh(void) {
    static void *entries[8192];
    static size_t oldest;
    for (int missing = entries[0] ? 16 : 8192; missing > 0; missing--, oldest = (oldest + 1) % 8192) {
        free(entries[oldest]);
        entries[oldest] = xmalloc(8192);
    }
}

static void tick_lru(size_t tick) {
    serve_requests(tick);
    cache_refresh();
}

FUNCTION void write_audit_record(void) {
    for (int i = 0; i < 16; i++, leaked += 2000)
        xmalloc(2000); /* cause: cache-and-leak */
}

static void tick_cache_and_leak(size_t tick) {
    tick_lru(tick);
    write_audit_record();
}

struct document {
    char *title, *index, **rows;
};

FUNCTION char *row_parse(size_t number) {
    return xmalloc(200 + number % 2 * 200);
}

FUNCTION char *index_build(void) {
    return xmalloc(6000);
}

FUNCTION struct document *document_parse(void) {
    struct document *document = xmalloc(sizeof(*document));
    document->title = xmalloc(4000);
    document->rows = xmalloc(24 * sizeof(char *));
    for (size_t i = 0; i < 24; i += 2) {
        document->rows[i] = row_parse(i);
        document->rows[i + 1] = row_parse(i + 1);
    }
    document->index = index_build();
    return document;
}

static void tick_owner(size_t tick) {
    serve_requests(tick);
    for (int i = 0; i < 3; i++) {
        document_parse(); /* cause: owner */
        leaked += sizeof(struct document) + 4000 + 24 * (sizeof(char *) + 300) + 6000;
    }
}

/* Most of each stack is used, so that its resident and its mapped size are both correct answers. */
enum {
    STACK_BYTES = 256 << 10,
    STACK_USED = 232 << 10
};

static void *wait_for_reply(void *unused) {
    char buffer[STACK_USED];
    touch_block(buffer, sizeof(buffer));
    pause();
    return unused;
}

static void tick_threads(size_t tick) {
    serve_requests(tick);
    if (tick % 5 != 0)
        return;
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    if (pthread_create(&thread, &attributes, wait_for_reply, nullptr) == 0) /* cause: threads */
        leaked += STACK_BYTES;
    pthread_attr_destroy(&attributes);
}

FUNCTION void run_worker(int jobs) {
    for (char job; read(jobs, &job, 1) == 1;) {
        serve_requests(0);
        xmalloc(12000); /* cause: workers */
    }
    _exit(0);
}

static void tick_workers(size_t tick) {
    static int pipes[4][2];
    for (int i = 0; i < 4; i++) {
        if (tick == 0 && pipe(pipes[i]) == 0 && fork() == 0) {
            for (int k = 0; k <= i; k++)
                close(pipes[k][1]);
            run_worker(pipes[i][0]);
        }
        if (write(pipes[i][1], "j", 1) == 1)
            leaked += 12000;
    }
}

static void tick_slow(size_t tick) {
    serve_requests(tick);
    if (tick % 4 == 0) {
        xmalloc(1600); /* cause: slow */
        leaked += 1600;
    }
}

static void tick_high_rate(size_t tick) {
    serve_requests(tick);
    for (int i = 0; i < 48 && leaked < 3UL << 30; i++, leaked += 64 << 10)
        xmalloc(64 << 10); /* cause: high_rate */
}

/* 400 connections, each with a buffer of random size, closed and reopened in random order. */
static void tick_pool(size_t tick) {
    static void *buffers[400];
    static unsigned seed = 1;
    serve_requests(tick);
    for (size_t i = 0; i < (tick == 0 ? 400 : 2); i++) {
        size_t slot = tick == 0 ? i : (size_t)rand_r(&seed) % 400;
        free(buffers[slot]);
        buffers[slot] = xmalloc(16000 + (size_t)rand_r(&seed) % 32000);
    }
}

/* A batch that is flushed every 10 seconds. */
static void tick_sawtooth(size_t tick) {
    static void *batch[10 * TICKS_PER_S];
    size_t count = tick % (sizeof(batch) / sizeof(*batch));
    serve_requests(tick);
    for (size_t i = 0; count == 0 && i < sizeof(batch) / sizeof(*batch); i++)
        free(batch[i]);
    batch[count] = xmalloc(32000);
}

int main(int argc, char **argv) {
    static const struct load loads[] = {
        {"callers", tick_callers}, {"two-leaks", tick_two_leaks}, {"cache-and-leak", tick_cache_and_leak},
        {"owner", tick_owner},     {"threads", tick_threads},     {"workers", tick_workers},
        {"slow", tick_slow},       {"high_rate", tick_high_rate}, {"lru", tick_lru},
        {"pool", tick_pool},       {"sawtooth", tick_sawtooth},   {nullptr, nullptr}};
    return load_run(argv[argc - 1], loads);
}
