/* libdebuginfod is loaded on demand, as in libdw, since it depends on libcurl and 30 other libraries. */
#include "symbols/downloads.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "symbols/elf_file.h"
#include "symbols/root.h"

/* A transfer detects cancellation within a second, but a DNS lookup may not. */
#define STOP_WAIT_S 2

struct client;

struct library {
    struct client *(*begin)(void);
    void (*end)(struct client *client);
    void (*set_progressfn)(struct client *client,
                           int (*progress)(struct client *client, long done, long total));
    int (*find_debuginfo)(struct client *client, const char *build_id, int length, char **path);
};

struct download {
    struct build_id id, supplement_id;
    char *path, *supplement_path; /* in the client's cache; nullptr until downloaded */
};

struct downloads {
    struct library library;
    pthread_t thread;
    atomic_bool stopping;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    ARRAY(struct download) list;
    size_t finished_count; /* list entries below this index are done */
};

static thread_local struct downloads *thread_downloads;

static int should_cancel(struct client *client, long done, long total) {
    (void)client;
    (void)done;
    (void)total;
    return thread_downloads->stopping;
}

static char *fetch_file(struct downloads *downloads, struct client *client, const struct build_id *id,
                        struct build_id *supplement) {
    char *path = nullptr;
    auto_close int fd = client ? downloads->library.find_debuginfo(client, id->hex, 0, &path) : -ENOMEM;
    if (fd < 0) {
        log_debug("debuginfod has no file for %s: %s", id->hex, strerror(-fd));
        return nullptr;
    }
    scoped(elf_end) Elf *elf = supplement ? elf_file_open(fd) : nullptr;
    if (elf)
        (void)elf_file_get_supplement(elf, supplement);
    return path;
}

static void *run_download_thread(void *context) {
    struct downloads *downloads = thread_downloads = context;
    struct client *client = downloads->library.begin();
    if (client)
        downloads->library.set_progressfn(client, should_cancel);
    (void)pthread_mutex_lock(&downloads->lock);
    while (!downloads->stopping) {
        if (downloads->finished_count == downloads->list.count) {
            (void)pthread_cond_wait(&downloads->changed, &downloads->lock);
            continue;
        }
        struct download download = downloads->list.items[downloads->finished_count];
        (void)pthread_mutex_unlock(&downloads->lock);
        download.path = fetch_file(downloads, client, &download.id, &download.supplement_id);
        if (download.supplement_id.hex[0])
            download.supplement_path = fetch_file(downloads, client, &download.supplement_id, nullptr);
        (void)pthread_mutex_lock(&downloads->lock);
        downloads->list.items[downloads->finished_count++] = download;
        (void)pthread_cond_broadcast(&downloads->changed);
    }
    (void)pthread_mutex_unlock(&downloads->lock);
    if (client)
        downloads->library.end(client);
    return nullptr;
}

static bool load_library(struct library *library) {
    void *handle = dlopen("libdebuginfod.so.1", RTLD_NOW);
    if (!handle)
        return false;
    library->begin = dlsym(handle, "debuginfod_begin");
    library->end = dlsym(handle, "debuginfod_end");
    library->set_progressfn = dlsym(handle, "debuginfod_set_progressfn");
    library->find_debuginfo = dlsym(handle, "debuginfod_find_debuginfo");
    return library->begin && library->end && library->set_progressfn && library->find_debuginfo;
}

struct downloads *downloads_new(void) {
    const char *servers = getenv("DEBUGINFOD_URLS");
    if (!servers || !servers[strspn(servers, " ")])
        return nullptr;
    auto_free struct downloads *downloads = mem_new(struct downloads);
    if (!load_library(&downloads->library)) {
        log_warning(
            "DEBUGINFOD_URLS is set, but libdebuginfod.so.1 cannot be loaded; install libdebuginfod1");
        return nullptr;
    }
    (void)pthread_mutex_init(&downloads->lock, nullptr);
    (void)pthread_cond_init(&downloads->changed, nullptr);

    int status = thread_start(&downloads->thread, "debuginfod", run_download_thread, downloads);
    if (status == 0)
        return take_ptr(downloads);
    log_warning("cannot start a thread for debuginfod: %s", strerror(-status));
    return nullptr;
}

void downloads_free(struct downloads *downloads) {
    if (!downloads)
        return;
    (void)pthread_mutex_lock(&downloads->lock);
    downloads->stopping = true;
    (void)pthread_cond_broadcast(&downloads->changed);
    (void)pthread_mutex_unlock(&downloads->lock);
    struct timespec deadline = {.tv_sec = time(nullptr) + 1 + STOP_WAIT_S};
    if (pthread_timedjoin_np(downloads->thread, nullptr, &deadline) != 0) {
        (void)pthread_detach(downloads->thread); /* leak downloads, which the thread still uses */
        return;
    }
    for (size_t i = 0; i < downloads->list.count; i++) {
        free(downloads->list.items[i].path);
        free(downloads->list.items[i].supplement_path);
    }
    free(downloads->list.items);
    (void)pthread_cond_destroy(&downloads->changed);
    (void)pthread_mutex_destroy(&downloads->lock);
    free(downloads);
}

/* Returns list.count if build_id was never requested. */
static size_t find_index(const struct downloads *downloads, const char *build_id) {
    size_t i = 0;
    while (i < downloads->list.count && strcmp(downloads->list.items[i].id.hex, build_id) != 0)
        i++;
    return i;
}

void downloads_request(struct downloads *downloads, const char *build_id) {
    struct download download = {0};
    (void)snprintf(download.id.hex, sizeof(download.id.hex), "%s", build_id);
    (void)pthread_mutex_lock(&downloads->lock);
    if (find_index(downloads, build_id) == downloads->list.count)
        array_push(&downloads->list, download);
    (void)pthread_cond_broadcast(&downloads->changed);
    (void)pthread_mutex_unlock(&downloads->lock);
}

void downloads_wait(struct downloads *downloads, uint64_t deadline_ns) {
    struct timespec deadline = ns_to_timespec(deadline_ns);
    (void)pthread_mutex_lock(&downloads->lock);
    while (downloads->finished_count < downloads->list.count &&
           pthread_cond_clockwait(&downloads->changed, &downloads->lock, CLOCK_MONOTONIC, &deadline) == 0)
        continue;
    (void)pthread_mutex_unlock(&downloads->lock);
}

bool downloads_is_pending(struct downloads *downloads, const char *build_id) {
    (void)pthread_mutex_lock(&downloads->lock);
    size_t index = find_index(downloads, build_id);
    bool pending = index >= downloads->finished_count && index < downloads->list.count;
    (void)pthread_mutex_unlock(&downloads->lock);
    return pending;
}

int downloads_open(struct downloads *downloads, const char *build_id) {
    if (!downloads)
        return -ENOENT;
    const char *path = nullptr;
    (void)pthread_mutex_lock(&downloads->lock);
    for (size_t i = 0; i < downloads->finished_count && !path; i++) {
        const struct download *download = &downloads->list.items[i];
        if (strcmp(download->id.hex, build_id) == 0)
            path = download->path;
        else if (strcmp(download->supplement_id.hex, build_id) == 0)
            path = download->supplement_path;
    }
    (void)pthread_mutex_unlock(&downloads->lock);
    return path ? open_regular_file(path) : -ENOENT;
}
