/*
 * `leak_patterns PATTERN SEED` leaks in a realistic pattern, among freed and reachable blocks, and does not
 * clear stale pointers. All reachable blocks are allocated under keep_some(). The pattern "unwritten" is
 * "vectors" with mostly uninitialized blocks, so that live blocks contain many stale pointers.
 */
/* variants: glibc glibc_static musl jemalloc tcmalloc mimalloc */
#include <pthread.h>

#include "workload.h"

enum {
    ROUNDS = 400,
    KEPT = 128,
    THREADS = 4
};

struct item {
    struct item *next, *other;
    char *name;
};

static __thread unsigned seed;
static unsigned first_seed;
static int leave_unwritten;
static struct item *kept[KEPT];
static pthread_mutex_t kept_lock = PTHREAD_MUTEX_INITIALIZER;

/* Not rand_r(), so that the program leaks the same blocks under every C library. */
static size_t get_random_below(size_t limit) {
    seed = seed * 1664525 + 1013904223;
    return (seed >> 12) % limit;
}

static void *allocate(size_t size) {
    return memset(malloc(size), 'x', leave_unwritten ? 1 : size);
}

static FRAME struct item *item_new(struct item *next) {
    struct item *item = allocate(sizeof(*item) + get_random_below(4) * get_random_below(100));
    *item = (struct item){.next = next, .name = allocate(1 + get_random_below(60))};
    return keep(item);
}

static struct item *list_new(size_t length) {
    struct item *list = nullptr;
    while (length--)
        list = item_new(list);
    return list;
}

static void list_free(struct item *list) {
    for (struct item *next; list; list = next) {
        next = list->next;
        free(list->name);
        free(list);
    }
}

static FRAME void keep_some(void) {
    pthread_mutex_lock(&kept_lock);
    struct item **slot = &kept[get_random_below(KEPT)];
    list_free(*slot);
    *slot = list_new(get_random_below(4));
    pthread_mutex_unlock(&kept_lock);
}

static FRAME void leak_strings(void) {
    char *text = strdup(&"a string that one error path does not free."[get_random_below(40)]);
    if (get_random_below(4))
        free(keep(text));
}

static FRAME void leak_lists(void) {
    struct item *list = list_new(1 + get_random_below(6));
    if (get_random_below(3))
        list_free(list);
}

static FRAME void leak_cycles(void) {
    struct item *first = item_new(nullptr);
    first->next = item_new(first);
    first->other = first;
}

/* Frees the objects but not their `name` members. */
static FRAME void leak_members(void) {
    for (struct item *list = list_new(1 + get_random_below(8)), *next; list; list = next) {
        next = list->next;
        free(list);
    }
}

/* Frees the vector but not its elements. */
static FRAME void leak_vectors(void) {
    struct item **vector = nullptr;
    for (size_t count = get_random_below(10) ? get_random_below(6) : get_random_below(60), i = 0; i < count;
         i++) {
        vector = realloc(vector, (i + 1) * sizeof(*vector));
        vector[i] = item_new(nullptr);
    }
    free(keep(vector));
}

static FRAME void leak_unwritten(void) {
    leave_unwritten = 1;
    leak_vectors();
}

static FRAME void leak_buffers(void) {
    size_t size = (size_t)1000 << get_random_below(9);
    char *buffer = memset(malloc(size), 'x', 1000);
    if (get_random_below(4))
        free(keep(buffer));
}

static FRAME void *leak_mixed(void *number) {
    static void (*const shapes[])(void) = {leak_strings, leak_lists, leak_cycles, leak_members, leak_buffers};
    seed = first_seed + (unsigned)(size_t)number;
    for (int round = 0; round < ROUNDS / THREADS; round++) {
        shapes[get_random_below(sizeof(shapes) / sizeof(shapes[0]))]();
        keep_some();
    }
    return nullptr;
}

static int leak_in_threads(void) {
    pthread_t ids[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        REQUIRE(pthread_create(&ids[i], nullptr, leak_mixed, (void *)i) == 0);
    for (size_t i = 0; i < THREADS; i++)
        REQUIRE(pthread_join(ids[i], nullptr) == 0);
    return 0;
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } shapes[] = {{"strings", leak_strings},    {"lists", leak_lists},     {"cycles", leak_cycles},
                  {"members", leak_members},    {"vectors", leak_vectors}, {"buffers", leak_buffers},
                  {"unwritten", leak_unwritten}};
    REQUIRE(argc == 3);
    seed = first_seed = (unsigned)strtoul(argv[2], nullptr, 10);
    if (strcmp(argv[1], "threads") == 0)
        return leak_in_threads();
    for (size_t i = 0; i < sizeof(shapes) / sizeof(shapes[0]); i++) {
        for (int round = 0; round < ROUNDS && strcmp(argv[1], shapes[i].name) == 0; round++) {
            shapes[i].run();
            keep_some();
        }
    }
    return 0;
}
