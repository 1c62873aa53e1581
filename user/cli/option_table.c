#include "cli/option_table.h"

#include <string.h>

#include "cli/option_values.h"

constexpr int TRACE = 1 << RUN_TRACE;
constexpr int TOP = 1 << RUN_TOP;
constexpr int EXPLAIN = 1 << RUN_EXPLAIN;
constexpr int REPORT = 1 << RUN_REPORT;
constexpr int WATCH = 1 << RUN_WATCH;
constexpr int DOCTOR = 1 << RUN_DOCTOR;
constexpr int LIVE = TRACE | TOP;
constexpr int ANY = (1 << RUN_COUNT) - 1;

#define OFFSET(member) offsetof(struct options, member)
#define PREFIX_SPACE(name) " " #name

const char *const subcommand_names[RUN_COUNT] = {[RUN_TOP] = "top",
                                                 [RUN_EXPLAIN] = "explain",
                                                 [RUN_REPORT] = "report",
                                                 [RUN_WATCH] = "watch",
                                                 [RUN_DOCTOR] = "doctor"};

/* clang-format off */
const struct option_spec option_table[] = {
    {"pid", 'p', "PID[,PID...]", GROUP_TARGETS, LIVE | EXPLAIN | DOCTOR,
     "trace these running processes; repeatable", add_pids, 0},
    {"comm", 0, "NAME", GROUP_TARGETS, LIVE,
     "current and future processes with this name", add_match, OFFSET(comm)},
    {"cgroup", 0, "PATH", GROUP_TARGETS, LIVE,
     "current and future processes in this cgroup", add_match, OFFSET(cgroup)},
    {"unit", 0, "NAME", GROUP_TARGETS, LIVE,
     "current and future processes of this systemd unit", add_match, OFFSET(unit)},
    {"all", 0, nullptr, GROUP_TARGETS, LIVE,
     "all processes; adds overhead to the whole host", set_true, OFFSET(session.targets.all)},
    {"follow", 0, nullptr, GROUP_TARGETS, LIVE,
     "also trace child processes (default for COMMAND)", set_true, OFFSET(session.targets.follow)},
    {"no-follow", 0, nullptr, GROUP_TARGETS, LIVE,
     "do not trace child processes (default otherwise)", set_false, OFFSET(session.targets.follow)},
    {"only", 0, "NAME", GROUP_TARGETS, LIVE,
     "with COMMAND or --follow, trace only processes with this name; repeatable", add_only, 0},
    {"user", 0, "NAME", GROUP_TARGETS, LIVE,
     "run COMMAND as this user", set_text, OFFSET(session.targets.user)},
    {"exe", 0, "FILE", GROUP_TARGETS, EXPLAIN,
     "executable of the core file (default the path in the core)", set_text_once, OFFSET(exe)},

    {"interval", 'i', "TIME", GROUP_TRACING, LIVE | WATCH,
     "report interval (default 5s)", set_interval, OFFSET(session.interval_ns)},
    {"duration", 'd', "TIME", GROUP_TRACING, LIVE,
     "stop after TIME", set_positive_time, OFFSET(session.duration_ns)},
    {"count", 'n', "N", GROUP_TRACING, LIVE,
     "stop after N reports", set_positive_count, OFFSET(session.count)},
    {"events", 0, "LIST", GROUP_TRACING, LIVE,
     "any of heap, mmap, vm, faults (default heap,mmap)", set_events, 0},
    {"min-size", 0, "SIZE", GROUP_TRACING, LIVE,
     "track only blocks of at least SIZE", set_size, OFFSET(session.min_size)},
    {"max-size", 0, "SIZE", GROUP_TRACING, LIVE,
     "track only blocks of at most SIZE", set_positive_size, OFFSET(session.max_size)},
    {"allocator", 0, "PATH[:PREFIX]", GROUP_TRACING, LIVE,
     "also trace the allocator in PATH, whose symbols start with PREFIX; repeatable", add_allocator, 0},
    {"patch", 0, "auto|always|never", GROUP_TRACING, LIVE,
     "when to use inline hooks, which have lower overhead than uprobes (default auto)", set_patch, 0},
    {"sample", 0, "SIZE", GROUP_TRACING, LIVE,
     "mean sampling interval; 0 is exact (default adaptive, for 5% overhead)",
     set_size, OFFSET(session.sample_bytes)},
    {"fast", 0, nullptr, GROUP_TRACING, LIVE,
     "equivalent to --patch always --sample 512K", set_true, OFFSET(fast)},
    {"max-overhead", 0, "PERCENT|none", GROUP_TRACING, LIVE | WATCH,
     "above this CPU overhead, trace only page faults (default 25; none for COMMAND; 5 for watch)",
     set_overhead, 0},
    {"debug-dir", 0, "DIR", GROUP_TRACING, LIVE | EXPLAIN | REPORT,
     "also search DIR for debug files by build ID; repeatable", add_text, OFFSET(debug_dirs)},

    {"scan", 0, nullptr, GROUP_LEAKS, LIVE,
     "pause the target and scan for unreachable blocks, at the final report and on SIGUSR1",
     set_true, OFFSET(session.scan)},
    {"max-pause", 0, "TIME|none", GROUP_LEAKS, LIVE | EXPLAIN,
     "abort a scan that pauses the target for longer than TIME (default 1s; 100ms for explain; none for COMMAND)",
     set_time_or_none, OFFSET(session.max_pause_ns)},
    {"suppress", 0, "FILE", GROUP_LEAKS, LIVE | REPORT,
     "suppression file of leak:PATTERN lines; repeatable", add_text, OFFSET(suppress_files)},
    {"fail-on-leak", 0, nullptr, GROUP_LEAKS, LIVE,
     "exit with status 23 on a leak, or on growth in a process that did not end by itself; implies --scan", set_true, OFFSET(fail_on_leak)},
    {"fail-on-growth", 0, nullptr, GROUP_LEAKS, LIVE,
     "as --fail-on-leak, and also fail on reachable growth in a process that has exited", set_true, OFFSET(fail_on_growth)},

    {"top", 'T', "N", GROUP_LISTING, LIVE | EXPLAIN | REPORT | WATCH,
     "number of findings, or of sites per process, or all (default 10 in text, all in other formats)",
     set_top, OFFSET(selection.top)},
    {"sites", 0, nullptr, GROUP_LISTING, LIVE | REPORT,
     "list individual call stacks instead of findings", set_true, OFFSET(selection.view.sites)},
    {"view", 0, "live|leaks|allocated", GROUP_LISTING, LIVE | REPORT,
     "allocations to report (default live)", set_view, 0},
    {"weight", 0, "bytes|blocks", GROUP_LISTING, LIVE | REPORT,
     "ranking metric (default bytes)", set_weight, 0},
    {"older", 0, "TIME", GROUP_LISTING, LIVE,
     "only blocks with an age of at least TIME", set_time, OFFSET(session.older_ns)},
    {"match", 0, "PATTERN", GROUP_LISTING, LIVE | REPORT,
     "only sites with a matching function, file or module", set_text_once, OFFSET(selection.match)},
    {"thread", 0, "NAME|TID", GROUP_LISTING, LIVE | REPORT,
     "only allocations by this thread", set_text_once, OFFSET(selection.thread)},

    {"format", 'f', "FORMAT", GROUP_OUTPUT, LIVE | EXPLAIN | REPORT | WATCH,
     "one of" EACH_FORMAT(PREFIX_SPACE) " (default from the extension of -o, else text)", set_format, 0},
    {"output", 'o', "FILE", GROUP_OUTPUT, LIVE | EXPLAIN | REPORT,
     "output file (default stdout)", set_text, OFFSET(output)},
    {"listen", 0, "[ADDR:]PORT", GROUP_OUTPUT, LIVE | WATCH,
     "serve /metrics and /debug/pprof/heap (default ADDR 127.0.0.1)", set_listen, OFFSET(listen)},

    {"record", 0, "FILE", GROUP_RECORDINGS, LIVE,
     "record every report to FILE, for unfreed report", set_text_once, OFFSET(record)},
    {"record-limit", 0, "SIZE|none", GROUP_RECORDINGS, LIVE,
     "downsample old reports above this file size (default 256M)", set_record_limit, OFFSET(record_limit)},
    {"from", 0, "TIME", GROUP_RECORDINGS, REPORT,
     "show the change since this elapsed time", set_seconds, OFFSET(from_s)},
    {"to", 0, "TIME", GROUP_RECORDINGS, REPORT,
     "show the report at this elapsed time (default the last report)", set_seconds, OFFSET(to_s)},
    {"base", 0, "FILE", GROUP_RECORDINGS, REPORT,
     "show the change since the end of another recording", set_text_once, OFFSET(base)},
    {"every", 0, nullptr, GROUP_RECORDINGS, REPORT,
     "show every report between --from and --to", set_true, OFFSET(every)},

    {"ring-size", 0, "SIZE", GROUP_LIMITS, LIVE,
     "size of the BPF ring buffer (default 64M)", set_positive_size, OFFSET(session.ring_bytes)},
    {"max-blocks", 0, "N", GROUP_LIMITS, LIVE,
     "maximum number of tracked live blocks (default 4194304)", set_positive_count, OFFSET(session.max_blocks)},
    {"max-memory", 0, "SIZE", GROUP_LIMITS, LIVE | EXPLAIN,
     "memory limit of the tracer (default 1G)", set_positive_size, OFFSET(session.max_memory)},

    {"config", 0, "FILE", GROUP_OTHER, WATCH,
     "config file (default /etc/unfreed/unfreed.conf)", set_text_once, OFFSET(config)},
    {"check", 0, nullptr, GROUP_OTHER, WATCH,
     "validate and print the configuration, then exit", set_true, OFFSET(check)},
    {"help", 'h', nullptr, GROUP_OTHER, ANY, "show this help", set_true, OFFSET(help)},
    {"version", 'V', nullptr, GROUP_OTHER, ANY, "show the version", set_true, OFFSET(version)},
};
/* clang-format on */

const size_t option_count = COUNT_OF(option_table);
static_assert(COUNT_OF(option_table) <= 64, "options.given has one bit for each option");

const struct option_spec *option_find_by_name(const char *name) {
    for (size_t i = 0; i < option_count; i++)
        if (strcmp(option_table[i].name, name) == 0)
            return &option_table[i];
    return nullptr;
}

bool options_is_set(const struct options *options, const char *name) {
    const struct option_spec *spec = option_find_by_name(name);
    return spec && (options->given >> (spec - option_table) & 1);
}
