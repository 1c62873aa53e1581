#include "watch/service.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <systemd/sd-daemon.h>

#include "backend/backend.h"
#include "backend/kernel.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"
#include "watch/scheduler.h"

constexpr int HEALTH_TIMEOUT_S = 120; /* until /healthz fails; equals the unit's watchdog timeout */

struct service {
    const struct service_options *options;
    struct config *config;
    struct scheduler *scheduler;
    struct server *server;
    int signal_fd, wake_fd;
    uint64_t watchdog_ns; /* interval between watchdog notifications; 0 for none */
    uint64_t next_poll_ns, next_tick_ns, next_report_ns, next_watchdog_ns;
    bool config_ok, stopping;
};

static void service_release(struct service *service) {
    server_free(service->server);
    scheduler_free(service->scheduler);
    config_unref(service->config);
    close_scoped(&service->signal_fd);
    close_scoped(&service->wake_fd);
}

static bool is_same_address(const char *a, const char *b) {
    return a && b ? strcmp(a, b) == 0 : a == b;
}

/* Closes the old server first, because the new address may overlap the old one. */
static int rebind_server(struct service *service, const char *address, struct error *error) {
    const char *before = service->config->listen;
    if (is_same_address(before, address) && (service->server || !address))
        return 0;
    server_free(take_ptr(service->server));
    int status = address ? server_start(address, &service->server, error) : 0;
    struct error restore_error;
    if (status < 0 && before && server_start(before, &service->server, &restore_error) < 0)
        log_warning("%s", restore_error.message);
    return status;
}

static void reload_config(struct service *service) {
    scoped(config_unref) struct config *config = nullptr;
    struct error error;
    (void)sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%" PRIu64, clock_now_ns() / 1000);
    service->config_ok = service->options->reload_config(service->options->context, &config, &error) == 0 &&
                         rebind_server(service, config->listen, &error) == 0;
    if (service->config_ok) {
        scheduler_configure(service->scheduler, config);
        config_unref(service->config);
        service->config = take_ptr(config);
        service->next_poll_ns = clock_now_ns();
        service->next_report_ns =
            MIN_OF(service->next_report_ns, clock_now_ns() + service->config->interval_ns);
        log_info("reloaded the settings");
    } else {
        log_error("reload failed, keeping the old settings: %s", error.message);
    }
    (void)sd_notify(0, "READY=1");
}

static void handle_signals(struct service *service) {
    for (struct signalfd_siginfo info; read(service->signal_fd, &info, sizeof(info)) == sizeof(info);) {
        if (service->stopping)
            continue;
        if (info.ssi_signo == SIGHUP) {
            reload_config(service);
        } else if (info.ssi_signo == SIGUSR1) {
            scheduler_write_status(service->scheduler);
        } else {
            (void)sd_notify(0, "STOPPING=1");
            service->stopping = true;
            scheduler_stop(service->scheduler);
        }
    }
}

/* Advances *next_ns by period_ns without drift, and skips missed periods. */
static bool is_due(uint64_t *next_ns, uint64_t period_ns) {
    uint64_t now_ns = clock_now_ns();
    if (now_ns < *next_ns)
        return false;
    *next_ns = now_ns - *next_ns < period_ns ? *next_ns + period_ns : now_ns + period_ns;
    return true;
}

static void run_timers(struct service *service) {
    bool full = is_due(&service->next_poll_ns, service->config->rules.poll_ns);
    if (is_due(&service->next_tick_ns, rules_get_tick_ns(&service->config->rules)) || full)
        scheduler_poll(service->scheduler, full);
    if (full) {
        struct service_metrics stats = scheduler_get_stats(service->scheduler);
        (void)sd_notifyf(0,
                         "STATUS=Processes: %" PRIu64 " watched, %" PRIu64 " growing, %" PRIu64
                         " being traced. Findings so far: %" PRIu64 ".",
                         stats.processes, stats.growing, stats.tracing, stats.findings);
    }
    if (is_due(&service->next_report_ns, service->config->interval_ns))
        scheduler_write_status(service->scheduler);
    /* Skip the notification if a trace is stuck: only a service restart can remove its probes. */
    if (service->watchdog_ns && is_due(&service->next_watchdog_ns, service->watchdog_ns) &&
        !scheduler_is_stuck(service->scheduler))
        (void)sd_notify(0, "WATCHDOG=1");
}

