#include "proc/process.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "arch/thread.h"
#include "base/cleanup.h"
#include "base/clock.h"
#include "base/text.h"

constexpr int PF_EXITING = 0x4;
constexpr int PF_KTHREAD = 0x200000;

/* The fields of /proc/PID/stat that are used, numbered as in proc(5). */
constexpr int STAT_PARENT = 4;
constexpr int STAT_FLAGS = 9;
constexpr int STAT_USER = 14;
constexpr int STAT_SYSTEM = 15;
constexpr int STAT_START = 22;
constexpr int STAT_VSIZE = 23;

struct stat_line {
    char comm[COMM_SIZE];
    char state;
    uint64_t fields[STAT_VSIZE + 1];
};

static int convert_proc_errno(int code) {
    return code == ENOENT ? -ESRCH : -code;
}

static int read_stat(const char *path, struct stat_line *stat) {
    char text[1024];
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read(fd, text, sizeof(text) - 1);
    if (length < 0)
        return convert_proc_errno(errno);
    text[length] = '\0';

    /* comm may itself contain parentheses, spaces and newlines. */
    const char *name = strchr(text, '(');
    char *cursor = strrchr(text, ')');
    if (!name || !cursor || strlen(cursor) < sizeof(") S "))
        return -ESRCH;
    (void)snprintf(stat->comm, COMM_SIZE, "%.*s", (int)(cursor - name - 1), name + 1);
    stat->state = cursor[strlen(") ")];
    cursor += strlen(") S");
    for (size_t field = STAT_PARENT; field <= STAT_VSIZE; field++)
        stat->fields[field] = strtoull(cursor, &cursor, 10);
    return 0;
}

static int read_thread_stat(pid_t pid, pid_t tid, struct stat_line *stat) {
    char path[64];
    (void)snprintf(path, sizeof(path), "/proc/%d/task/%d/stat", pid, tid);
    return read_stat(path, stat);
}

static bool has_address_space(const struct stat_line *stat) {
    return stat->fields[STAT_VSIZE] != 0 && !(stat->fields[STAT_FLAGS] & PF_EXITING);
}

int process_find_live_thread(pid_t pid, pid_t *tid) {
    struct stat_line stat = {0};
    int status = read_thread_stat(pid, pid, &stat);
    if (status < 0)
        return status;
    if (has_address_space(&stat)) {
        *tid = pid;
        return 0;
    }

    /* The kernel lists threads in the order of their creation. */
    pid_list tids = {0};
    (void)process_list_threads(pid, &tids);
    status = -ESRCH;
    for (size_t i = 0; i < tids.count && status < 0; i++) {
        if (read_thread_stat(pid, tids.items[i], &stat) == 0 && has_address_space(&stat)) {
            *tid = tids.items[i];
            status = 0;
        }
    }
    free(tids.items);
    return status;
}

/* If this /proc/PID/status line has key, parses its nth number, or the last if there are fewer. */
static bool parse_status_value(char *line, const char *key, size_t nth, uint64_t *value) {
    size_t length = strlen(key);
    if (strncmp(line, key, length) != 0 || line[length] != ':')
        return false;
    char *cursor = line + length + 1;
    for (size_t i = 0; i < nth && *cursor == '\t'; i++)
        *value = strtoull(cursor, &cursor, 10);
    return true;
}

static void parse_status_line(char *line, struct process_status *status) {
    uint64_t value = 0;
    if (parse_status_value(line, "Tgid", 1, &value))
        status->tgid = (pid_t)value;
    else if (parse_status_value(line, "NStgid", SIZE_MAX, &value))
        status->inner_pid = (pid_t)value;
    else if (parse_status_value(line, "TracerPid", 1, &value))
        status->tracer = (pid_t)value;
    else if (parse_status_value(line, "Uid", 2, &value))
        status->uid = (uid_t)value;
    else if (parse_status_value(line, "Seccomp", 1, &value))
        status->seccomp = value != 0;
    else if (text_starts_with(line, shadow_stack_status_field) &&
             line[strlen(shadow_stack_status_field)] == ':')
        status->shadow_stack = strstr(line, "shstk") != nullptr;
    else if (parse_status_value(line, "VmRSS", 1, &value))
        status->rss_bytes = value * KIB;
    else if (parse_status_value(line, "VmHWM", 1, &value))
        status->peak_rss_bytes = value * KIB;
    else if (parse_status_value(line, "RssShmem", 1, &value))
        status->shared_bytes = value * KIB;
    else if (parse_status_value(line, "RssAnon", 1, &value) || parse_status_value(line, "VmSwap", 1, &value))
        status->anonymous_bytes += value * KIB;
}

