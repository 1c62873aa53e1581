#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/version.h"
#include "cli/commands.h"
#include "cli/help.h"

/*
 * Opens /dev/null on closed descriptors 0-2, so that no other file receives log output. Writes to them fail,
 * and O_CLOEXEC leaves them closed for a COMMAND.
 */
static void reserve_standard_descriptors(void) {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            (void)open("/dev/null", O_RDONLY | O_CLOEXEC);
}

static int print_help_or_version(const struct options *options, struct error *error) {
    if (options->help)
        help_write(stdout, options->subcommand);
    else
        puts("unfreed " UNFREED_VERSION);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return STATUS_OK;
    return error_set(error, STATUS_FAILED, "cannot write to stdout: %s", strerror(errno));
}

static command_function *const commands[RUN_COUNT] = {
    [RUN_TRACE] = trace_run,   [RUN_TOP] = top_run,     [RUN_EXPLAIN] = explain_run,
    [RUN_REPORT] = report_run, [RUN_WATCH] = watch_run, [RUN_DOCTOR] = doctor_run,
};

int main(int argc, char **argv) {
    reserve_standard_descriptors();
    mem_configure();
    struct options options;
    struct error error = {0};
    int status = STATUS_USAGE;
    if (options_parse(argc, argv, &options, &error) == 0)
        status = (options.help || options.version ? print_help_or_version
                                                  : commands[options.subcommand])(&options, &error);
    if (status != STATUS_OK && error.message[0])
        log_error("%s", error.message);
    options_clear(&options);
    log_flush();
    return status;
}
