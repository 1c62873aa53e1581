/*
 * Each hide_ step allocates one block and gives its only pointer to the kernel. After `release` the kernel
 * has dropped every pointer, so every block is unreachable.
 */
#include <linux/aio_abi.h>
#include <linux/futex.h>
#include <linux/io_uring.h>
#include <mqueue.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>

#include "workload.h"

enum {
    BLOCK = 200,
    RING_ENTRIES = 8
};

static timer_t timer;
static mqd_t queue;
static aio_context_t aio_context;
static int idle_pipe[2]; /* nothing is written to it */
static struct {
    int fd;
    struct io_uring_params parameters;
    char *rings;
    struct io_uring_sqe *entries;
} ring;

static FRAME void clear_stack(void) {
    char padding[16 * 1024];
    explicit_bzero(padding, sizeof(padding));
}

/* Defines a step whose body receives the block in a frame that is cleared afterwards. */
#define HIDE(name)                                                                                           \
    static FRAME void name##_body(void *block);                                                              \
    STEP(name) {                                                                                             \
        name##_body(calloc(1, BLOCK));                                                                       \
        clear_stack();                                                                                       \
        return 0;                                                                                            \
    }                                                                                                        \
    static void name##_body(void *block)

HIDE(hide_in_timer) {
    struct sigevent event = {.sigev_signo = SIGALRM, .sigev_value.sival_ptr = block};
    REQUIRE(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
}

static sigset_t get_queued_signals(void) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGRTMIN);
    return signals;
}

HIDE(hide_in_pending_signal) {
    sigset_t signals = get_queued_signals();
    REQUIRE(sigprocmask(SIG_BLOCK, &signals, nullptr) == 0);
    REQUIRE(sigqueue(getpid(), SIGRTMIN, (union sigval){.sival_ptr = block}) == 0);
}

HIDE(hide_in_robust_list) {
    REQUIRE(syscall(SYS_set_robust_list, block, sizeof(struct robust_list_head)) == 0);
}

HIDE(hide_in_tid_address) {
    syscall(SYS_set_tid_address, block);
}

HIDE(hide_in_mq_notify) {
    char name[32];
    snprintf(name, sizeof(name), "/kernel_roots.%d", getpid());
    queue = mq_open(name, O_CREAT | O_EXCL | O_RDWR, 0600, nullptr);
    REQUIRE(queue >= 0 && mq_unlink(name) == 0);
    REQUIRE(mq_notify(queue, &(struct sigevent){.sigev_signo = SIGALRM, .sigev_value.sival_ptr = block}) ==
            0);
}

static void submit_aio_poll(void *block, int fd, unsigned events) {
    struct iocb request = {.aio_data = (uintptr_t)block,
                           .aio_lio_opcode = IOCB_CMD_POLL,
                           .aio_fildes = (unsigned)fd,
                           .aio_buf = events};
    REQUIRE(aio_context || syscall(SYS_io_setup, RING_ENTRIES, &aio_context) == 0);
    REQUIRE(syscall(SYS_io_submit, aio_context, 1, &(struct iocb *){&request}) == 1);
}

HIDE(hide_in_aio_request) {
    submit_aio_poll(block, idle_pipe[0], POLLIN);
}

HIDE(hide_in_aio_completion) {
    submit_aio_poll(block, idle_pipe[1], POLLOUT);
}

static void *map_ring(size_t size, off_t offset) {
    void *address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, ring.fd, offset);
    REQUIRE(address != MAP_FAILED);
    return address;
}

/* Returns 0 if io_uring is disabled or missing. */
STEP(open_ring) {
    ring.fd = (int)syscall(SYS_io_uring_setup, RING_ENTRIES, &ring.parameters);
    if (ring.fd < 0)
        return 0;
    ring.rings = map_ring(ring.parameters.sq_off.array + RING_ENTRIES * sizeof(unsigned), IORING_OFF_SQ_RING);
    ring.entries = map_ring(RING_ENTRIES * sizeof(*ring.entries), IORING_OFF_SQES);
    return 1;
}

static unsigned *get_ring_field(unsigned offset) {
    return (unsigned *)(void *)(ring.rings + offset);
}

/* Clears the entry afterwards, as its reuse would. */
static void submit_ring_entry(struct io_uring_sqe entry) {
    unsigned *tail = get_ring_field(ring.parameters.sq_off.tail);
    get_ring_field(ring.parameters.sq_off.array)[*tail % RING_ENTRIES] = 0;
    ring.entries[0] = entry;
    ++*tail;
    REQUIRE(syscall(SYS_io_uring_enter, ring.fd, 1, 0, 0, nullptr, 0) == 1);
    explicit_bzero(ring.entries, sizeof(entry));
}

HIDE(hide_in_ring_user_data) {
    submit_ring_entry((struct io_uring_sqe){.opcode = IORING_OP_POLL_ADD,
                                            .fd = idle_pipe[0],
                                            .poll32_events = POLLIN,
                                            .user_data = (uintptr_t)block});
}

HIDE(hide_in_ring_read_buffer) {
    submit_ring_entry((struct io_uring_sqe){
        .opcode = IORING_OP_READ, .fd = idle_pipe[0], .addr = (uintptr_t)block, .len = BLOCK});
}

HIDE(hide_in_ring_timeout) {
    static const struct __kernel_timespec hour = {.tv_sec = 3600};
    submit_ring_entry((struct io_uring_sqe){
        .opcode = IORING_OP_TIMEOUT, .addr = (uintptr_t)&hour, .len = 1, .user_data = (uintptr_t)block});
}

HIDE(hide_in_ring_completion) {
    submit_ring_entry((struct io_uring_sqe){.opcode = IORING_OP_NOP, .user_data = (uintptr_t)block});
}

HIDE(hide_in_ring_registered_buffer) {
    REQUIRE(syscall(SYS_io_uring_register, ring.fd, IORING_REGISTER_BUFFERS, &(struct iovec){block, BLOCK},
                    1) == 0);
}

STEP(release) {
    sigset_t signals = get_queued_signals();
    REQUIRE(syscall(SYS_rt_sigtimedwait, &signals, nullptr, nullptr, sizeof(uint64_t)) == SIGRTMIN);
    REQUIRE(timer_delete(timer) == 0 && mq_notify(queue, nullptr) == 0);
    REQUIRE(syscall(SYS_set_robust_list, nullptr, sizeof(struct robust_list_head)) == 0);
    syscall(SYS_set_tid_address, nullptr);
    REQUIRE(syscall(SYS_io_destroy, aio_context) == 0);
    close(ring.fd);
    clear_stack();
    return 0;
}

int main(void) {
    REQUIRE(pipe(idle_pipe) == 0);
    return workload_serve();
}
