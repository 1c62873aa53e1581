#pragma once

#include <pthread.h>

/* Starts a named thread with all signals blocked. */
[[nodiscard]] int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);
