/* Memory that comes neither from an allocator nor from a private anonymous mmap. Sizes are in bytes. */
/* variants: glibc glibc_static */
#include <pthread.h>
#include <sys/mman.h>
#include <sys/shm.h>

#include "workload.h"

static long map_and_close(long size, int flags, int fd) {
    void *address = mmap(nullptr, (size_t)size, PROT_READ | PROT_WRITE, flags, fd, 0);
    REQUIRE(address != MAP_FAILED);
    if (fd >= 0)
        close(fd);
    return (long)address;
}

static int resize_file(int fd, long size) {
    REQUIRE(ftruncate(fd, size) == 0);
    return fd;
}

STEP(from_memfd) {
    return map_and_close(arg[0], MAP_SHARED, resize_file(memfd_create("buffer", 0), arg[0]));
}

STEP(from_anonymous) {
    return map_and_close(arg[0], MAP_SHARED | MAP_ANONYMOUS, -1);
}

/* from_zero SIZE SHARED */
STEP(from_zero) {
    return map_and_close(arg[0], arg[1] ? MAP_SHARED : MAP_PRIVATE, open("/dev/zero", O_RDWR));
}

STEP(from_file) {
    return (long)mmap(nullptr, (size_t)arg[0], PROT_READ, MAP_SHARED, open("/proc/self/exe", O_RDONLY), 0);
}

STEP(from_segment) {
    int segment = shmget(IPC_PRIVATE, (size_t)arg[0], 0600);
    void *address = shmat(segment, nullptr, 0);
    REQUIRE(shmctl(segment, IPC_RMID, nullptr) == 0);
    return (long)address;
}

STEP(detach) {
    return shmdt((void *)arg[0]);
}

/* unmap ADDRESS SIZE */
STEP(unmap) {
    return munmap((void *)arg[0], (size_t)arg[1]);
}

/* grow ADDRESS SIZE NEW_SIZE */
STEP(grow) {
    return (long)mremap((void *)arg[0], (size_t)arg[1], (size_t)arg[2], MREMAP_MAYMOVE);
}

STEP(from_break) {
    return sbrk(arg[0]) == (void *)-1;
}

STEP(from_malloc) {
    for (long i = 0; i < arg[0]; i += 1000)
        keep(malloc(1000));
    return 0;
}

static void *idle(void *unused) {
    pause();
    return unused;
}

STEP(start_thread) {
    pthread_t thread;
    return pthread_create(&thread, nullptr, idle, nullptr);
}

int main(void) {
    return workload_serve();
}
