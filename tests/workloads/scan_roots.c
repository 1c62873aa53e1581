/*
 * Each hide_ step allocates one block and stores its only pointer in one kind of root. After
 * `clear_pointers` every block is unreachable, which shows that no stale copy kept it reachable.
 */
/* variants: glibc glibc_static musl jemalloc tcmalloc mimalloc */
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdint.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include "workload.h"

enum {
    BLOCK = 200,
    PAGE = 4096,
    MAX_LOCATIONS = 64,
    INNER_STACK = 64 * 1024
};

/* Pointers are passed bitwise inverted, so that the scan finds them only where a step stores them. */
typedef uintptr_t inverted_pointer;

static inverted_pointer locations[MAX_LOCATIONS];
static size_t location_count;
static pthread_t threads[MAX_LOCATIONS];
static size_t thread_count;
static sem_t thread_ready;
static long newest_thread;
static int wake_pipe[2]; /* threads block on this pipe until `clear_pointers` closes it */
static void *protected_pages[2];
static int epoll_fd = -1;
static void **untracked;

static FRAME void clear_stack(void) {
    char padding[16 * 1024];
    explicit_bzero(padding, sizeof(padding));
}

static FRAME inverted_pointer allocate_inverted(size_t size) {
    return ~(uintptr_t)calloc(1, size); /* NOLINT(clang-analyzer-optin.portability.UnixAPI) */
}

static FRAME inverted_pointer allocate(size_t size) {
    inverted_pointer block = allocate_inverted(size);
    clear_stack();
    return block;
}

static FRAME long store_pointer(void *location, inverted_pointer block) {
    block = ~block;
    memcpy(location, &block, sizeof(block));
    locations[location_count++] = ~(uintptr_t)location;
    return 0;
}

static void *map_page(int flags, int fd) {
    void *page = mmap(nullptr, PAGE, PROT_READ | PROT_WRITE, flags, fd, 0);
    REQUIRE(page != MAP_FAILED);
    return page;
}

static int create_page_file(void) {
    char path[] = "/tmp/scan-roots-XXXXXX";
    int fd = mkstemp(path);
    REQUIRE(fd >= 0 && unlink(path) == 0 && ftruncate(fd, PAGE) == 0);
    return fd;
}

STEP(hide_in_global) {
    static void *global;
    return store_pointer(&global, allocate(BLOCK));
}

STEP(hide_in_tls) {
    static __thread void *local;
    return store_pointer(&local, allocate(BLOCK));
}

STEP(hide_interior) {
    static void *global;
    /* Points at the offset that glibc's pointers to the next chunk also have. */
    return store_pointer(&global, allocate(BLOCK) - (BLOCK - 8));
}

/* Sets the high bits of the pointer, as NaN boxing and lock-free stacks do. */
STEP(hide_tagged) {
    static void *global;
#ifdef __x86_64__
    return store_pointer(&global, allocate(BLOCK) ^ 0xfffc800000000000);
#else
    return store_pointer(&global, allocate(BLOCK) ^ 0xfffc000000000000); /* addresses have one more bit */
#endif
}

STEP(hide_as_signal_stack) {
    static stack_t stack = {.ss_size = INNER_STACK};
    store_pointer(&stack.ss_sp, allocate(INNER_STACK));
    REQUIRE(sigaltstack(&stack, nullptr) == 0);
    explicit_bzero(&stack, sizeof(stack));
    return 0;
}

STEP(hide_empty) {
    static void *global;
    return store_pointer(&global, allocate(0));
}

