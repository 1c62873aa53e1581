/* Blocks one thread in each kind of system call, and checks the results and the deadlines. */
#include <linux/aio_abi.h>
#include <linux/futex.h>
#include <linux/io_uring.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/sem.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>

#include "workload.h"

constexpr int TRANSFER_BYTES = 1 << 20;
constexpr int PREFIX_BYTES = 100;
constexpr int MAX_DELAY_MS = 50;

static char source[TRANSFER_BYTES];
static int timeout_ms;
static struct timespec timeout;
static atomic_int started_count, finished_count;

static long get_time_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

static void sleep_until(long time_ms) {
    const struct timespec time = {time_ms / 1000, time_ms % 1000 * 1'000'000};
    REQUIRE(clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, nullptr) == 0);
}

static pthread_t start_thread(void *(*run)(void *), void *argument) {
    pthread_t thread;
    REQUIRE(pthread_create(&thread, nullptr, run, argument) == 0);
    return thread;
}

static int open_timed_socket(int option) {
    int fds[2];
    const struct timeval value = {timeout.tv_sec, timeout.tv_nsec / 1000};
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, fds) == 0);
    while (send(fds[0], source, sizeof(source), MSG_DONTWAIT) > 0)
        continue;
    REQUIRE(setsockopt(fds[0], SOL_SOCKET, option, &value, sizeof(value)) == 0);
    return fds[0];
}

static long call_accept(void) {
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    const struct timeval value = {timeout.tv_sec, timeout.tv_nsec / 1000};
    /* An address of only the family binds to an unused abstract name. */
    REQUIRE(bind(fd, &(struct sockaddr){.sa_family = AF_UNIX}, sizeof(sa_family_t)) == 0);
    REQUIRE(listen(fd, 1) == 0 && setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &value, sizeof(value)) == 0);
    return accept(fd, nullptr, nullptr);
}

static long call_sigtimedwait(void) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    return sigtimedwait(&set, nullptr, &timeout);
}

static long call_semtimedop(void) {
    int id = semget(IPC_PRIVATE, 1, 0600);
    long result = semtimedop(id, &(struct sembuf){.sem_op = -1}, 1, &timeout);
    int code = errno;
    semctl(id, 0, IPC_RMID);
    errno = code;
    return result;
}

static long call_io_getevents(void) {
    aio_context_t context = 0;
    REQUIRE(syscall(SYS_io_setup, 1, &context) == 0);
    return syscall(SYS_io_getevents, context, 1, 1, &(struct io_event){}, &timeout);
}

static long call_io_uring_enter(void) {
    long ring = syscall(SYS_io_uring_setup, 1, &(struct io_uring_params){});
    const struct io_uring_getevents_arg argument = {.ts = (uintptr_t)&timeout};
    return syscall(SYS_io_uring_enter, ring, 0, 1, IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG, &argument,
                   sizeof(argument));
}

struct peer {
    int fds[2];
    bool sends;
    long due_ms;
};

/* Lets the transfer finish at its deadline. */
static void *run_peer(void *context) {
    const struct peer *peer = context;
    char buffer[1 << 16];
    sleep_until(peer->due_ms);
    if (peer->sends)
        (void)!send(peer->fds[0], source, TRANSFER_BYTES - PREFIX_BYTES, MSG_NOSIGNAL);
    while (!peer->sends && read(peer->fds[0], buffer, sizeof(buffer)) > 0)
        continue;
    return nullptr;
}

/* Returns a descriptor on which a transfer of TRANSFER_BYTES blocks after its first part. */
static int open_slow_channel(bool is_pipe, bool peer_sends) {
    struct peer *peer = malloc(sizeof(*peer));
    *peer = (struct peer){.sends = peer_sends, .due_ms = get_time_ms() + timeout_ms};
    REQUIRE((is_pipe ? pipe(peer->fds) : socketpair(AF_UNIX, SOCK_STREAM, 0, peer->fds)) == 0);
    REQUIRE(!peer_sends || write(peer->fds[0], source, PREFIX_BYTES) == PREFIX_BYTES);
    start_thread(run_peer, peer);
    return peer->fds[1];
}

static long call_sendfile(void) {
    int file = memfd_create("source", 0);
    REQUIRE(ftruncate(file, TRANSFER_BYTES) == 0);
    return sendfile(open_slow_channel(false, false), file, nullptr, TRANSFER_BYTES);
}

static struct iovec halves[] = {{source, TRANSFER_BYTES / 2}, {source, TRANSFER_BYTES / 2}};
static char destinations[2][TRANSFER_BYTES];

