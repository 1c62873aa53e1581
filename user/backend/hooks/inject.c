#include "backend/hooks/inject.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>

#include "backend/hooks/stub_address.h"
#include "base/clock.h"
#include "proc/tracee.h"

constexpr int MAX_ERRNO = 4095;

/* ptrace requests that older headers lack. */
#define REQUEST_RSEQ_CONFIGURATION 0x420f
#define REQUEST_USER_DISPATCH_CONFIGURATION 0x4211

constexpr unsigned FAST_POLL_COUNT = 8; /* polls that do not read /proc */
constexpr uint64_t CALL_TIMEOUT_NS = 5 * NS_PER_S;
/* For a call that waits in the kernel, as for a lock that a blocked thread holds. */
constexpr uint64_t BLOCKED_CALL_TIMEOUT_NS = 25 * NS_PER_MS;

struct injector {
    int memory;
    struct paused_thread thread;
    struct seccomp_filters filters;
    uint64_t stub_address;
    uint64_t saved_mask, working_mask;
    struct stub stub;
    enum {
        THREAD_UNMODIFIED,
        THREAD_INJECTED,
        THREAD_TIMED_OUT
    } state;
};

static uint64_t get_signal_bit(int number) {
    return 1ULL << (number - 1);
}

/* Injecting code would prevent the kernel from aborting the restartable sequence. */
static bool is_in_critical_section(int memory, const struct paused_thread *thread) {
    struct {
        uint64_t address;
        uint32_t size, signature, flags, unused;
    } registration = {0};
    struct {
        uint32_t version, flags;
        uint64_t start, length;
    } section;
    uint64_t current;
    if (ptrace(REQUEST_RSEQ_CONFIGURATION, thread->tid, sizeof(registration), &registration) < 0)
        return false;
    return registration.address != 0 &&
           memory_read(memory, registration.address + sizeof(uint64_t), &current, sizeof(current)) == 0 &&
           current != 0 && memory_read(memory, current, &section, sizeof(section)) == 0 &&
           thread->context.ip - section.start < section.length;
}

/* Emulators use syscall user dispatch, which turns system calls from other code into SIGSYS. */
static bool has_syscall_dispatch(pid_t tid) {
    uint64_t configuration[4] = {0};
    return ptrace(REQUEST_USER_DISPATCH_CONFIGURATION, tid, sizeof(configuration), configuration) == 0 &&
           configuration[0] != 0;
}

static const struct paused_thread *select_thread(const struct maps *maps, int memory,
                                                 const struct paused_threads *threads,
                                                 uint64_t *stub_address) {
    for (size_t i = 0; i < threads->list.count; i++) {
        const struct paused_thread *thread = &threads->list.items[i];
        siginfo_t stop;
        bool exiting = ptrace(PTRACE_GETSIGINFO, thread->tid, nullptr, &stop) == 0 &&
                       stop.si_code == (SIGTRAP | PTRACE_EVENT_EXIT << 8);
        if (!exiting && !thread->context.single_steps && !is_in_critical_section(memory, thread) &&
            (*stub_address = stub_find_address(maps, memory, threads, thread)))
            return thread;
    }
    return nullptr;
}

int injector_new(const struct maps *maps, int memory, const struct paused_threads *threads,
                 struct injector **injector, struct error *error) {
    uint64_t stub_address = 0;
    const struct paused_thread *thread = select_thread(maps, memory, threads, &stub_address);
    if (!thread && !stub_find_address(maps, memory, threads, nullptr))
        return error_set(error, -EAGAIN,
                         "neither its program nor its loader has %d spare bytes after its code", STUB_BYTES);
    if (!thread)
        return error_set(error, -EAGAIN, "none of its threads can be interrupted safely");
    if (has_syscall_dispatch(thread->tid))
        return error_set(error, -EPERM, "it intercepts its own system calls");

    scoped(injector_free) struct injector *created = mem_new(struct injector);
    *created = (struct injector){.memory = memory, .thread = *thread, .stub_address = stub_address};
    int result = seccomp_filters_read(thread->tid, &created->filters, error);
    if (result < 0)
        return result;

    /*
     * The stub makes this call if the tracer dies. Argument 2 is an address, and the last two are undefined.
     */
    const struct system_call unblock = {"rt_sigprocmask", SYS_rt_sigprocmask, {SIG_SETMASK, 0, 0, 8}, 0x32};
    result = injector_check_call(created, &unblock, error);
    if (result == 0)
        *injector = take_ptr(created);
    return result;
}

