#include "proc/seccomp_copy.h"

#include <errno.h>
#include <pthread.h>

#include "proc/task_iterator.h"
#include "seccomp.skel.h"

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the program's variables */
static struct seccomp_bpf *program;

/* An unprivileged tracer is expected to fail here, so libbpf's messages are suppressed. */
static void load_program(void) {
    libbpf_print_fn_t previous = libbpf_set_print(nullptr);
    program = seccomp_bpf__open_and_load();
    (void)libbpf_set_print(previous);
}

void seccomp_copy_prepare(void) {
    (void)pthread_once(&once, load_program);
}

static int copy_next_filter(pid_t tid, struct seccomp_filters *filters) {
    program->bss->length = 0;
    int status = task_iterator_run(program->progs.copy_filter, tid);
    if (status < 0)
        return status;
    size_t length = program->bss->length;
    if (length == 0)
        return -ENODATA;
    struct sock_filter *steps = mem_alloc(length, sizeof(*steps));
    memcpy(steps, program->bss->steps, length * sizeof(*steps));
    array_push(&filters->programs, (struct sock_fprog){(unsigned short)length, steps});
    return 0;
}

int seccomp_copy_filters(pid_t tid, struct seccomp_filters *filters) {
    seccomp_copy_prepare();
    if (!program)
        return -EPERM;
    (void)pthread_mutex_lock(&lock);
    program->bss->cursor = 0;
    int status = copy_next_filter(tid, filters);
    while (status == 0 && program->bss->cursor)
        status = copy_next_filter(tid, filters);
    (void)pthread_mutex_unlock(&lock);
    return status;
}
