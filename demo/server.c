/* An example server with one leak and one bounded cache. `sudo make demo` traces it. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NOT_INLINED __attribute__((noinline))

enum {
    CACHE_SLOTS = 64,
    PAGE_BYTES = 4096,
    TOKEN_BYTES = 1024,
    REQUESTS = 7000
};

static char *cache[CACHE_SLOTS];

/* Bounded: holds at most CACHE_SLOTS pages. */
static NOT_INLINED void cache_page(int request) {
    char **slot = &cache[request % CACHE_SLOTS];
    free(*slot);
    *slot = calloc(1, PAGE_BYTES);
}

static NOT_INLINED char *read_token(int request) {
    char *token = malloc(TOKEN_BYTES);
    if (token)
        snprintf(token, TOKEN_BYTES, "%s-%d", request % 4 ? "valid" : "expired", request);
    return token;
}

static NOT_INLINED int authenticate(int request) {
    char *token = read_token(request);
    if (!token || strncmp(token, "valid", 5) != 0)
        return -1; /* The leak: this path does not free the token. */
    free(token);
    return 0;
}

static void *serve(void *unused) {
    pthread_setname_np(pthread_self(), "worker");
    for (int request = 0; request < REQUESTS; request++) {
        if (authenticate(request) == 0)
            cache_page(request);
        usleep(1000);
    }
    return unused;
}

int main(void) {
    pthread_t worker;
    return pthread_create(&worker, nullptr, serve, nullptr) != 0 || pthread_join(worker, nullptr) != 0;
}
