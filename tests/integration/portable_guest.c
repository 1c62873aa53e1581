/* The service from the `make portable` archive, in an otherwise empty root directory. */
/* workloads: resident */
#include "support/empty_root.h"
#include "support/harness.h"

Test(portable, watch_reports_leak_in_musl_program, .init = require_guest) {
    write_file(empty_root_get_path("/unfreed.conf"),
               "poll_interval = 800ms\ngrowth_window = 4s\nmin_growth = 1M\n"
               "min_memory = 2M\ninterval = 5s\ntrace_duration = 12s\n");
    child_check_output(ARGS("mkdir", "-p", empty_root_get_path("/var/lib/unfreed")));
    struct child *service =
        child_start(empty_root_build_command(true, ARGS("watch", "--config", "/unfreed.conf")), nullptr);
    child_start(ARGS(workload_get_path("resident", "musl_static"), "sessions", "1024"), nullptr);
    child_wait_for_text(service, &service->out, "from leak_session (resident.c:");
    child_signal(service, SIGTERM);
    cr_expect_eq(child_wait(service), 0);
}
