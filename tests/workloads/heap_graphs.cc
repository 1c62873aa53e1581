/* Builds object graphs with known retained, unreachable and free bytes, for `explain`. */
/* variants: glibc glibc_static jemalloc jemalloc_static tcmalloc */
#include <dirent.h>
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <cstdint>
#include <map>
#include <memory>
#include <unordered_map>
#include <utility>
#include <vector>

#include "workload.h"

extern "C" __attribute__((weak)) int mallctl(const char *, void *, size_t *, void *, size_t);

/* GCC 12's headers call it, and the C++ library beside an older glibc lacks it. */
__attribute__((weak)) void std::__throw_bad_array_new_length() { /* NOLINT */
    abort();
}

static const char secret[] = "s3cr3t-contents";

class Session {
  public:
    explicit Session(size_t size) : buffer(size, 'x') {
        memcpy(buffer.data(), secret, sizeof(secret));
    }
    virtual ~Session() = default;

  private:
    std::vector<char> buffer;
};

template <typename T> struct Ticket {
    T payload[25] = {1};
};

struct node {
    node *next, *previous;
    char text[24];
};

std::map<long, std::unique_ptr<Session>> g_retry;
std::unordered_map<long, std::shared_ptr<Ticket<long>>> g_tickets;
std::vector<std::shared_ptr<Ticket<long>>> g_audit;
node *g_head, *g_tail, *g_ragged;
void *g_scratch[64];
void **g_table;
thread_local node *t_cache;
static sem_t ready;

static FRAME void clear_stack() {
    char padding[32 * 1024];
    explicit_bzero(padding, sizeof(padding));
}

static size_t get_random_below(size_t limit) {
    static thread_local unsigned seed = 1;
    seed = seed * 1664525 + 1013904223;
    return (seed >> 8) % limit;
}

static void *allocate_filled(size_t size) {
    return memset(malloc(size), 'x', size);
}

static FRAME node *new_node(node *next, size_t size = sizeof(node)) {
    node *result = static_cast<node *>(allocate_filled(size));
    result->next = next;
    result->previous = nullptr;
    return result;
}

static FRAME node *new_list(long length) {
    node *list = nullptr;
    while (length--)
        list = new_node(list);
    return list;
}

/* add_sessions COUNT BUFFER_BYTES */
STEP(add_sessions) {
    for (long i = 0; i < arg[0]; i++)
        g_retry[static_cast<long>(g_retry.size())] = std::make_unique<Session>(arg[1]);
    return 0;
}

/* add_tickets COUNT SHARED: if SHARED is nonzero, g_audit also references each ticket. */
STEP(add_tickets) {
    for (long i = 0; i < arg[0]; i++) {
        g_tickets[i] = std::make_shared<Ticket<long>>();
        if (arg[1])
            g_audit.push_back(g_tickets[i]);
    }
    return 0;
}

STEP(build_queue) {
    g_head = new_list(arg[0]);
    for (g_tail = g_head; g_tail->next; g_tail = g_tail->next)
        g_tail->next->previous = g_tail;
    return 0;
}

/* Also leaves a stale pointer to the queue's third node in a mapping that holds another list. */
STEP(move_queue_to_block) {
    void *page = mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(page != MAP_FAILED);
    static_cast<node **>(page)[0] = g_head->next->next;
    static_cast<node **>(page)[1] = new_list(10);
    g_table = static_cast<void **>(allocate_filled(200));
    g_table[0] = std::exchange(g_head, nullptr);
    g_table[1] = std::exchange(g_tail, nullptr);
    return 0;
}

STEP(add_mixed_size_nodes) {
    for (long i = 0; i < arg[0]; i++)
        g_ragged = new_node(g_ragged, sizeof(node) + get_random_below(400));
    return 0;
}

STEP(cache_in_tls) {
    t_cache = new_list(arg[0]);
    return 0;
}

/* Leaves stale pointers to the sessions in free memory and in partly initialized blocks. */
STEP(leave_stale_pointers) {
    std::vector<Session *> all;
    all.reserve(g_retry.size());
    for (auto &entry : g_retry)
        all.push_back(entry.second.get());
    for (size_t i = 0; i < 63; i++) {
        auto **block = static_cast<Session **>(allocate_filled(200));
        block[10] = all[get_random_below(all.size())];
        free(keep(block));
        g_scratch[i] = memset(malloc(200), 'x', 20);
    }
    return 0;
}

/* Leaves stale pointers to all sessions in one large, partly initialized block. */
STEP(reuse) {
    size_t size = g_retry.size() * sizeof(void *);
    auto **block = static_cast<Session **>(malloc(size));
    size_t count = 0;
    for (auto &entry : g_retry)
        block[count++] = entry.second.get();
    free(keep(block));
    g_scratch[63] = memset(malloc(size), 'x', 20);
    return 0;
}

