/* Eight threads allocate, throw, fork and block. The process exits with status 99 on any failure. */
/* variants: glibc glibc_static jemalloc tcmalloc */
#include <atomic>
#include <csetjmp>
#include <csignal>
#include <new>

#include <pthread.h>
#include <sys/epoll.h>
#include <sys/wait.h>

#include "workload.h"

namespace {

constexpr int threads = 8;
constexpr size_t oversized_bytes = size_t{1} << 60;

std::atomic<long> rounds[threads];
std::atomic<long> interruptions;
int pipes[2][2];
thread_local std::jmp_buf *jump_buffer;

void sleep_briefly() {
    const timespec duration = {0, 200000};
    if (nanosleep(&duration, nullptr) != 0)
        interruptions++;
}

void on_new_failure() {
    if (jump_buffer)
        std::longjmp(*jump_buffer, 1); // NOLINT(cert-err52-cpp): longjmp() is under test
    throw std::bad_alloc();
}

void allocate() {
    for (size_t size = 1; size < 3000; size += 7) {
        auto *block = static_cast<char *>(calloc(size, 1));
        REQUIRE(block && block[size - 1] == 0);
        block[0] = 'x';
        block = static_cast<char *>(realloc(block, 2 * size));
        REQUIRE(block && block[0] == 'x');
        free(block);
        free(keep(realloc(nullptr, size)));
        delete[] static_cast<char *>(keep(new char[size]));
    }
    sleep_briefly();
}

void throw_and_catch() {
    bool caught = false;
    try {
        keep(new char[oversized_bytes]);
    } catch (const std::bad_alloc &) {
        caught = true;
    }
    REQUIRE(caught && !keep(new (std::nothrow) char[oversized_bytes]));
    sleep_briefly();
}

void jump_out() {
    std::jmp_buf buffer;
    jump_buffer = &buffer;
    if (setjmp(buffer) == 0) // NOLINT(cert-err52-cpp)
        REQUIRE(!keep(operator new(oversized_bytes)));
    jump_buffer = nullptr;
    sleep_briefly();
}

void fork_and_wait() {
    pid_t child = fork();
    REQUIRE(child >= 0);
    if (child == 0) {
        free(keep(malloc(1 << 20)));
        _exit(7);
    }
    int status;
    while (waitpid(child, &status, 0) < 0)
        interruptions++;
    REQUIRE(WIFEXITED(status) && WEXITSTATUS(status) == 7);
    for (int i = 0; i < 10; i++)
        sleep_briefly();
}

void read_pipe() {
    char byte;
    if (read(pipes[0][0], &byte, 1) != 1)
        interruptions++;
}

void wait_for_event() {
    static int poller = epoll_create1(0);
    epoll_event event = {EPOLLIN, {}};
    epoll_ctl(poller, EPOLL_CTL_ADD, pipes[1][0], &event);
    char byte;
    if (epoll_wait(poller, &event, 1, -1) != 1)
        interruptions++;
    else
        REQUIRE(read(pipes[1][0], &byte, 1) == 1);
}

void (*const tasks[threads])() = {allocate, allocate,      allocate,  throw_and_catch,
                                  jump_out, fork_and_wait, read_pipe, wait_for_event};

void *run_task(void *argument) {
    auto index = reinterpret_cast<long>(argument);
    for (;;) {
        tasks[index]();
        rounds[index]++;
    }
}

} // namespace

/* Waits until every thread completes another iteration. Returns the total number of EINTR failures. */
STEP(progress) {
    long before[threads];
    for (int i = 0; i < threads; i++)
        before[i] = rounds[i];
    REQUIRE(write(pipes[0][1], "x", 1) == 1 && write(pipes[1][1], "x", 1) == 1);
    for (int i = 0; i < threads; i++)
        while (rounds[i] == before[i])
            sleep_briefly();
    return interruptions;
}

int main() {
    REQUIRE(pipe(pipes[0]) == 0 && pipe(pipes[1]) == 0);
    std::set_new_handler(on_new_failure);
    for (long i = 0; i < threads; i++) {
        pthread_t thread;
        REQUIRE(pthread_create(&thread, nullptr, run_task, reinterpret_cast<void *>(i)) == 0);
    }
    _exit(workload_serve());
}