STEP(hide_unaligned) {
    char *pages = mmap(nullptr, 64 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memset(pages, 1, 64 * PAGE);
    return store_pointer(pages + 32 * PAGE - 3, allocate(BLOCK));
}

STEP(hide_in_untracked_block) {
    return store_pointer(untracked + 10, allocate(BLOCK));
}

STEP(hide_in_slack) {
    static char *holder;
    holder = calloc(1, 9);
    size_t usable = malloc_usable_size(holder);
    return store_pointer(holder + usable - sizeof(void *), allocate(BLOCK));
}

static long store_and_protect(size_t slot, int protection, inverted_pointer block) {
    protected_pages[slot] = map_page(MAP_PRIVATE | MAP_ANONYMOUS, -1);
    store_pointer(protected_pages[slot], block);
    return mprotect(protected_pages[slot], PAGE, protection);
}

STEP(hide_read_only) {
    return store_and_protect(0, PROT_READ, allocate(BLOCK));
}

STEP(hide_inaccessible) {
    return store_and_protect(1, PROT_NONE, allocate(BLOCK));
}

/* MADV_DONTNEED removes a shared page from the page tables and preserves its contents. */
STEP(hide_in_shared_memory) {
    void *page = map_page(MAP_SHARED | MAP_ANONYMOUS, -1);
    store_pointer(page, allocate(BLOCK));
    return madvise(page, PAGE, MADV_DONTNEED);
}

STEP(hide_in_shared_file) {
    void *page = map_page(MAP_SHARED, create_page_file());
    store_pointer(page, allocate(BLOCK));
    return madvise(page, PAGE, MADV_DONTNEED);
}

STEP(hide_in_private_file) {
    return store_pointer(map_page(MAP_PRIVATE, create_page_file()), allocate(BLOCK));
}

/* Returns the page's address. It is paged out only if swap is configured. */
STEP(hide_paged_out) {
    enum {
        PAGE_OUT = 21
    };
    void *page = map_page(MAP_PRIVATE | MAP_ANONYMOUS, -1);
    store_pointer(page, allocate(BLOCK));
    (void)madvise(page, PAGE, PAGE_OUT);
    return (long)page;
}

STEP(hide_in_epoll) {
    static struct epoll_event event = {.events = EPOLLIN};
    epoll_fd = epoll_create1(0);
    store_pointer(&event.data, allocate(BLOCK));
    REQUIRE(epoll_ctl(epoll_fd, EPOLL_CTL_ADD, wake_pipe[0], &event) == 0);
    explicit_bzero(&event, sizeof(event));
    return 0;
}

static void signal_ready(void) {
    newest_thread = syscall(SYS_gettid);
    sem_post(&thread_ready);
}

/* Waits until the thread that calls signal_ready() blocks in read() or exits. */
static long wait_for_thread(void) {
    while (sem_wait(&thread_ready) != 0)
        continue;
    char path[64];
    snprintf(path, sizeof(path), "/proc/self/task/%ld/syscall", newest_thread);
    for (int fd; newest_thread && (fd = open(path, O_RDONLY)) >= 0; usleep(100)) {
        char call[8] = "";
        int blocked =
            read(fd, call, sizeof(call) - 1) > 0 && *call != 'r' && strtol(call, nullptr, 10) == SYS_read;
        close(fd);
        if (blocked)
            break;
    }
    return 0;
}

static long run_in_thread(void *(*body)(void *), inverted_pointer block) {
    REQUIRE(pthread_create(&threads[thread_count++], nullptr, body, (void *)block) == 0);
    return wait_for_thread();
}

#ifdef __x86_64__
/* Restores the pointer in rbx, runs `hide` to move it, and blocks in read() without an intervening call. */
#define BLOCK_WITH(block, hide, clear)                                                                       \
    do {                                                                                                     \
        static char byte;                                                                                    \
        long call = SYS_read;                                                                                \
        void *value = (block);                                                                               \
        signal_ready();                                                                                      \
        __asm__ volatile("not %%rbx;" hide "; syscall; xor %%ebx, %%ebx;" clear                              \
                         : "+a"(call), "+b"(value)                                                           \
                         : "D"((long)wake_pipe[0]), "S"(&byte), "d"(1L)                                      \
                         : "rcx", "r11", "xmm9", "memory");                                                  \
    } while (0)
#define BLOCK_IN_VECTOR(block)                                                                               \
    BLOCK_WITH(block, "movq %%rbx, %%xmm9; pslldq $8, %%xmm9; xor %%ebx, %%ebx", "pxor %%xmm9, %%xmm9")
#define BLOCK_IN_RED_ZONE(block)                                                                             \
    BLOCK_WITH(block, "mov %%rbx, -128(%%rsp); xor %%ebx, %%ebx", "movq $0, -128(%%rsp)")
#else
#define BLOCK_WITH(block, hide, clear)                                                                       \
    do {                                                                                                     \
        static char byte;                                                                                    \
        signal_ready();                                                                                      \
        __asm__ volatile("mvn %0, %0; mov x19, %0; mov %0, #0;" hide "; mov x0, %1; mov x1, %2; mov x2, #1;" \
                         "mov x8, %3; svc #0; mov x19, #0;" clear                                            \
                         : "+&r"(block)                                                                      \
                         : "r"((long)wake_pipe[0]), "r"(&byte), "i"(SYS_read)                                \
                         : "x0", "x1", "x2", "x8", "x19", "v20", "memory");                                  \
    } while (0)
#define BLOCK_IN_VECTOR(block) BLOCK_WITH(block, "mov v20.d[1], x19; mov x19, #0", "movi v20.2d, #0")
#define BLOCK_IN_RED_ZONE(block) BLOCK_WITH(block, "str x19, [sp, #-8]; mov x19, #0", "str xzr, [sp, #-8]")
#endif

static void *hold_in_register(void *block) {
    BLOCK_WITH(block, "nop", "nop");
    return nullptr;
}

static void *hold_in_vector(void *block) {
    BLOCK_IN_VECTOR(block);
    return nullptr;
}

static void *hold_in_red_zone(void *block) {
    BLOCK_IN_RED_ZONE(block);
    return nullptr;
}

static void block_thread(void) {
    char byte;
    signal_ready();
    REQUIRE(read(wake_pipe[0], &byte, 1) == 0);
}

static void *hold_on_stack(void *block) {
    void *local;
    store_pointer(&local, (inverted_pointer)block);
    block_thread();
    return nullptr;
}

STEP(hide_in_register) {
    return run_in_thread(hold_in_register, allocate(BLOCK));
}

STEP(hide_in_vector) {
    return run_in_thread(hold_in_vector, allocate(BLOCK));
}

STEP(hide_in_red_zone) {
    return run_in_thread(hold_in_red_zone, allocate(BLOCK));
}

STEP(hide_on_stack) {
    return run_in_thread(hold_on_stack, allocate(BLOCK));
}

static void on_signal(int number) {
    (void)number;
    block_thread();
}

static FRAME void hold_and_raise(inverted_pointer block) {
    void *local[64];
    store_pointer(&local[0], block);
    raise(SIGUSR2);
}

/* The thread stops on a stack that lies within its own, above frames that are still live. */
static void *hold_below_signal_stack(void *block) {
    char inner[INNER_STACK];
    REQUIRE(sigaltstack(&(stack_t){.ss_sp = inner, .ss_size = sizeof(inner)}, nullptr) == 0);
    REQUIRE(sigaction(SIGUSR2, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK},
                      nullptr) == 0);
    hold_and_raise((inverted_pointer)block);
    REQUIRE(sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, nullptr) == 0);
    return nullptr;
}