/* X(name, expression, expected result or negative errno, whether the kernel's timer is coarse) */
#define CALLS(X)                                                                                             \
    X(epoll_wait, epoll_wait(epoll_create1(0), &(struct epoll_event){}, 1, timeout_ms), 0, false)            \
    X(epoll_pwait, epoll_pwait(epoll_create1(0), &(struct epoll_event){}, 1, timeout_ms, &(sigset_t){}), 0,  \
      false)                                                                                                 \
    X(epoll_pwait2,                                                                                          \
      syscall(SYS_epoll_pwait2, epoll_create1(0), &(struct epoll_event){}, 1, &timeout, nullptr, 0), 0,      \
      false)                                                                                                 \
    X(poll, poll(nullptr, 0, timeout_ms), 0, false)                                                          \
    X(ppoll, ppoll(nullptr, 0, &timeout, nullptr), 0, false)                                                 \
    X(select,                                                                                                \
      select(0, nullptr, nullptr, nullptr, (&(struct timeval){timeout.tv_sec, timeout.tv_nsec / 1000})), 0,  \
      false)                                                                                                 \
    X(nanosleep, nanosleep(&timeout, nullptr), 0, false)                                                     \
    X(futex, syscall(SYS_futex, &(int){0}, FUTEX_WAIT_PRIVATE, 0, &timeout), -ETIMEDOUT, false)              \
    X(sigtimedwait, call_sigtimedwait(), -EAGAIN, false)                                                     \
    X(semtimedop, call_semtimedop(), -EAGAIN, false)                                                         \
    X(io_getevents, call_io_getevents(), 0, false)                                                           \
    X(io_uring_enter, call_io_uring_enter(), -ETIME, false)                                                  \
    X(timed_recv, recv(open_timed_socket(SO_RCVTIMEO), &(char){}, 1, 0), -EAGAIN, true)                      \
    X(timed_read, read(open_timed_socket(SO_RCVTIMEO), &(char){}, 1), -EAGAIN, true)                         \
    X(timed_send, send(open_timed_socket(SO_SNDTIMEO), source, 1, 0), -EAGAIN, true)                         \
    X(timed_accept, call_accept(), -EAGAIN, true)                                                            \
    X(write, write(open_slow_channel(true, false), source, TRANSFER_BYTES), TRANSFER_BYTES, false)           \
    X(writev, writev(open_slow_channel(true, false), halves, 2), TRANSFER_BYTES, false)                      \
    X(send, send(open_slow_channel(false, false), source, TRANSFER_BYTES, 0), TRANSFER_BYTES, false)         \
    X(sendmsg,                                                                                               \
      sendmsg(open_slow_channel(false, false), (&(struct msghdr){.msg_iov = halves, .msg_iovlen = 2}), 0),   \
      TRANSFER_BYTES, false)                                                                                 \
    X(sendfile, call_sendfile(), TRANSFER_BYTES, false)                                                      \
    X(recv_waitall, recv(open_slow_channel(false, true), destinations[0], TRANSFER_BYTES, MSG_WAITALL),      \
      TRANSFER_BYTES, false)                                                                                 \
    X(recvmsg_waitall,                                                                                       \
      recvmsg(                                                                                               \
          open_slow_channel(false, true),                                                                    \
          (&(struct msghdr){.msg_iov = &(struct iovec){destinations[1], TRANSFER_BYTES}, .msg_iovlen = 1}),  \
          MSG_WAITALL),                                                                                      \
      TRANSFER_BYTES, false)

#define DEFINE_CALL(name, expression, expected, is_coarse)                                                   \
    static long run_##name(void) {                                                                           \
        return expression;                                                                                   \
    }
CALLS(DEFINE_CALL)

static struct call {
    const char *name;
    long (*run)(void);
    long expected;
    bool is_coarse;
    long result, elapsed_ms;
    pthread_t thread;
} calls[] = {
#define LIST_CALL(name_, expression, expected_, is_coarse_)                                                  \
    {.name = #name_, .run = run_##name_, .expected = (expected_), .is_coarse = (is_coarse_)},
    CALLS(LIST_CALL)};

constexpr int CALL_COUNT = sizeof(calls) / sizeof(calls[0]);

static void *run_call(void *context) {
    struct call *call = context;
    long start_ms = get_time_ms();
    started_count++;
    long result = call->run();
    call->result = result < 0 ? -errno : result;
    call->elapsed_ms = get_time_ms() - start_ms;
    finished_count++;
    return nullptr;
}

/* Arguments: the timeout in milliseconds, and whether the threads mask all signals. */
STEP(start_calls) {
    timeout_ms = (int)arg[0];
    timeout = (struct timespec){timeout_ms / 1000, timeout_ms % 1000 * 1'000'000L};
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, arg[1] ? &all : nullptr, &previous);
    for (int i = 0; i < CALL_COUNT; i++)
        calls[i].thread = start_thread(run_call, &calls[i]);
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    while (started_count < CALL_COUNT)
        sched_yield();
    return 0;
}

STEP(count_finished_calls) {
    return finished_count;
}