int process_read_status(pid_t pid, struct process_status *result) {
    char path[64];
    struct stat_line stat = {0};
    (void)snprintf(path, sizeof(path), "/proc/%d/stat", pid);
    int code = read_stat(path, &stat);
    if (code < 0)
        return code;
    struct process_status status = {
        .parent = (pid_t)stat.fields[STAT_PARENT],
        .kernel_thread = (stat.fields[STAT_FLAGS] & PF_KTHREAD) != 0,
        .stopped = stat.state == 'T',
        .start_ticks = stat.fields[STAT_START],
        .cpu_ns =
            (stat.fields[STAT_USER] + stat.fields[STAT_SYSTEM]) * (NS_PER_S / (uint64_t)sysconf(_SC_CLK_TCK)),
    };
    memcpy(status.comm, stat.comm, COMM_SIZE);

    pid_t task = pid;
    if (!status.kernel_thread && !has_address_space(&stat) && process_find_live_thread(pid, &task) < 0)
        return -ESRCH;
    (void)snprintf(path, sizeof(path), "/proc/%d/status", task);
    auto_fclose FILE *file = fopen(path, "re");
    if (!file)
        return convert_proc_errno(errno);
    auto_free char *line = nullptr;
    size_t capacity = 0;
    while (getline(&line, &capacity, file) > 0)
        parse_status_line(line, &status);
    if (status.tgid == 0)
        return -ESRCH;
    *result = status;
    return 0;
}

static int list_numeric_entries(const char *path, pid_list *list) {
    auto_closedir DIR *directory = opendir(path);
    if (!directory)
        return convert_proc_errno(errno);
    for (const struct dirent *entry; (entry = readdir(directory));) {
        long number = strtol(entry->d_name, nullptr, 10);
        if (number > 0)
            array_push(list, (pid_t)number);
    }
    return 0;
}

int process_list_threads(pid_t pid, pid_list *tids) {
    auto_free char *path = mem_printf("/proc/%d/task", pid);
    return list_numeric_entries(path, tids);
}

int process_list_all(pid_list *pids) {
    return list_numeric_entries("/proc", pids);
}

int process_read_thread_name(pid_t pid, pid_t tid, char name[COMM_SIZE]) {
    struct stat_line stat = {0};
    int status = read_thread_stat(pid, tid, &stat);
    if (status == 0)
        memcpy(name, stat.comm, COMM_SIZE);
    return status;
}

bool process_is_tracer(const struct process_status *status) {
    if (status->parent != getpid())
        return status->tgid == getpid();
    char path[32];
    struct stat self_exe, other_exe;
    (void)snprintf(path, sizeof(path), "/proc/%d/exe", status->tgid);
    return stat("/proc/self/exe", &self_exe) == 0 && stat(path, &other_exe) == 0 &&
           self_exe.st_dev == other_exe.st_dev && self_exe.st_ino == other_exe.st_ino;
}

int process_read_status_field(pid_t tid, const char *name, char *value, size_t size) {
    char line[256];
    (void)snprintf(line, sizeof(line), "/proc/%d/status", tid);
    auto_fclose FILE *file = fopen(line, "re");
    if (!file)
        return -ESRCH;
    while (fgets(line, sizeof(line), file)) {
        if (!text_starts_with(line, name) || line[strlen(name)] != ':')
            continue;
        const char *rest = line + strlen(name) + 1;
        rest += strspn(rest, " \t");
        (void)snprintf(value, size, "%.*s", (int)strcspn(rest, "\n"), rest);
        return 0;
    }
    return ferror(file) ? -ESRCH : -ENOENT;
}

uint64_t process_read_status_bytes(pid_t tid, const char *name) {
    char value[32];
    return process_read_status_field(tid, name, value, sizeof(value)) < 0
               ? 0
               : strtoull(value, nullptr, 10) * KIB;
}

bool process_has_capability(pid_t tid, unsigned capability) {
    char mask[32];
    struct stat own, other;
    auto_free char *path = mem_printf("/proc/%d/ns/user", tid);
    if (stat("/proc/self/ns/user", &own) == 0 && (stat(path, &other) < 0 || own.st_ino != other.st_ino))
        return false;
    return process_read_status_field(tid, "CapEff", mask, sizeof(mask)) == 0 &&
           strtoull(mask, nullptr, 16) >> capability & 1;
}

uint64_t process_read_auxv(pid_t tid, uint64_t type) {
    auto_free char *path = mem_printf("/proc/%d/auxv", tid);
    auto_fclose FILE *file = fopen(path, "re");
    for (uint64_t entry[2]; file && fread(entry, sizeof(entry), 1, file) == 1;)
        if (entry[0] == type)
            return entry[1];
    return 0;
}
