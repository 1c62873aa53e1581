/* Predicts whether a thread's seccomp filters allow a system call, by interpreting them. */
#pragma once

#include <linux/filter.h>
#include <stdint.h>
#include <sys/types.h>

#include "arch/thread.h"
#include "base/error.h"
#include "base/memory.h"

struct seccomp_filters {
    ARRAY(struct sock_fprog) programs;
};

/* The thread must be in a ptrace stop. A thread without filters gives an empty list. */
[[nodiscard]] int seccomp_filters_read(pid_t tid, struct seccomp_filters *filters, struct error *error);
void seccomp_filters_clear(struct seccomp_filters *filters);

/*
 * The kernel resumes an interrupted sleep with restart_syscall, which an allow-list may omit. Unless it is
 * provably allowed, makes stopped thread tid repeat its original call instead.
 */
void seccomp_avoid_restart_syscall(pid_t tid);

/*
 * Returns true only if every filter allows call for any instruction pointer and any value of its unknown
 * arguments.
 */
bool seccomp_filters_allow(const struct seccomp_filters *filters, const struct system_call *call);
