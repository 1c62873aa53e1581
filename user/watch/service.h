/* The event loop of `unfreed watch`: timers, signals, reloads, the HTTP server and systemd notifications. */
#pragma once

#include "watch/config.h"

struct service_options {
    struct config *config;
    /* Called on SIGHUP. */
    int (*reload_config)(const void *context, struct config **config, struct error *error);
    const void *context;
};

/* Runs until SIGTERM or SIGINT. Must be called before any thread is started, because it blocks signals. */
[[nodiscard]] int service_run(const struct service_options *options, struct error *error);