static FRAME void leak_lists(const long *arg) {
    for (long i = 0; i < arg[0]; i++)
        keep(new_list(3));
    for (long i = 0; i < arg[1]; i++) {
        node *first = new_node(nullptr);
        first->next = new_node(first);
    }
}

static void *leak_lists_in_thread(void *arg) {
    leak_lists(static_cast<const long *>(arg));
    return nullptr;
}

/* lose LISTS CYCLES: leaks 3-node lists and 2-node cycles in a thread, so no stale register survives. */
STEP(lose) {
    pthread_t thread;
    REQUIRE(pthread_create(&thread, nullptr, leak_lists_in_thread, const_cast<long *>(arg)) == 0);
    return pthread_join(thread, nullptr);
}

static FRAME void lose_parent(size_t size) {
    keep(new_node(static_cast<node *>(allocate_filled(size))));
}

/* lose_parents COUNT SIZE: leaks COUNT small blocks, each with the only pointer to a SIZE-byte block. */
STEP(lose_parents) {
    for (long i = 0; i < arg[0]; i++)
        lose_parent(static_cast<size_t>(arg[1]));
    clear_stack();
    return 0;
}

/* extend_heap COUNT: moves the program break about every 100 microseconds. */
STEP(extend_heap) {
    for (long i = 0; i < arg[0]; i++) {
        keep(malloc(100000));
        usleep(100);
    }
    return 0;
}

static FRAME void leak_aligned_block(size_t alignment) {
    keep(memalign(alignment, 100000));
}

/* lose_aligned ALIGNMENT: leaks one block. Later allocations overwrite the registers that held it. */
STEP(lose_aligned) {
    leak_aligned_block(static_cast<size_t>(arg[0]));
    for (void *&block : g_scratch)
        block = memalign(8192, 100000);
    clear_stack();
    return 0;
}

extern "C" FRAME void *serve(void *length) {
    node *volatile list = new_list(reinterpret_cast<long>(length));
    clear_stack();
    sem_post(&ready);
    while (list)
        pause();
    return nullptr;
}

static void *touch_stack(void *kib) {
    keep(memset(alloca(reinterpret_cast<size_t>(kib) * 1024), 1, reinterpret_cast<size_t>(kib) * 1024));
    return serve(reinterpret_cast<void *>(1));
}

static void *churn(void *) {
    void *blocks[500] = {};
    sem_post(&ready);
    for (;;) {
        void **slot = &blocks[get_random_below(500)];
        if (get_random_below(2)) {
            *slot = realloc(*slot, 1 + get_random_below(get_random_below(20) ? 3000 : 200000));
        } else {
            free(*slot);
            *slot = malloc(1 + get_random_below(200));
        }
    }
    return nullptr;
}

/* On glibc, the large request coalesces all small chunks, which dominates the loop's run time. */
static void *coalesce_forever(void *) {
    static void *blocks[20000];
    sem_post(&ready);
    for (;;) {
        for (void *&block : blocks)
            block = malloc(40);
        g_scratch[0] = g_scratch[0] ? g_scratch[0] : malloc(40); /* keeps the heap from shrinking */

        for (void *&block : blocks)
            free(std::exchange(block, nullptr));
        free(keep(malloc(5000)));
    }
    return nullptr;
}

/* Frees all but every arg[2]th of arg[0] blocks of arg[1] bytes, and the last. */
static void fragment(const long *arg) {
    std::vector<void *> blocks(static_cast<size_t>(arg[0]));
    for (void *&block : blocks)
        block = allocate_filled(static_cast<size_t>(arg[1]));
    static thread_local std::vector<void *> kept;
    for (size_t i = 0; i < blocks.size(); i++) {
        if (i % static_cast<size_t>(arg[2]) && i + 1 < blocks.size())
            free(blocks[i]);
        else
            kept.push_back(blocks[i]);
    }
}

static void *fragment_and_wait(void *arg) {
    fragment(static_cast<const long *>(arg));
    /* A request that no free chunk satisfies makes glibc sort the free chunks into bins. */
    free(keep(malloc(100000)));
    return serve(reinterpret_cast<void *>(1));
}

static long start_threads(long count, void *(*body)(void *), const void *argument) {
    for (long i = 0; i < count; i++) {
        pthread_t thread;
        REQUIRE(pthread_create(&thread, nullptr, body, const_cast<void *>(argument)) == 0);
        while (sem_wait(&ready) != 0)
            continue;
    }
    return 0;
}

STEP(hold_on_stack) {
    return start_threads(1, serve, reinterpret_cast<void *>(arg[0]));
}

/* start_idle_threads COUNT STACK_KIB: each thread touches STACK_KIB KiB of its stack. */
STEP(start_idle_threads) {
    return start_threads(arg[0], touch_stack, reinterpret_cast<void *>(arg[1]));
}

