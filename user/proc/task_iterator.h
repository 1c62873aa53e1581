/* Runs a BPF task iterator on one thread or one process. */
#pragma once

#include <sys/types.h>

struct bpf_program;

/* The program returns its output in its global variables. It sees no task if tid has exited. */
[[nodiscard]] int task_iterator_run(const struct bpf_program *program, pid_t tid);
/* Runs it once for each thread of process pid. */
[[nodiscard]] int task_iterator_run_process(const struct bpf_program *program, pid_t pid);
