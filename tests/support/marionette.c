#include "support/marionette.h"

#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/memory.h"
#include "support/child.h"
#include "support/environment.h"
#include "support/report.h"

struct marionette {
    struct child *child;
    int socket, last_id;
};

static void receive_bytes(const struct marionette *firefox, char *bytes, size_t size) {
    for (uint64_t deadline = get_deadline_ns(); size;) {
        ssize_t received = children_poll(firefox->socket, 100) ? recv(firefox->socket, bytes, size, 0) : -1;
        if (received == 0)
            fail_test("Firefox exited unexpectedly%s", children_describe());
        if (received < 0)
            poll_or_time_out(deadline, "Firefox's answer");
        bytes += MAX_OF(received, 0);
        size -= (size_t)MAX_OF(received, 0);
    }
}

/* A message is its length, a colon, and JSON. */
static json_t *receive_message(const struct marionette *firefox) {
    size_t size = 0;
    for (char digit = '0'; digit != ':'; receive_bytes(firefox, &digit, 1))
        size = 10 * size + (size_t)(digit - '0');
    char *text = retain_pointer(mem_alloc(size + 1, 1));
    receive_bytes(firefox, text, size);
    return report_parse(text);
}

json_t *marionette_call(struct marionette *firefox, const char *command, json_t *parameters) {
    const char *text =
        json_dumps(json_pack("[iiso]", 0, ++firefox->last_id, command, parameters), JSON_COMPACT);
    text = format_string("%zu:%s", strlen(text), text);
    if (send(firefox->socket, text, strlen(text), MSG_NOSIGNAL) != (ssize_t)strlen(text))
        fail_test("Firefox exited unexpectedly%s", children_describe());
    json_t *response = receive_message(firefox);
    if (!json_is_null(json_get_field(response, "2")))
        fail_test("Firefox returned an error: %.2000s",
                  json_dumps(json_get_field(response, "2"), JSON_COMPACT));
    return json_get_field(response, "3");
}

struct marionette *marionette_start(void) {
    const char *profile = get_temp_path("firefox");
    (void)mkdir(profile, 0700);
    /* Routes Firefox's background requests to a closed loopback port. */
    write_file(format_string("%s/user.js", profile), "user_pref('marionette.port', 0);\n"
                                                     "user_pref('network.dns.disabled', true);\n"
                                                     "user_pref('network.proxy.type', 1);\n"
                                                     "user_pref('network.proxy.socks', '127.0.0.1');\n"
                                                     "user_pref('network.proxy.socks_port', 1);\n"
                                                     "user_pref('network.proxy.failover_direct', false);\n");
    struct marionette *firefox = mem_new(struct marionette);
    firefox->child = child_start(
        ARGS(require_program("firefox-esr"), "--headless", "--marionette", "--no-remote", "--profile",
             profile),
        &(struct child_options){.environment = ARGS(format_string("HOME=%s", get_temp_path("")),
                                                    format_string("TMPDIR=%s", get_temp_path("")),
                                                    "MOZ_HEADLESS_WIDTH=1400", "MOZ_HEADLESS_HEIGHT=1200")});
    const char *port = nullptr;
    wait_until((port = read_file(format_string("%s/MarionetteActivePort", profile))) && *port);
    const struct sockaddr_in address = {.sin_family = AF_INET,
                                        .sin_port = htons((uint16_t)strtoul(port, nullptr, 10)),
                                        .sin_addr = {htonl(INADDR_LOOPBACK)}};
    firefox->socket = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connect(firefox->socket, (const struct sockaddr *)&address, sizeof(address)) != 0)
        fail_test("cannot connect to Firefox%s", children_describe());
    (void)receive_message(firefox);
    (void)marionette_call(firefox, "WebDriver:NewSession", json_object());
    return firefox;
}

void marionette_stop(struct marionette *firefox) {
    (void)marionette_call(firefox, "Marionette:Quit", json_object());
    child_wait(firefox->child);
}
