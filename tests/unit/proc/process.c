#include "proc/process.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "proc/maps.h"
#include "support/child.h"
#include "support/cleanup_process.h"
#include "support/environment.h"

Test(process, parses_stat_with_delimiters_in_comm) {
    const char *name = "a) R 1 (\nb";
    cr_assert_eq(prctl(PR_SET_NAME, name), 0);
    struct process_status status;
    cr_assert_eq(process_read_status(getpid(), &status), 0);
    cr_expect_str_eq(status.comm, name);
    cr_expect(status.tgid == getpid() && status.inner_pid == getpid() && status.parent == getppid());
    cr_expect(status.uid == geteuid() && !status.kernel_thread && status.start_ticks > 0);
}

static bool is_tracer_process(pid_t pid) {
    struct process_status status;
    cr_assert_eq(process_read_status(pid, &status), 0);
    return process_is_tracer(&status);
}

Test(process, child_is_a_tracer_process_only_until_exec) {
    cr_expect(is_tracer_process(getpid()));
    pid_t copy = fork();
    if (copy == 0)
        _exit(pause());
    cleanup_process_add_pid(copy);
    cr_expect(is_tracer_process(copy));
    cr_expect_not(is_tracer_process(getppid()));

    struct child *other = child_start(ARGS("sh", "-c", "echo ready; read line"), nullptr);
    (void)child_read_line(other);
    cr_expect_not(is_tracer_process(other->pid));
    (void)kill(copy, SIGKILL);
}

Test(process, touched_memory_is_anonymous_and_resident) {
    struct process_status before, after;
    cr_assert_eq(process_read_status(getpid(), &before), 0);
    void *memory =
        mmap(nullptr, 64 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    cr_assert_neq(memory, MAP_FAILED);
    cr_assert_eq(process_read_status(getpid(), &after), 0);
    /* The kernel's counters lag by a batch for each CPU. */
    cr_expect_float_eq((double)(after.anonymous_bytes - before.anonymous_bytes), 64.0 * MIB, 8.0 * MIB);
    cr_expect_geq(after.rss_bytes, 56 * MIB);
}

static void *send_tid_and_block(void *pipe_end) {
    pid_t tid = gettid();
    (void)prctl(PR_SET_NAME, "survivor");
    if (write(*(int *)pipe_end, &tid, sizeof(tid)) == sizeof(tid))
        (void)pause();
    return nullptr;
}

static pid_t get_live_thread(pid_t pid) {
    pid_t tid = 0;
    (void)process_find_live_thread(pid, &tid);
    return tid;
}

Test(process, is_readable_after_its_main_thread_exits) {
    static int pipe_fds[2];
    cr_assert_eq(pipe(pipe_fds), 0);
    pid_t pid = fork(), tid;
    if (pid == 0) {
        pthread_t thread;
        (void)pthread_create(&thread, nullptr, send_tid_and_block, &pipe_fds[1]);
        (void)syscall(SYS_exit, 0);
    }
    cleanup_process_add_pid(pid);
    cr_assert_eq(read(pipe_fds[0], &tid, sizeof(tid)), sizeof(tid));
    wait_until(get_live_thread(pid) == tid);

    struct process_status status;
    cr_assert_eq(process_read_status(pid, &status), 0);
    cr_expect(status.tgid == pid && status.rss_bytes > 0);
    char name[COMM_SIZE];
    cr_assert_eq(process_read_thread_name(pid, tid, name), 0);
    cr_expect_str_eq(name, "survivor");
    scoped(maps_free) struct maps *maps = nullptr;
    cr_assert_eq(maps_read(pid, &maps), 0);
    cr_expect_eq(maps->task, tid);
    pid_list tids = {0};
    cr_assert_eq(process_list_threads(pid, &tids), 0);
    cr_expect(tids.count == 2 && tids.items[0] == pid && tids.items[1] == tid);
    free(tids.items);
}

Test(process, zombie_returns_esrch) {
    pid_t pid = fork();
    if (pid == 0)
        _exit(0);
    siginfo_t info;
    cr_assert_eq(waitid(P_PID, (id_t)pid, &info, WEXITED | WNOWAIT), 0);
    struct process_status status;
    cr_expect_eq(process_read_status(pid, &status), -ESRCH);
    cr_assert_eq(waitpid(pid, nullptr, 0), pid);
    cr_expect_eq(process_read_status(pid, &status), -ESRCH);
}

Test(process, process_list_contains_self_once) {
    pid_list pids = {0};
    cr_assert_eq(process_list_all(&pids), 0);
    size_t found = 0;
    for (size_t i = 0; i < pids.count; i++)
        found += pids.items[i] == getpid();
    cr_expect_eq(found, 1);
    free(pids.items);
}
