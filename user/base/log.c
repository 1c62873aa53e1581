#include "base/log.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/thread.h"

/* Long enough that a line is nearly always written before its caller's next output. */
constexpr uint64_t WRITE_TIMEOUT_NS = 100 * NS_PER_MS;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool started, stalled;
    size_t size, dropped_count;
    char text[256 * KIB];
} log_queue = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

/* Returns the bytes consumed; on a write error, discards all size bytes. */
static size_t write_partial(const char *text, size_t size) {
    ssize_t written = TEMP_FAILURE_RETRY(write(STDERR_FILENO, text, size));
    return written > 0 ? (size_t)written : size;
}

static void *run_writer(void *unused) {
    pthread_mutex_lock(&log_queue.lock);
    for (;;) {
        while (!log_queue.size)
            pthread_cond_wait(&log_queue.changed, &log_queue.lock);
        size_t size = log_queue.size;
        pthread_mutex_unlock(&log_queue.lock);
        size = write_partial(log_queue.text, size);
        pthread_mutex_lock(&log_queue.lock);
        log_queue.size -= size;
        memmove(log_queue.text, log_queue.text + size, log_queue.size);
        if (!log_queue.size && log_queue.dropped_count) {
            log_queue.size =
                (size_t)snprintf(log_queue.text, sizeof(log_queue.text),
                                 "unfreed: warning: %zu log lines were dropped while stderr was blocked\n",
                                 log_queue.dropped_count);
            log_queue.dropped_count = 0;
        }
        log_queue.stalled &= log_queue.size != 0;
        pthread_cond_broadcast(&log_queue.changed);
    }
    return unused;
}

void log_start_writer(void) {
    pthread_t writer;
    pthread_mutex_lock(&log_queue.lock);
    if (!log_queue.started && thread_start(&writer, "unfreed-log", run_writer, nullptr) == 0)
        log_queue.started = pthread_detach(writer) == 0;
    pthread_mutex_unlock(&log_queue.lock);
}

static void enqueue_text(const char *text, uint64_t timeout_ns) {
    size_t size = strlen(text);
    const struct timespec deadline = ns_to_timespec(clock_now_ns() + timeout_ns);
    pthread_mutex_lock(&log_queue.lock);
    if (!log_queue.started) {
        (void)fputs(text, stderr);
    } else if (size > sizeof(log_queue.text) - log_queue.size) {
        log_queue.dropped_count++;
    } else {
        memcpy(log_queue.text + log_queue.size, text, size);
        log_queue.size += size;
        pthread_cond_broadcast(&log_queue.changed);
        while (timeout_ns && log_queue.size && !log_queue.stalled)
            log_queue.stalled = pthread_cond_clockwait(&log_queue.changed, &log_queue.lock, CLOCK_MONOTONIC,
                                                       &deadline) != 0 &&
                                log_queue.size;
    }
    pthread_mutex_unlock(&log_queue.lock);
}

void log_write_raw(const char *text) {
    enqueue_text(text, 0);
}

void log_flush(void) {
    pthread_mutex_lock(&log_queue.lock);
    while (log_queue.size)
        pthread_cond_wait(&log_queue.changed, &log_queue.lock);
    pthread_mutex_unlock(&log_queue.lock);
}

[[gnu::format(printf, 2, 0)]] static void log_line(const char *label, const char *format, va_list arguments) {
    int saved_errno = errno;
    char raw[2048];
    char printable[2 * sizeof(raw)];
    char line[sizeof(printable) + 32];
    (void)vsnprintf(raw, sizeof(raw), format, arguments);
    text_escape(printable, sizeof(printable), raw);
    (void)snprintf(line, sizeof(line), "unfreed: %s%s\n", label, printable);
    enqueue_text(line, WRITE_TIMEOUT_NS);
    errno = saved_errno;
}

#define DEFINE_LOG(name, label, enabled)                                                                     \
    void name(const char *format, ...) {                                                                     \
        if (!(enabled))                                                                                      \
            return;                                                                                          \
        va_list arguments;                                                                                   \
        va_start(arguments, format);                                                                         \
        log_line(label, format, arguments);                                                                  \
        va_end(arguments);                                                                                   \
    }

DEFINE_LOG(log_info, "", 1)
DEFINE_LOG(log_warning, "warning: ", 1)
DEFINE_LOG(log_error, "error: ", 1)
DEFINE_LOG(log_debug, "debug: ", getenv("UNFREED_DEBUG"))
