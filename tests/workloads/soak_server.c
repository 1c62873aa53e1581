/* Continuously creates and destroys blocks, mappings, threads, libraries and processes, without leaking. */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "workload.h"

enum {
    CACHE = 2000,
    PAUSE_US = 100000
};

static FRAME void churn(void **cache, size_t size, int count) {
    static __thread unsigned seed;
    for (int i = 0; i < count; i++) {
        void **slot = &cache[(size_t)rand_r(&seed) % size];
        *slot = realloc(*slot, 16 + (size_t)rand_r(&seed) % 2000);
    }
}

static void *run_short_thread(void *cache) {
    churn(cache, CACHE, 200);
    return nullptr;
}

/* Terminates with live blocks: by _exit(), by exec, by SIGKILL, or after a fork. */
static FRAME void run_short_process(long round) {
    static void *blocks[100];
    churn(blocks, 100, 300);
    if (round % 4 == 1)
        execl("/bin/sh", "sh", "-c", "/bin/true; exec /bin/true", (char *)nullptr);
    if (round % 4 == 2)
        raise(SIGKILL);
    if (round % 4 == 3 && fork() == 0)
        churn(blocks, 100, 300);
    _exit(0);
}

/* run_churn SECONDS: returns the total number of iterations. */
STEP(run_churn) {
    static void *cache[CACHE];
    static long round;
    for (time_t end = time(nullptr) + arg[0]; time(nullptr) < end; round++) {
        churn(cache, CACHE, 1000);
        pthread_t thread;
        REQUIRE(pthread_create(&thread, nullptr, run_short_thread, cache) == 0 &&
                pthread_join(thread, nullptr) == 0);
        void *pages = mmap(nullptr, 1 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        REQUIRE(pages != MAP_FAILED && munmap(pages, 1 << 16) == 0);
        void *library = dlopen("libm.so.6", RTLD_NOW);
        REQUIRE(library && dlclose(library) == 0);
        pid_t child = fork();
        if (child == 0)
            run_short_process(round);
        REQUIRE(waitpid(child, nullptr, 0) == child);
        usleep(PAUSE_US);
    }
    return round;
}

int main(void) {
    return workload_serve();
}