int injector_check_call(const struct injector *injector, const struct system_call *call,
                        struct error *error) {
    if (seccomp_filters_allow(&injector->filters, call))
        return 0;
    return error_set(error, -EPERM, "its seccomp filter does not allow %s", call->name);
}

static int set_mask(const struct injector *injector, uint64_t mask) {
    return ptrace(PTRACE_SETSIGMASK, injector->thread.tid, sizeof(mask), &mask) < 0 ? -errno : 0;
}

static int await_stop(pid_t tid, struct stop *stop) {
    uint64_t start_ns = clock_now_ns(), progress_ns = start_ns;
    for (unsigned round = 0;;) {
        int found = tracee_peek_stop(tid, stop);
        /* The main thread's exit is not reported while other threads are ptrace-stopped. */
        if (found < 0 || (found > 0 && stop->kind == STOP_TERMINATED) ||
            (found == 0 && round > FAST_POLL_COUNT && tracee_has_ended(tid)))
            return -ESRCH;
        /* Leave signal stops queued, so the signal survives the tracer's death; likewise a COMMAND's exit. */
        if (found > 0 && stop->kind == STOP_EVENT)
            return -ESRCH;
        if (found > 0 && stop->kind != STOP_SIGNAL)
            tracee_consume_stop(stop);
        if (found > 0)
            return 0;
        if (round <= FAST_POLL_COUNT || !tracee_get_schedule_state(tid).is_uninterruptible)
            progress_ns = clock_now_ns();
        bool is_blocked = clock_now_ns() - progress_ns > BLOCKED_CALL_TIMEOUT_NS;
        if (is_blocked || !tracee_backoff_sleep(&round, start_ns + CALL_TIMEOUT_NS))
            return -ETIMEDOUT;
    }
}

/* Handles a signal that working_mask did not block. Returns the signal to deliver, or an error. */
static int handle_signal(struct injector *injector, int number) {
    siginfo_t signal;
    if (number == SIGSTOP)
        return number;
    if (ptrace(PTRACE_GETSIGINFO, injector->thread.tid, nullptr, &signal) < 0)
        return -errno;
    if (signal.si_code > 0)
        return -EFAULT;
    /* The kernel requeues a signal that was blocked during its delivery stop. */
    injector->working_mask |= get_signal_bit(number);
    int result = set_mask(injector, injector->working_mask);
    return result < 0 ? result : number;
}

/* Runs the thread through one syscall-entry stop and one syscall-exit stop. */
static int run_call(struct injector *injector) {
    int signal = 0;
    for (int stops = 0; stops < 2;) {
        struct stop stop;
        if (ptrace(PTRACE_SYSCALL, injector->thread.tid, nullptr, (long)signal) < 0)
            return -errno;
        int result = await_stop(injector->thread.tid, &stop);
        if (result < 0)
            return result;
        stops += stop.kind == STOP_CALL;
        signal = stop.kind == STOP_SIGNAL ? handle_signal(injector, stop.signal) : 0;
        if (signal < 0)
            return signal;
    }
    return 0;
}

