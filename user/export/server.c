#include "export/server.h"

#include <arpa/inet.h>
#include <errno.h>
#include <microhttpd.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <strings.h>

#include "analysis/findings.h"
#include "analysis/select.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"
#include "base/value.h"
#include "report/format.h"

/* These limits bound the memory and descriptors that clients can consume. */
constexpr int MAX_CONNECTIONS = 32;
constexpr int IDLE_TIMEOUT_S = 10;
constexpr int CONNECTION_MEMORY = 32 * 1024;

struct published {
    merge_list inputs;
    bool is_service;
    struct service_metrics metrics;
};

struct server {
    struct MHD_Daemon *daemon;
    pthread_mutex_t lock;
    struct published published;
};

union endpoint {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

static struct published published_copy(const struct merge_input *inputs, size_t count,
                                       const struct service_metrics *metrics) {
    struct published copy = {.is_service = metrics != nullptr};
    if (metrics)
        copy.metrics = *metrics;
    for (size_t i = 0; i < count; i++)
        array_push(&copy.inputs, (struct merge_input){snapshot_ref(inputs[i].snapshot), inputs[i].process});
    return copy;
}

static void published_release(struct published *published) {
    for (size_t i = 0; i < published->inputs.count; i++)
        snapshot_unref(published->inputs.items[i].snapshot);
    free(published->inputs.items);
}

void server_publish_service(struct server *server, const struct service_metrics *metrics,
                            const struct merge_input *inputs, size_t count) {
    struct published next = published_copy(inputs, count, metrics);
    (void)pthread_mutex_lock(&server->lock);
    struct published previous = server->published;
    server->published = next;
    (void)pthread_mutex_unlock(&server->lock);
    published_release(&previous);
}

void server_publish(struct server *server, struct snapshot *snapshot) {
    server_publish_service(server, nullptr, &(struct merge_input){snapshot, nullptr}, 1);
}

static struct published get_published(struct server *server) {
    const struct published *current = &server->published;
    (void)pthread_mutex_lock(&server->lock);
    struct published copy = published_copy(current->inputs.items, current->inputs.count,
                                           current->is_service ? &current->metrics : nullptr);
    (void)pthread_mutex_unlock(&server->lock);
    return copy;
}

struct reply {
    unsigned status;
    const char *type;
};

static struct reply reply_text(FILE *body, unsigned status, const char *text) {
    (void)fprintf(body, "%s\n", text);
    return (struct reply){status, "text/plain; charset=utf-8"};
}

static struct reply serve_metrics(FILE *body, const struct published *published) {
    scoped(snapshot_unref) struct snapshot *merged =
        merge_snapshots(published->inputs.items, published->inputs.count, 0);
    findings_rank(merged, 0);
    metrics_write(body, merged, published->is_service ? &published->metrics : nullptr);
    return (struct reply){MHD_HTTP_OK, "text/plain; version=0.0.4; charset=utf-8"};
}

static struct reply serve_profile(FILE *body, const struct published *published, enum view_scope scope,
                                  const char *pid_text) {
    pid_t pid = 0;
    if (pid_text && value_parse_pid(pid_text, &pid, nullptr) < 0)
        return reply_text(body, MHD_HTTP_BAD_REQUEST,
                          "invalid pid parameter; expected a process ID, as in ?pid=4242");
    scoped(snapshot_unref) struct snapshot *merged =
        merge_snapshots(published->inputs.items, published->inputs.count, pid);
    if (pid && merged->process_count == 0)
        return reply_text(body, MHD_HTTP_NOT_FOUND,
                          "no report for this pid; omit the parameter to get all processes");

    struct selection selection = {.view.scope = scope, .keep_freed = true};
    scoped(snapshot_unref) struct snapshot *selected = select_sites(merged, &selection);
    /*
     * As in Go's heap profiles. Parca graphs a profile that has a duration as a rate, and adds up profiles
     * that have the same timestamp.
     */
    selected->elapsed_s = 0;
    selected->time_ms = (int64_t)(clock_realtime_ns() / NS_PER_MS);
    bool failed = format_pprof.write(body, selected, selection.view, nullptr) < 0;
    return (struct reply){failed ? MHD_HTTP_INTERNAL_SERVER_ERROR : MHD_HTTP_OK, "application/octet-stream"};
}

static struct reply route_request(FILE *body, struct server *server, struct MHD_Connection *connection,
                                  const char *path, const char *method) {
    if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0)
        return reply_text(body, MHD_HTTP_METHOD_NOT_ALLOWED, "method not allowed; expected GET");
    __attribute__((cleanup(published_release))) struct published published = get_published(server);
    if (strcmp(path, "/metrics") == 0)
        return serve_metrics(body, &published);
    const char *pid = MHD_lookup_connection_value(connection, MHD_GET_ARGUMENT_KIND, "pid");
    if (strcmp(path, "/debug/pprof/heap") == 0)
        return serve_profile(body, &published, VIEW_LIVE, pid);
    if (strcmp(path, "/debug/pprof/allocs") == 0)
        return serve_profile(body, &published, VIEW_ALLOCATED, pid);
    if (strcmp(path, "/healthz") == 0)
        return published.is_service && clock_now_ns() > published.metrics.healthy_until_ns
                   ? reply_text(body, MHD_HTTP_SERVICE_UNAVAILABLE, "the service is unresponsive; restart it")
                   : reply_text(body, MHD_HTTP_OK, "ok");
    return reply_text(
        body, strcmp(path, "/") == 0 ? MHD_HTTP_OK : MHD_HTTP_NOT_FOUND,
        "unfreed serves /metrics, /debug/pprof/heap[?pid=N], /debug/pprof/allocs[?pid=N] and /healthz");
}

