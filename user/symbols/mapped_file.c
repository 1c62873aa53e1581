#include "symbols/mapped_file.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/clock.h"

static long get_filesystem_type(int fd) {
    struct statfs filesystem;
    return fstatfs(fd, &filesystem) == 0 ? filesystem.f_type : 0;
}

/*
 * On overlayfs and btrfs, stat() reports a separate device for each layer or subvolume, and overlayfs may
 * encode the layer in the inode's high bits, while a mapping has the underlying numbers.
 */
static bool renumbers_files(int fd) {
    long type = get_filesystem_type(fd);
    return type == OVERLAYFS_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC;
}

static bool is_time_after(struct statx_timestamp time, uint64_t monotonic_ns) {
    /* In this order, a delay between the two clock reads can only make the file appear older. */
    double since_s = ns_to_s(clock_now_ns() - monotonic_ns);
    struct timespec now;
    (void)clock_gettime(CLOCK_REALTIME, &now);
    double ago_s = (double)now.tv_sec - (double)time.tv_sec + ((double)now.tv_nsec - time.tv_nsec) / NS_PER_S;
    return ago_s >= 0 && ago_s < since_s;
}

/* The inode generation is exact, whereas timestamps advance only with the kernel tick. */
static bool has_other_generation(int fd, const struct mapping *mapping) {
    long type = get_filesystem_type(fd);
    unsigned long generation = 0;
    return mapping->generation && (type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC) &&
           ioctl(fd, FS_IOC_GETVERSION, &generation) == 0 && (uint32_t)generation != mapping->generation;
}

bool mapped_file_is_newer(int fd, const struct mapping *mapping) {
    struct statx status;
    if (!mapping->mapped_ns || statx(fd, "", AT_EMPTY_PATH, STATX_MTIME | STATX_BTIME, &status) < 0)
        return false;
    return has_other_generation(fd, mapping) || is_time_after(status.stx_mtime, mapping->mapped_ns) ||
           (status.stx_mask & STATX_BTIME && is_time_after(status.stx_btime, mapping->mapped_ns));
}

static bool is_mapped_file(int fd, const struct mapping *mapping) {
    struct stat status;
    if (fstat(fd, &status) < 0 || mapped_file_is_newer(fd, mapping))
        return false;
    if (status.st_dev == mapping->device && status.st_ino == mapping->inode)
        return true;
    return (uint32_t)status.st_ino == (uint32_t)mapping->inode && renumbers_files(fd);
}

/* Returns fd if it is an error or the mapped file. Otherwise closes it and returns -ESTALE. */
static int verify_fd(int fd, const struct mapping *mapping) {
    if (fd < 0 || is_mapped_file(fd, mapping))
        return fd;
    (void)close(fd);
    return -ESTALE;
}

static int open_range(pid_t task, const struct mapping *range) {
    auto_free char *path = maps_format_file_path(task, range);
    return open_regular_file(path);
}

/* For a mapping that has since been split or merged, or whose process's main thread has exited. */
static int open_current_range(pid_t pid, const struct mapping *mapping) {
    scoped(maps_free) struct maps *maps = nullptr;
    int status = maps_read(pid, &maps);
    if (status < 0)
        return status;
    const struct mapping *current = maps_find(maps, mapping->start);
    if (!current || !current->inode)
        return -ENOENT;
    int fd = open_range(maps->task, current);
    bool same = current->inode == mapping->inode && current->device == mapping->device;
    return same && !mapped_file_is_newer(fd, mapping) ? fd : verify_fd(fd, mapping);
}

int mapped_file_open(struct roots *roots, pid_t pid, const struct root *root, const struct mapping *mapping) {
    int fd = verify_fd(open_range(pid, mapping), mapping);
    if (fd < 0)
        fd = verify_fd(root_open_file(root, mapping->path, 0), mapping);
    if (fd < 0)
        fd = open_current_range(pid, mapping);
    if (fd >= 0 || fd == -EMFILE || fd == -ENXIO)
        return fd;

    /* The process may have changed its root, and /proc shows a chroot's paths relative to our root. */
    scoped(root_unref) struct root *current = roots_open_process(roots, pid);
    scoped(root_unref) struct root *own = roots_open_self(roots);
    fd = verify_fd(root_open_file(current, mapping->path, 0), mapping);
    if (fd < 0)
        fd = verify_fd(root_open_file(own, mapping->path, 0), mapping);
    return fd == -ENOENT ? -ESTALE : fd;
}

int mapped_file_open_vdso(void) {
    const Elf64_Ehdr *image = (const Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR);
    if (!image)
        return -ENOENT;
    size_t size = image->e_shoff + (size_t)image->e_shnum * image->e_shentsize;
    auto_close int fd = memfd_create("vdso", MFD_CLOEXEC);
    if (fd < 0 || write(fd, image, size) != (ssize_t)size)
        return -EIO;
    return take_fd(&fd);
}