static int write_stub(struct injector *injector) {
    if (ptrace(PTRACE_GETSIGMASK, injector->thread.tid, sizeof(injector->saved_mask), &injector->saved_mask) <
        0)
        return -errno;
    /*
     * Ends the temporary mask of ppoll or sigsuspend. If the tracer died with that mask active and the
     * registers changed, a handler would run in the stub, and the restarted call would miss its signal.
     */
    int result = set_mask(injector, injector->saved_mask);
    if (result < 0)
        return result;
    /* The kernel resets the handler of a forced signal that is blocked. */
    injector->working_mask = injector->saved_mask | ~(get_signal_bit(SIGSEGV) | get_signal_bit(SIGSYS));
    injector->stub = stub_build(injector->stub_address, &injector->thread.context, injector->saved_mask);
    return memory_write(injector->memory, injector->stub_address, injector->stub.bytes, STUB_BYTES);
}

static int prepare_stub(struct injector *injector, struct error *error) {
    if (injector->state == THREAD_TIMED_OUT)
        return error_set(error, -ETIMEDOUT, "its thread %d does not respond", injector->thread.tid);
    int result = injector->stub.start ? 0 : write_stub(injector);
    if (result < 0)
        return error_set(error, result, "its code cannot be written: %s", strerror(-result));
    return 0;
}

/* Set the registers before the mask, so that the stub restores the mask if the tracer dies. */
static long execute_stub(struct injector *injector, uint64_t entry, const struct system_call *call,
                         int open_fd, struct error *error) {
    pid_t tid = injector->thread.tid;
    struct thread_context after = {0};
    int result = injector->state == THREAD_TIMED_OUT
                     ? -ETIMEDOUT
                     : stub_enter(tid, &injector->thread.context, entry, call, open_fd);
    if (result == 0) {
        injector->state = THREAD_INJECTED;
        result = set_mask(injector, injector->working_mask);
    }
    if (result == 0)
        result = run_call(injector);
    if (result == 0)
        result = thread_read_context(tid, &after);
    if (result == -ETIMEDOUT)
        injector->state = THREAD_TIMED_OUT;
    if (result == 0 && after.result < 0 && after.result >= -MAX_ERRNO)
        result = (int)after.result;
    if (result < 0)
        return error_set(error, result, "%s failed in it: %s%s", call->name, strerror(-result),
                         result == -EACCES ? " (a security policy, such as SELinux, may forbid it)" : "");
    return after.result;
}

long injector_run_call(struct injector *injector, const struct system_call *call, struct error *error) {
    int result = injector_check_call(injector, call, error);
    if (result == 0)
        result = prepare_stub(injector, error);
    return result < 0 ? result : execute_stub(injector, injector->stub.plain_entry, call, -1, error);
}

static struct system_call build_memfd_call(uint64_t name) {
    return (struct system_call){
        "memfd_create", SYS_memfd_create, {name, MFD_CLOEXEC | MFD_ALLOW_SEALING}, 1 << 0};
}

static struct system_call build_mmap_call(const struct memory_file *file, int fd) {
    int protection = PROT_READ | (file->bytes ? PROT_EXEC : PROT_WRITE);
    int flags = (file->bytes ? MAP_PRIVATE : MAP_SHARED) | (file->replaces ? MAP_FIXED : MAP_FIXED_NOREPLACE);
    return (struct system_call){"mmap",
                                SYS_mmap,
                                {file->range.start, file->range.end - file->range.start, (uint64_t)protection,
                                 (uint64_t)flags, (uint64_t)fd},
                                1 << 4};
}

static struct system_call build_close_call(int fd) {
    return (struct system_call){"close", SYS_close, {(uint64_t)fd}, ALL_ARGUMENTS};
}

int injector_check_file(const struct injector *injector, const struct memory_file *file,
                        struct error *error) {
    const struct system_call calls[] = {build_memfd_call(0), build_mmap_call(file, 0), build_close_call(0)};
    int result = 0;
    for (size_t i = 0; i < COUNT_OF(calls) && result == 0; i++)
        result = injector_check_call(injector, &calls[i], error);
    return result;
}

