/* `unfreed report`: selects reports from a file and writes them through the same output as a live trace. */
#include <errno.h>
#include <math.h>

#include "base/log.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/report_file.h"
#include "cli/signals.h"
#include "report/output.h"

constexpr double MAX_LATENESS_S = 1.0;

struct job {
    const struct options *options;
    struct report_file *source;
    struct output *output;
    size_t first, last; /* inclusive range of report indices */
    struct snapshot *base;
};

/* Counts the reports up to time_s. A report due at time_s has a slightly later timestamp, and is included. */
static size_t count_reports_until(const struct report_file *source, double time_s) {
    size_t count = 0;
    for (double previous_s = 0; count < report_file_get_count(source); count++) {
        double elapsed_s = report_file_get_elapsed_s(source, count);
        if (elapsed_s - fmin((elapsed_s - previous_s) / 3, MAX_LATENESS_S) > time_s)
            break;
        previous_s = elapsed_s;
    }
    return count;
}

static int reject_empty_span(const struct job *job, struct error *error) {
    size_t count = report_file_get_count(job->source);
    return error_set(error, -ERANGE,
                     "%s has no report between --from and --to; its reports range from %s to %s",
                     job->options->input, units_format_time(report_file_get_elapsed_s(job->source, 0)).text,
                     units_format_time(report_file_get_elapsed_s(job->source, count - 1)).text);
}

static int choose_span(struct job *job, struct error *error) {
    const struct options *options = job->options;
    size_t end = isnan(options->to_s) ? report_file_get_count(job->source)
                                      : count_reports_until(job->source, options->to_s);
    size_t before = isnan(options->from_s) ? 0 : count_reports_until(job->source, options->from_s);
    job->first = before;
    if (before > 0 &&
        (!options->every || report_file_get_elapsed_s(job->source, before - 1) >= options->from_s))
        job->first--;
    if (end <= (options->every ? job->first : before))
        return reject_empty_span(job, error);
    job->last = end - 1;
    if (isnan(options->from_s) || options->every)
        return 0;
    log_info("the change from %s to %s",
             before ? units_format_time(report_file_get_elapsed_s(job->source, job->first)).text
                    : "the start",
             units_format_time(report_file_get_elapsed_s(job->source, job->last)).text);
    if (before > 0)
        return report_file_read(job->source, job->first, &job->base, error);
    job->base = snapshot_new(nullptr);
    return 0;
}

static int read_base(struct job *job, struct error *error) {
    const struct options *options = job->options;
    scoped(report_file_free) struct report_file *base = nullptr;
    int code = report_file_open(options, options->base, &base, error);
    if (code < 0)
        return code;
    if (report_file_is_dump(base) != report_file_is_dump(job->source))
        return error_set(
            error, -EINVAL,
            "a recording and a Ruby heap dump cannot be compared; --base must have the same file type as %s",
            options->input);
    return report_file_read(base, report_file_get_count(base) - 1, &job->base, error);
}

static int write_span(struct job *job, struct error *error) {
    const struct options *options = job->options;
    size_t first_written = options->every ? job->first : job->last;
    size_t start = options->format->observe_report ? job->first : first_written;
    /* With --thread, the change is computed from the previous report, so read that report too. */
    if (start == first_written && start > 0 && selection_splits_sites(&options->selection) && !job->base)
        start--;
    int code = 0;
    for (size_t i = start; i <= job->last && code == 0; i++) {
        scoped(snapshot_unref) struct snapshot *snapshot = nullptr;
        code = report_file_read(job->source, i, &snapshot, error);
        if (code == 0 && i == job->last && job->base)
            output_set_base(job->output, job->base,
                            options->base ? DIFFERENCE_OTHER_TRACE : DIFFERENCE_SAME_TRACE);
        if (code == 0 && i < first_written)
            output_observe_report(job->output, snapshot);
        else if (code == 0)
            code = output_write_report(job->output, snapshot, error);
    }
    return code < 0 ? code : output_flush(job->output, error);
}

static const char *find_unsupported_dump_option(const struct options *options) {
    static const char *const names[] = {"from", "to", "thread", "debug-dir"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (options_is_set(options, names[i]))
            return names[i];
    return nullptr;
}

static int run_job(struct job *job, struct error *error) {
    const struct options *options = job->options;
    if (output_open(options->output, options->format, &options->selection, &job->output, error) < 0 ||
        report_file_open(options, options->input, &job->source, error) < 0)
        return STATUS_FAILED;
    const char *unsupported =
        report_file_is_dump(job->source) ? find_unsupported_dump_option(options) : nullptr;
    if (unsupported)
        return error_set(
            error, STATUS_USAGE,
            "--%s does not apply to a Ruby heap dump, which has no timestamps, threads or native frames",
            unsupported);
    bool failed = choose_span(job, error) < 0 || (options->base && read_base(job, error) < 0) ||
                  write_span(job, error) < 0;
    return failed ? STATUS_FAILED : STATUS_OK;
}

int report_run(const struct options *options, struct error *error) {
    signals_ignore_write_errors();
    struct job job = {.options = options};
    int status = run_job(&job, error);
    snapshot_unref(job.base);
    output_free(job.output);
    report_file_free(job.source);
    return status;
}