STEP(hide_below_signal_stack) {
    return run_in_thread(hold_below_signal_stack, allocate(BLOCK));
}

#ifdef __GLIBC__
static ucontext_t outer, coroutine;

static FRAME void hold_and_swap(inverted_pointer block) {
    void *local[64];
    store_pointer(&local[0], block);
    REQUIRE(swapcontext(&outer, &coroutine) == 0);
}

/* The context holds registers inherited from the creating thread, which allocated the block. */
static void block_coroutine(void) {
    explicit_bzero(&coroutine, sizeof(coroutine));
    block_thread();
}

static void *hold_below_coroutine(void *block) {
    char inner[INNER_STACK];
    REQUIRE(getcontext(&coroutine) == 0);
    coroutine.uc_stack = (stack_t){.ss_sp = inner, .ss_size = sizeof(inner)};
    coroutine.uc_link = &outer;
    makecontext(&coroutine, block_coroutine, 0);
    hold_and_swap((inverted_pointer)block);
    explicit_bzero(&outer, sizeof(outer));
    return nullptr;
}
#else
#define hold_below_coroutine hold_on_stack
#endif

STEP(hide_below_coroutine) {
    return run_in_thread(hold_below_coroutine, allocate(BLOCK));
}

static void *return_to_joiner(void *block) {
    signal_ready();
    return (void *)~(inverted_pointer)block;
}

