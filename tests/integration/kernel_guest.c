/* Tests that target a process that the test did not start, and so run only in a guest. */
#include "support/harness.h"

Test(kernel, kernel_thread_is_rejected) {
    require_guest();
    struct child *tracer = unfreed_run(ARGS("-p", "2"));
    cr_expect_eq(tracer->status, 1);
    cr_expect_str_empty(tracer->out.text);
    expect_contains(tracer->err.text, "kernel thread");
}