static void publish_metrics(const struct service *service) {
    struct service_metrics stats = scheduler_get_stats(service->scheduler);
    stats.config_ok = service->config_ok;
    if (!scheduler_is_stuck(service->scheduler))
        stats.healthy_until_ns = service->next_tick_ns + HEALTH_TIMEOUT_S * NS_PER_S;
    scheduler_publish_metrics(service->scheduler, service->server, &stats);
}

static void wait_for_work(struct service *service) {
    uint64_t next_ns = MIN_OF(service->next_poll_ns, service->next_report_ns);
    next_ns = MIN_OF(next_ns, service->next_tick_ns);
    if (service->watchdog_ns)
        next_ns = MIN_OF(next_ns, service->next_watchdog_ns);
    uint64_t now_ns = clock_now_ns();
    uint64_t wait_ns = next_ns - MIN_OF(next_ns, now_ns);
    struct timespec timeout = ns_to_timespec(wait_ns);
    struct pollfd fds[] = {{service->signal_fd, POLLIN, 0}, {service->wake_fd, POLLIN, 0}};
    (void)ppoll(fds, COUNT_OF(fds), &timeout, nullptr);

    eventfd_t wake_count = 0;
    if (eventfd_read(service->wake_fd, &wake_count) == 0)
        scheduler_collect_updates(service->scheduler);
    handle_signals(service);
}

static int open_signal_fd(void) {
    static const int handled[] = {SIGHUP, SIGINT, SIGTERM, SIGUSR1};
    sigset_t signals;
    (void)sigemptyset(&signals);
    for (size_t i = 0; i < COUNT_OF(handled); i++)
        (void)sigaddset(&signals, handled[i]);
    (void)sigprocmask(SIG_BLOCK, &signals, nullptr);
    (void)signal(SIGPIPE, SIG_IGN);
    return signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
}

/* A pod's cgroup namespace hides other processes' cgroups and limits. New threads inherit the change. */
static void enter_host_cgroup_namespace(void) {
    auto_close int namespace_fd = open("/proc/1/ns/cgroup", O_RDONLY | O_CLOEXEC);
    if (namespace_fd >= 0)
        (void)setns(namespace_fd, CLONE_NEWCGROUP);
}

int service_run(const struct service_options *options, struct error *error) {
    __attribute__((cleanup(service_release))) struct service service = {
        .options = options,
        .config = config_ref(options->config),
        .signal_fd = open_signal_fd(),
        .wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .next_report_ns = clock_now_ns() + options->config->interval_ns,
        .config_ok = true,
    };
    if (service.signal_fd < 0 || service.wake_fd < 0)
        return error_set(error, -errno, "cannot open a file descriptor: %m; raise RLIMIT_NOFILE");
    enter_host_cgroup_namespace();
    /* Fail at start-up if the kernel does not support tracing, rather than at the first leak. */
    int status = features_probe(&(struct features){0}, error);
    if (status == 0 && service.config->listen)
        status = server_start(service.config->listen, &service.server, error);
    if (status < 0)
        return status;
    uint64_t watchdog_us = 0;
    if (sd_watchdog_enabled(0, &watchdog_us) > 0)
        service.watchdog_ns = watchdog_us * 1000 / 3;
    service.scheduler = scheduler_new(service.config, stdout, service.wake_fd);

    log_info("watching for processes that gain %s in %s; no probes are attached until one does",
             units_format_size((double)service.config->rules.min_growth).text,
             units_format_time(ns_to_s(service.config->rules.window_ns)).text);
    (void)sd_notify(0, "READY=1");
    /* Unconditional, because the previous run's config may have allowed patching. */
    backend_remove_abandoned_hooks();
    while (!service.stopping || !scheduler_is_idle(service.scheduler)) {
        run_timers(&service);
        if (service.server)
            publish_metrics(&service);
        if (ferror(stdout))
            return error_set(error, -EIO, "cannot write reports to stdout");
        wait_for_work(&service);
    }
    return 0;
}
