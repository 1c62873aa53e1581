#include "backend/probes/closer.h"

#include <pthread.h>

#include "base/thread.h"

/* Each close waits for RCU grace periods, which concurrent closes share. */
constexpr int MAX_WORKERS = 64;
constexpr int MAX_QUEUED = 64;

struct closer {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    ARRAY(struct links *) queue;
    pthread_t workers[MAX_WORKERS];
    size_t worker_count, busy_count;
    bool is_stopping;
};

struct closer *closer_new(void) {
    struct closer *closer = mem_new(struct closer);
    pthread_mutex_init(&closer->lock, nullptr);
    pthread_cond_init(&closer->changed, nullptr);
    return closer;
}

void closer_free(struct closer *closer) {
    if (!closer)
        return;
    pthread_mutex_lock(&closer->lock);
    closer->is_stopping = true;
    pthread_cond_broadcast(&closer->changed);
    pthread_mutex_unlock(&closer->lock);
    for (size_t i = 0; i < closer->worker_count; i++)
        pthread_join(closer->workers[i], nullptr);
    free(closer->queue.items);
    free(closer);
}

static void *run_worker(void *argument) {
    struct closer *closer = argument;
    pthread_mutex_lock(&closer->lock);
    while (closer->queue.count || !closer->is_stopping) {
        if (!closer->queue.count) {
            pthread_cond_wait(&closer->changed, &closer->lock);
            continue;
        }
        struct links *links = closer->queue.items[--closer->queue.count];
        closer->busy_count++;
        pthread_mutex_unlock(&closer->lock);
        links_free(links);
        pthread_mutex_lock(&closer->lock);
        closer->busy_count--;
        pthread_cond_broadcast(&closer->changed);
    }
    pthread_mutex_unlock(&closer->lock);
    return nullptr;
}

void closer_enqueue(struct closer *closer, struct links *links) {
    if (!links)
        return;
    links_retire(links);
    pthread_mutex_lock(&closer->lock);
    while (closer->queue.count >= MAX_QUEUED)
        pthread_cond_wait(&closer->changed, &closer->lock);
    if (closer->worker_count < MAX_WORKERS &&
        closer->queue.count + closer->busy_count >= closer->worker_count &&
        thread_start(&closer->workers[closer->worker_count], "unfreed-close", run_worker, closer) == 0)
        closer->worker_count++;
    if (closer->worker_count)
        array_push(&closer->queue, take_ptr(links));
    pthread_cond_broadcast(&closer->changed);
    pthread_mutex_unlock(&closer->lock);
    links_free(links);
}

void closer_wait(struct closer *closer) {
    pthread_mutex_lock(&closer->lock);
    while (closer->queue.count || closer->busy_count)
        pthread_cond_wait(&closer->changed, &closer->lock);
    pthread_mutex_unlock(&closer->lock);
}
