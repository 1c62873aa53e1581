/* Runs a job on numbered threads. Thread N is named task-N; a barrier starts all jobs together. */
#pragma once

#include <pthread.h>
#include <sys/prctl.h>

#include "workload.h"

enum {
    THREAD_GROUP_MAX = 1000
};

typedef void thread_group_job(long number, const long *arg);

static struct {
    pthread_t threads[THREAD_GROUP_MAX];
    pthread_barrier_t ready;
    thread_group_job *job;
    long size, arg[WORKLOAD_MAX_ARGUMENTS];
} thread_group;

static inline void *thread_group_run_job(void *number) {
    char name[16];
    snprintf(name, sizeof(name), "task-%hu", (unsigned short)(long)number);
    prctl(PR_SET_NAME, name);
    pthread_barrier_wait(&thread_group.ready);
    thread_group.job((long)number, thread_group.arg);
    return nullptr;
}

static inline void thread_group_start(long size, thread_group_job *job, const long *arg) {
    REQUIRE(size <= THREAD_GROUP_MAX);
    thread_group.size = size;
    thread_group.job = job;
    memcpy(thread_group.arg, arg, sizeof(thread_group.arg));
    pthread_barrier_init(&thread_group.ready, nullptr, (unsigned)size);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 256 << 10);
    for (long i = 0; i < size; i++)
        REQUIRE(pthread_create(&thread_group.threads[i], &attributes, thread_group_run_job, (void *)i) == 0);
}

static inline long thread_group_join(void) {
    for (long i = 0; i < thread_group.size; i++)
        REQUIRE(pthread_join(thread_group.threads[i], nullptr) == 0);
    pthread_barrier_destroy(&thread_group.ready);
    return 0;
}

static inline long thread_group_run(long size, thread_group_job *job, const long *arg) {
    thread_group_start(size, job, arg);
    return thread_group_join();
}
