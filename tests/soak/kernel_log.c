#include "soak/kernel_log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <syslog.h>
#include <unistd.h>

#include "support/environment.h"

/* These report only that the emulated CPU is slow. */
static bool is_emulation_message(const char *text) {
    static const char *const substrings[] = {"hrtimer: interrupt took", "clocksource", "hogged CPU for",
                                             "sched: DL replenish lagged"};
    for (size_t i = 0; i < COUNT_OF(substrings); i++)
        if (strstr(text, substrings[i]))
            return true;
    return false;
}

int kernel_log_open(void) {
    int log_fd = open("/dev/kmsg", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (log_fd < 0 || lseek(log_fd, 0, SEEK_END) < 0)
        fail_test("cannot open /dev/kmsg: %s", strerror(errno));
    return log_fd;
}

/* Returns the number of warnings printed. Each read returns one record, "PRIORITY,...;TEXT\n". */
static size_t print_warnings(int log_fd) {
    size_t warning_count = 0;
    char record[8192];
    for (ssize_t size; (size = read(log_fd, record, sizeof(record) - 1)) > 0;) {
        record[size] = '\0';
        if (LOG_PRI(strtol(record, nullptr, 10)) > LOG_WARNING || is_emulation_message(record))
            continue;
        printf("kernel: %s", strchr(record, ';') + 1);
        warning_count++;
    }
    if (errno != EAGAIN)
        fail_test("cannot read /dev/kmsg: %s", strerror(errno));
    return warning_count;
}

void kernel_log_check(int log_fd) {
    if (print_warnings(log_fd) == 0)
        return;
    (void)sleep(1); /* the kernel may still be writing a backtrace */
    (void)print_warnings(log_fd);
    fail_test("the kernel logged the warning above");
}