/* Returns the number of calls with a wrong result or duration, and prints them. */
STEP(check_calls) {
    long failure_count = 0;
    for (int i = 0; i < CALL_COUNT; i++) {
        const struct call *call = &calls[i];
        REQUIRE(pthread_join(call->thread, nullptr) == 0);
        /* The timer wheel, which socket timeouts use, rounds up by as much as an eighth. */
        long delay_ms = call->elapsed_ms - timeout_ms, rounding_ms = call->is_coarse ? timeout_ms / 8 : 0;
        if (call->result == call->expected && delay_ms >= -MAX_DELAY_MS &&
            delay_ms <= MAX_DELAY_MS + rounding_ms)
            continue;
        fprintf(stderr, "%s returned %ld, %ld ms late; expected %ld\n", call->name, call->result, delay_ms,
                call->expected);
        failure_count++;
    }
    return failure_count;
}

/* Blocks the only thread in epoll_wait, and returns the delay in milliseconds. */
STEP(wait_in_epoll) {
    long start_ms = get_time_ms();
    REQUIRE(epoll_wait(epoll_create1(0), &(struct epoll_event){}, 1, (int)arg[0]) == 0);
    return get_time_ms() - start_ms - arg[0];
}

STEP(leak) {
    for (long i = 0; i < arg[0]; i++)
        memset(keep(malloc((size_t)arg[1])), 1, (size_t)arg[1]);
    return 0;
}

static atomic_long write_count, short_write_count;

static void *write_repeatedly(void *context) {
    const int *fds = context;
    for (unsigned round = 0;; round++) {
        for (volatile unsigned i = 0; i < round % 8 * 20'000; i++)
            continue;
        short_write_count += write(fds[1], source, TRANSFER_BYTES / 8) != TRANSFER_BYTES / 8;
        write_count++;
    }
    return nullptr;
}

/* Starts a thread that alternates between user mode and a write that blocks halfway. */
STEP(start_stream) {
    static struct peer peer;
    REQUIRE(pipe(peer.fds) == 0);
    start_thread(run_peer, &peer);
    start_thread(write_repeatedly, peer.fds);
    return 0;
}

/* Waits for one more write. */
STEP(count_short_writes) {
    for (long count = write_count; write_count == count;)
        usleep(100);
    return short_write_count;
}

static atomic_long max_stall_ms;

static void *measure_stalls(void *) {
    for (long last_ms = get_time_ms();;) {
        for (int i = 0; i < 200; i++)
            free(keep(malloc(64)));
        usleep(1000);
        long now_ms = get_time_ms();
        if (now_ms - last_ms > max_stall_ms)
            max_stall_ms = now_ms - last_ms;
        last_ms = now_ms;
    }
    return nullptr;
}

STEP(start_stall_monitor) {
    start_thread(measure_stalls, nullptr);
    return 0;
}

STEP(get_max_stall_ms) {
    return max_stall_ms;
}

static int vfork_fds[2];
static atomic_bool is_in_vfork;
static pthread_t vfork_thread;

/* NOLINTBEGIN(*vfork,*Vfork,*unsafe-functions,cert-msc*) */
static void *wait_in_vfork(void *) {
    if (vfork() == 0) {
        close(vfork_fds[1]);
        is_in_vfork = true;
        _exit((int)read(vfork_fds[0], &(char){}, 1));
    }
    wait(nullptr);
    return nullptr;
}
/* NOLINTEND(*vfork,*Vfork,*unsafe-functions,cert-msc*) */

/* Starts a thread that cannot enter a ptrace stop until end_vfork. */
STEP(start_vfork) {
    REQUIRE(pipe(vfork_fds) == 0);
    vfork_thread = start_thread(wait_in_vfork, nullptr);
    while (!is_in_vfork)
        sched_yield();
    return 0;
}

STEP(end_vfork) {
    close(vfork_fds[1]);
    return pthread_join(vfork_thread, nullptr);
}

/* Starts io_uring's submission thread, and returns whether the kernel allowed it. */
STEP(start_kernel_worker) {
    return syscall(SYS_io_uring_setup, 1, &(struct io_uring_params){.flags = IORING_SETUP_SQPOLL}) >= 0;
}

static void *volatile shared_block;

/* Moves the only pointer to a block between a global variable and the stack, with a short wait in between. */
static void *move_pointer(void *is_masked) {
    const uint64_t all_signals = UINT64_MAX;
    if (is_masked)
        syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all_signals, nullptr, sizeof(all_signals));
    shared_block = malloc(777);
    started_count++;
    for (int fd = epoll_create1(0);;) {
        void *block = shared_block;
        shared_block = nullptr;
        epoll_wait(fd, &(struct epoll_event){}, 1, 15);
        shared_block = realloc(block, 777);
        epoll_wait(fd, &(struct epoll_event){}, 1, 15);
    }
    return nullptr;
}

/* Argument: whether the thread masks even the signals that libc reserves. */
STEP(start_moving_pointer) {
    start_thread(move_pointer, (void *)arg[0]);
    while (!started_count)
        sched_yield();
    return 0;
}

int main(void) {
    return workload_serve();
}
