#include "symbols/root.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "proc/process.h"

struct root {
    struct roots *owner;
    struct root *next;
    unsigned references;
    int fd;
    uint64_t mount, inode;
};

struct roots {
    pthread_mutex_t lock;
    struct root *first;
};

struct roots *roots_new(void) {
    struct roots *roots = mem_new(struct roots);
    (void)pthread_mutex_init(&roots->lock, nullptr);
    return roots;
}

void roots_free(struct roots *roots) {
    if (!roots)
        return;
    (void)pthread_mutex_destroy(&roots->lock);
    free(roots);
}

static struct root *open_shared_root(struct roots *roots, const char *path) {
    auto_close int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct statx status;
    if (fd < 0 || statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO | STATX_MNT_ID, &status) < 0)
        return nullptr;

    /* A directory has different submounts in each namespace, so the mount id is part of the key. */
    (void)pthread_mutex_lock(&roots->lock);
    struct root *root = status.stx_mask & STATX_MNT_ID ? roots->first : nullptr;
    while (root && (root->mount != status.stx_mnt_id || root->inode != status.stx_ino))
        root = root->next;
    if (!root) {
        root = mem_new(struct root);
        *root = (struct root){roots, roots->first, 0, take_fd(&fd), status.stx_mnt_id, status.stx_ino};
        roots->first = root;
    }
    root->references++;
    (void)pthread_mutex_unlock(&roots->lock);
    return root;
}

static struct root *open_task_root(struct roots *roots, pid_t task) {
    auto_free char *path = mem_printf("/proc/%d/root", task);
    return open_shared_root(roots, path);
}

struct root *roots_open_process(struct roots *roots, pid_t pid) {
    struct root *root = open_task_root(roots, pid);
    pid_t task;
    return root || process_find_live_thread(pid, &task) < 0 ? root : open_task_root(roots, task);
}

struct root *roots_open_self(struct roots *roots) {
    return open_shared_root(roots, "/");
}

struct root *root_ref(struct root *root) {
    if (!root)
        return nullptr;
    (void)pthread_mutex_lock(&root->owner->lock);
    root->references++;
    (void)pthread_mutex_unlock(&root->owner->lock);
    return root;
}

void root_unref(struct root *root) {
    if (!root)
        return;
    struct roots *roots = root->owner;
    (void)pthread_mutex_lock(&roots->lock);
    bool last = --root->references == 0;
    if (last) {
        struct root **link = &roots->first;
        while (*link != root)
            link = &(*link)->next;
        *link = root->next;
    }
    (void)pthread_mutex_unlock(&roots->lock);
    if (last) {
        (void)close(root->fd);
        free(root);
    }
}

static int reopen_if_regular(int path_fd) {
    struct stat status;
    if (fstat(path_fd, &status) < 0)
        return -errno;
    if (!S_ISREG(status.st_mode))
        return -ENXIO;
    /* Without O_NONBLOCK, the file's owner could block open() by holding a lease. */
    auto_free char *path = mem_printf("/proc/thread-self/fd/%d", path_fd);
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

int root_open_file(const struct root *root, const char *path, int flags) {
    if (!root)
        return -ENOENT;
    struct open_how how = {.flags = (unsigned)(O_PATH | O_CLOEXEC | flags),
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    auto_close int fd = -1;
    /* A concurrent rename or mount anywhere on the host can fail a confined lookup with EAGAIN. */
    for (int attempt = 0; attempt < 8 && fd < 0 && (attempt == 0 || errno == EAGAIN); attempt++)
        fd = (int)syscall(SYS_openat2, root->fd, path, &how, sizeof(how));
    return fd < 0 ? -errno : reopen_if_regular(fd);
}

int open_regular_file(const char *path) {
    auto_close int fd = open(path, O_PATH | O_CLOEXEC);
    return fd < 0 ? -errno : reopen_if_regular(fd);
}
