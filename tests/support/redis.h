/* A per-test Redis server on a Unix socket. */
#pragma once

#include "support/child.h"

struct redis {
    pid_t pid;
    const char *const *client; /* argv prefix that connects redis-cli to this server */
};

/* Returns after the server responds to PING. options may be nullptr. */
struct redis redis_start(const char *const *options);