/* Responding in the first callback leaves any request body unread, and then closes the connection. */
static enum MHD_Result handle_request(void *server, struct MHD_Connection *connection, const char *path,
                                      const char *method, const char *version, const char *upload,
                                      size_t *upload_size, void **request_state) {
    (void)version, (void)upload, (void)upload_size, (void)request_state;
    auto_free char *bytes = nullptr;
    size_t size = 0;
    FILE *body = open_memstream(&bytes, &size);
    if (!body)
        return MHD_NO;
    struct reply reply = route_request(body, server, connection, path, method);
    bool failed = ferror(body);
    if (fclose(body) != 0 || failed)
        return MHD_NO;

    struct MHD_Response *response = MHD_create_response_from_buffer(size, bytes, MHD_RESPMEM_MUST_COPY);
    if (!response)
        return MHD_NO;
    (void)MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, reply.type);
    (void)MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    if (reply.status == MHD_HTTP_METHOD_NOT_ALLOWED)
        (void)MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    enum MHD_Result result = MHD_queue_response(connection, reply.status, response);
    MHD_destroy_response(response);
    return result;
}

static int parse_endpoint(const char *address, union endpoint *endpoint, struct error *error) {
    const char *colon = strrchr(address, ':');
    auto_free char *host = mem_printf("%.*s", colon ? (int)(colon - address) : 0, address);
    size_t length = strlen(host);
    uint64_t port = 0;
    bool valid = units_parse_count(colon ? colon + 1 : address, &port) == 0 && port <= UINT16_MAX;

    union endpoint parsed = {.v6 = {0}};
    if (length > 2 && host[0] == '[' && host[length - 1] == ']') {
        host[length - 1] = '\0';
        parsed.v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons((uint16_t)port)};
        valid = valid && inet_pton(AF_INET6, host + 1, &parsed.v6.sin6_addr) == 1;
    } else {
        bool loopback = length == 0 || strcasecmp(host, "localhost") == 0;
        parsed.v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
        valid = valid && inet_pton(AF_INET, loopback ? "127.0.0.1" : host, &parsed.v4.sin_addr) == 1;
    }
    if (!valid)
        return error_set(error, -EINVAL,
                         "invalid address \"%s\"; expected [ADDR:]PORT with a numeric ADDR, such as 9464, "
                         "0.0.0.0:9464 or [::1]:9464",
                         address);
    *endpoint = parsed;
    return 0;
}

int server_check_address(const char *address, struct error *error) {
    union endpoint endpoint;
    return parse_endpoint(address, &endpoint, error);
}

/* libmicrohttpd would not report why a bind failed. Sets endpoint's port if that was 0. */
static int open_listener(union endpoint *endpoint) {
    const int enable = 1;
    socklen_t size = sizeof(*endpoint);
    auto_close int fd = socket(endpoint->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &enable, sizeof(enable)) < 0 ||
        bind(fd, &endpoint->any, size) < 0 || listen(fd, MAX_CONNECTIONS) < 0 ||
        getsockname(fd, &endpoint->any, &size) < 0)
        return -errno;
    return take_fd(&fd);
}

/* The server thread starts with all signals blocked, so that they go to the threads that handle them. */
static struct MHD_Daemon *start_daemon(struct server *server, int listener) {
    sigset_t all;
    sigset_t old_mask;
    (void)sigfillset(&all);
    (void)pthread_sigmask(SIG_SETMASK, &all, &old_mask);
    struct MHD_Daemon *daemon =
        MHD_start_daemon(MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, nullptr, nullptr, handle_request,
                         server, MHD_OPTION_LISTEN_SOCKET, listener, MHD_OPTION_CONNECTION_LIMIT,
                         (unsigned)MAX_CONNECTIONS, MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_TIMEOUT_S,
                         MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_MEMORY, MHD_OPTION_END);
    (void)pthread_sigmask(SIG_SETMASK, &old_mask, nullptr);
    return daemon;
}

int server_start(const char *address, struct server **result, struct error *error) {
    union endpoint endpoint;
    int status = parse_endpoint(address, &endpoint, error);
    if (status < 0)
        return status;
    auto_close int listener = open_listener(&endpoint);
    if (listener < 0)
        return error_set(error, listener, "cannot listen on %s: %s; choose another %s", address,
                         strerror(-listener), listener == -EADDRNOTAVAIL ? "address" : "port");

    bool v6 = endpoint.any.sa_family == AF_INET6;
    scoped(server_free) struct server *server = mem_new(struct server);
    (void)pthread_mutex_init(&server->lock, nullptr);
    unsigned port = ntohs(v6 ? endpoint.v6.sin6_port : endpoint.v4.sin_port);
    server->daemon = start_daemon(server, listener);
    if (!server->daemon)
        return error_set(error, -EAGAIN,
                         "cannot start the HTTP server; check the thread and file descriptor limits");
    (void)take_fd(&listener);

    char host[INET6_ADDRSTRLEN] = "";
    (void)inet_ntop(endpoint.any.sa_family,
                    v6 ? (void *)&endpoint.v6.sin6_addr : (void *)&endpoint.v4.sin_addr, host, sizeof(host));
    log_info("listening on http://%s%s%s:%u", v6 ? "[" : "", host, v6 ? "]" : "", port);
    *result = take_ptr(server);
    return 0;
}

void server_free(struct server *server) {
    if (!server)
        return;
    if (server->daemon)
        MHD_stop_daemon(server->daemon);
    published_release(&server->published);
    (void)pthread_mutex_destroy(&server->lock);
    free(server);
}
