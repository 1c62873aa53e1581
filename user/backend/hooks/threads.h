/* The addresses at which the threads of a paused process will resume. */
#pragma once

#include "arch/thread.h"
#include "backend/hooks/memory.h"
#include "proc/pause.h"

struct paused_thread {
    pid_t tid;
    struct thread_context context;
};

struct paused_threads {
    ARRAY(struct paused_thread) list; /* those in a ptrace stop */
    ARRAY(uint64_t) interrupted;      /* where active signal handlers and blocked system calls return to */
};

/* -ENOEXEC for a thread that is not in 64-bit mode. */
[[nodiscard]] int threads_read(const struct pause *pause, const struct maps *maps, int memory,
                               struct paused_threads *threads);
void threads_clear(struct paused_threads *threads);

bool threads_will_return_to(const struct paused_threads *threads, struct address_range code);
/* Whether a thread is in `code` now, or will be when a signal handler or a system call returns. */
bool threads_are_executing(const struct paused_threads *threads, struct address_range code);
[[nodiscard]] int thread_set_ip(struct paused_thread *thread, uint64_t address);
