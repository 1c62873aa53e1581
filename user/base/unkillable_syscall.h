/*
 * System calls that must complete even if this process is killed.
 *
 * With SIGKILL pending, the kernel cannot write to another process's memory. It then aborts a uprobe
 * insertion or removal and leaves the breakpoints in the target permanently. So a short-lived child makes
 * such calls. The child shares our memory and descriptors, but not our signals or process group.
 */
#pragma once

#include <stdint.h>

constexpr int UNKILLABLE_ARGUMENTS = 5;

/* Returns the call's result or a negative errno. If clone() fails, makes the call directly. */
[[nodiscard]] int unkillable_syscall(long number, const uintptr_t arguments[UNKILLABLE_ARGUMENTS]);
void unkillable_close(int fd);