STEP(start_churn_threads) {
    return start_threads(arg[0], churn, nullptr);
}

STEP(start_coalescing) {
    return start_threads(1, coalesce_forever, nullptr);
}

/* fragment_heap COUNT SIZE STRIDE [THREADS]: runs fragment() in THREADS threads, or in this one if 0. */
STEP(fragment_heap) {
    if (!arg[3])
        fragment(arg);
    return start_threads(arg[3], fragment_and_wait, arg);
}

/* add_mixed_blocks COUNT: allocates blocks of random sizes, some aligned or mapped, and frees a third. */
STEP(add_mixed_blocks) {
    g_table = static_cast<void **>(calloc(static_cast<size_t>(arg[0]), sizeof(void *)));
    for (long i = 0; i < arg[0]; i++) {
        size_t size = 1 + get_random_below(size_t{16} << get_random_below(i % 500 ? 10 : 18));
        g_table[i] = i % 50 ? allocate_filled(size) : memset(memalign(256, size), 'x', size);
    }
    for (long i = 0; i < arg[0]; i++) {
        if (get_random_below(3) == 0) {
            free(g_table[i]);
            g_table[i] = nullptr;
        }
    }
    return 0;
}

/* map MIB SHARED: maps and touches MIB MiB of anonymous memory. */
STEP(map) {
    size_t size = static_cast<size_t>(arg[0]) << 20;
    void *pages = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                       (arg[1] ? MAP_SHARED : MAP_PRIVATE) | MAP_ANONYMOUS, -1, 0);
    REQUIRE(pages != MAP_FAILED);
    return keep(memset(pages, 1, size)) == nullptr;
}

STEP(open_directories) {
    rlimit limit{};
    REQUIRE(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = limit.rlim_max;
    REQUIRE(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    for (long i = 0; i < arg[0]; i++) {
        DIR *directory = opendir("/usr/bin");
        REQUIRE(directory && readdir(directory));
    }
    return 0;
}

/* Keeps a core small: gcore would write the address space that each arena reserves. */
STEP(exclude_reservations) {
    FILE *maps = fopen("/proc/self/maps", "r");
    for (char line[512]; fgets(line, sizeof(line), maps);) {
        char *rest = line;
        uintptr_t first = strtoul(rest, &rest, 16);
        uintptr_t end = strtoul(rest + 1, &rest, 16);
        if (strncmp(rest, " ---p", 5) == 0)
            madvise(reinterpret_cast<void *>(first), end - first, MADV_DONTDUMP);
    }
    return fclose(maps);
}

/* Overwrites the header of a block in the middle of g_retry. */
STEP(corrupt_header) {
    auto *header = static_cast<long *>(keep(g_retry[static_cast<long>(g_retry.size() / 2)].get())) - 1;
    *header = arg[0];
    return 0;
}

static volatile bool g_splitting;

static void *split_forever(void *fill_value) {
    size_t *words = static_cast<size_t *>(keep(malloc(4808)));
    std::fill_n(words, 601, reinterpret_cast<size_t>(fill_value));
    g_scratch[0] = words;
    g_scratch[1] = new_list(10);
    size_t *chunk = words - 2;
    size_t rest = 4032;
    __asm__ volatile("" : "+r"(chunk), "+r"(rest));
    chunk[1] -= rest;
    for (;;) {
        g_splitting = true;
        __asm__ volatile("" : : "r"(chunk), "r"(rest) : "memory");
    }
    return nullptr;
}

/*
 * split WORD: a thread spins in the state where glibc has shortened a chunk but not yet written the
 * remainder's header. Every word of the remainder is WORD.
 */
STEP(split) {
    pthread_t thread;
    REQUIRE(pthread_create(&thread, nullptr, split_forever, reinterpret_cast<void *>(arg[0])) == 0);
    while (!g_splitting)
        usleep(1000);
    return 0;
}

/* Returns the allocated bytes from the allocator's statistics. */
STEP(get_allocated_bytes) {
    if (mallctl) {
        uint64_t epoch = 1;
        size_t bytes = 0;
        size_t size = sizeof(bytes);
        REQUIRE(mallctl("epoch", nullptr, nullptr, &epoch, sizeof(epoch)) == 0);
        REQUIRE(mallctl("stats.allocated", &bytes, &size, nullptr, 0) == 0);
        return static_cast<long>(bytes);
    }
#if __GLIBC_PREREQ(2, 33)
    auto info = mallinfo2();
#else
    auto info = mallinfo();
#endif
    return static_cast<long>(info.uordblks + info.hblkhd);
}

STEP(trim) {
    return mallctl ? mallctl("arena.4096.purge", nullptr, nullptr, nullptr, 0) : malloc_trim(0);
}

int main() {
    REQUIRE(sem_init(&ready, 0, 0) == 0);
    _exit(workload_serve());
}