static int fill_file(int fd, const struct memory_file *file) {
    int result =
        file->bytes ? memory_write(fd, 0, file->bytes, file->size) : memory_reserve_file(fd, file->size);
    /* F_SEAL_WRITE would block, and then fail, on a page that the kernel has pinned. */
    int seals = F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | (file->bytes ? F_SEAL_FUTURE_WRITE : 0);
    return result == 0 && fcntl(fd, F_ADD_SEALS, seals) < 0 ? -errno : result;
}

static int fill_and_map_file(struct injector *injector, const struct memory_file *file, int remote,
                             struct error *error) {
    auto_free char *path = mem_printf("/proc/%d/fd/%d", injector->thread.tid, remote);
    auto_close int fd = open(path, O_RDWR | O_CLOEXEC);
    int result = fd < 0 ? -errno : fill_file(fd, file);
    if (result < 0)
        return error_set(error, result, "cannot initialize the hooks' memfd: %s", strerror(-result));
    struct system_call map = build_mmap_call(file, remote);
    long address = execute_stub(injector, injector->stub.fd_entry, &map, remote, error);
    return address < 0 ? (int)address : take_fd(&fd);
}

int injector_map_file(struct injector *injector, const struct memory_file *file, struct error *error) {
    int result = injector_check_file(injector, file, error);
    if (result == 0)
        result = prepare_stub(injector, error);
    if (result < 0)
        return result;
    char name[STUB_NAME_BYTES] = "";
    (void)snprintf(name, sizeof(name), "%s", file->name);
    result = memory_write(injector->memory, injector->stub.name, name, sizeof(name));
    if (result < 0)
        return error_set(error, result, "its code cannot be written: %s", strerror(-result));

    struct system_call create = build_memfd_call(injector->stub.name);
    int remote = (int)execute_stub(injector, injector->stub.open_entry, &create, -1, error);
    if (remote < 0)
        return remote;
    auto_close int fd = fill_and_map_file(injector, file, remote, error);
    struct system_call release = build_close_call(remote);
    result = (int)execute_stub(injector, injector->stub.plain_entry, &release, -1, fd < 0 ? nullptr : error);
    return fd < 0 ? fd : result < 0 ? result : take_fd(&fd);
}

/* The kernel restarts an interrupted call only if the thread resumes from the signal delivery path. */
static int return_to_signal_path(struct injector *injector) {
    struct stop stop;
    tracee_resume_and_interrupt(injector->thread.tid, 0);
    int result = await_stop(injector->thread.tid, &stop);
    return result == 0 && stop.kind != STOP_TRAP && stop.kind != STOP_JOB ? -EPROTO : result;
}

int injector_finish(struct injector *injector, struct error *error) {
    pid_t tid = injector->thread.tid;
    int result = 0;
    if (injector->state == THREAD_TIMED_OUT) {
        struct stop stop;
        /* Stop the thread again, so that it can be detached with the others. */
        if (ptrace(PTRACE_INTERRUPT, tid, nullptr, nullptr) == 0)
            (void)await_stop(tid, &stop);
        result = -ETIMEDOUT;
    } else if (injector->state == THREAD_INJECTED) {
        result = return_to_signal_path(injector);
        if (result == 0)
            result = set_mask(injector, injector->saved_mask);
        if (result == 0)
            result = thread_write_context(tid, &injector->thread.context);
    }
    if (result == 0 && injector->stub.start)
        result =
            memory_write(injector->memory, injector->stub.start, (const char[STUB_BYTES]){0}, STUB_BYTES);
    injector->state = THREAD_UNMODIFIED;
    injector->stub = (struct stub){0};
    if (result < 0)
        return error_set(error, result, "its thread %d does not respond: %s", tid, strerror(-result));
    return 0;
}

void injector_free(struct injector *injector) {
    if (!injector)
        return;
    (void)injector_finish(injector, nullptr);
    seccomp_filters_clear(&injector->filters);
    free(injector);
}
