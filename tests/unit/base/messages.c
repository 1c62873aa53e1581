#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <errno.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/log.h"

Test(error, message_may_include_the_previous_message) {
    struct error error;
    cr_expect_eq(error_set(&error, -ENOENT, "no such file"), -ENOENT);
    cr_expect_eq(error_set(&error, -EIO, "cannot read: %s", error.message), -EIO);
    cr_expect_str_eq(error.message, "cannot read: no such file");
    cr_expect_eq(error_set(nullptr, -EIO, "nobody listens"), -EIO);
}

Test(log, writes_one_printable_line_and_keeps_errno, .init = cr_redirect_stderr) {
    (void)unsetenv("UNFREED_DEBUG");
    errno = EBUSY;
    log_warning("process %s", "a\nb");
    log_debug("hidden");
    cr_expect_eq(errno, EBUSY);
    (void)fflush(stderr);
    cr_expect_stderr_eq_str("unfreed: warning: process a\\x0ab\n");
}