STEP(hide_in_thread_result) {
    static pthread_t thread;
    REQUIRE(pthread_create(&thread, nullptr, return_to_joiner, (void *)allocate(BLOCK)) == 0);
    return wait_for_thread();
}

static FRAME void leave_deep_in_stack(void) {
    void *volatile frame[1000];
    frame[0] = (void *)~allocate_inverted(BLOCK);
    (void)frame[0];
}

static void *end_after_a_deep_call(void *unused) {
    leave_deep_in_stack();
    return unused;
}

/* The only pointer is in the cached stack of an exited thread. */
STEP(lose_in_ended_thread) {
    pthread_t thread;
    REQUIRE(pthread_create(&thread, nullptr, end_after_a_deep_call, nullptr) == 0);
    return pthread_join(thread, nullptr);
}

/* The only pointer is in a freed block in the allocator's thread cache. */
STEP(lose_in_cached_block) {
    inverted_pointer parent = allocate(5 * sizeof(void *));
    store_pointer((void **)~parent + 3, allocate(BLOCK));
    location_count--;
    free((void *)~parent);
    clear_stack();
    return 0;
}

static void *resize_forever(void *block) {
    void **holder = calloc(1, sizeof(*holder));
    *holder = (void *)~(inverted_pointer)block;
    newest_thread = 0;
    sem_post(&thread_ready);
    for (size_t i = 0;; i++) {
        void *obstacle = malloc(100 + i % 5000);
        holder = realloc(holder, (size_t)8 << i % 19);
        free(keep(obstacle));
    }
    return nullptr;
}

/* The only pointer is in a block that a thread reallocates in an infinite loop. */
STEP(hide_in_moving_block) {
    return run_in_thread(resize_forever, allocate(BLOCK));
}

STEP(clear_pointers) {
    for (size_t i = 0; i < 2; i++)
        REQUIRE(!protected_pages[i] || mprotect(protected_pages[i], PAGE, PROT_READ | PROT_WRITE) == 0);
    for (size_t i = 0; i < location_count; i++)
        explicit_bzero((void *)~locations[i], sizeof(void *));
    REQUIRE(sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, nullptr) == 0);
    close(epoll_fd);
    close(wake_pipe[1]);
    for (size_t i = 0; i < thread_count; i++)
        REQUIRE(pthread_join(threads[i], nullptr) == 0);
    clear_stack();
    return 0;
}

/* reserve GIB: maps GIB GiB and touches only the last page. */
STEP(reserve) {
    size_t size = (size_t)arg[0] << 30;
    char *space =
        mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(space != MAP_FAILED);
    REQUIRE(mmap(nullptr, 1 << 30, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1,
                 0) != MAP_FAILED);
    return store_pointer(space + size - PAGE, allocate(BLOCK));
}

/* fill MIB FORK: touches MIB MiB. If FORK is nonzero, a child shares the pages copy-on-write. */
STEP(fill) {
    size_t size = (size_t)arg[0] << 20;
    char *space = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(space != MAP_FAILED);
    memset(space, 1, size);
    if (arg[1] && fork() == 0) {
        close(wake_pipe[1]);
        block_thread();
        _exit(0);
    }
    return store_pointer(space, allocate(BLOCK));
}

int main(void) {
    untracked = calloc(20, sizeof(void *));
    REQUIRE(pipe(wake_pipe) == 0 && sem_init(&thread_ready, 0, 0) == 0);
    return workload_serve();
}
