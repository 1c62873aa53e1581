#pragma once

#include <stdint.h>
#include <time.h>

#define NS_PER_MS 1000000ULL
#define NS_PER_S 1000000000ULL

/* Reads CLOCK_MONOTONIC, the clock of BPF event timestamps. */
static inline uint64_t clock_now_ns(void) {
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

static inline struct timespec ns_to_timespec(uint64_t ns) {
    return (struct timespec){(time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S)};
}

static inline double ns_to_s(uint64_t ns) {
    return (double)ns / (double)NS_PER_S;
}

static inline uint64_t timespec_to_ns(struct timespec time) {
    return (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec;
}

static inline uint64_t clock_realtime_ns(void) {
    struct timespec time;
    (void)clock_gettime(CLOCK_REALTIME, &time);
    return timespec_to_ns(time);
}

static inline uint64_t clock_thread_cpu_ns(void) {
    struct timespec time;
    (void)clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return timespec_to_ns(time);
}
