#include "cli/options.h"

#include "base/clock.h"
#include "support/harness.h"

/* Splits line into argv at spaces and parses it. */
static int try_parse(const char *line, struct options *options, struct error *error) {
    static char *argv[32];
    int argc = 0;
    for (char *rest = (char *)format_string("unfreed%s%s", *line ? " " : "", line); rest;)
        argv[argc++] = strsep(&rest, " ");
    argv[argc] = nullptr;
    return options_parse(argc, argv, options, error);
}

#define auto_clear __attribute__((cleanup(options_clear)))

static struct options parse_command_line(const char *line) {
    struct options options;
    struct error error;
    cr_assert_eq(try_parse(line, &options, &error), 0, "%s", error.message);
    return options;
}

Test(options, defaults_for_an_attached_target) {
    auto_clear struct options options = parse_command_line("-p 7,8 -p 7 --pid=9");
    const struct session_options *session = &options.session;
    cr_expect_eq(session->targets.pid_count, 3);
    cr_expect_arr_eq(session->targets.pids, ((pid_t[]){7, 8, 9}), 3 * sizeof(pid_t));
    cr_expect(!session->targets.follow && !session->scan && session->sample_bytes == 0);
    cr_expect(session->interval_ns == 5 * NS_PER_S && session->max_pause_ns == NS_PER_S);
    cr_expect_eq(session->max_overhead_percent, 25);
    cr_expect_eq(session->events, 1U << KIND_HEAP | 1U << KIND_MMAP);
    cr_expect(options.format == &format_text && options.selection.top == 10);
}

Test(options, command_defaults_and_argument_passthrough) {
    auto_clear struct options options = parse_command_line("--fail-on-leak -- ls -p --help --");
    const struct session_options *session = &options.session;
    cr_expect(session->targets.follow && session->scan && !options.help);
    cr_expect(session->max_pause_ns == 0 && session->max_overhead_percent == 0);
    cr_expect_str_eq(session->targets.command[1], "-p");
    cr_expect_str_eq(session->targets.command[3], "--");

    auto_clear struct options explicit =
        parse_command_line("--no-follow --max-pause 2 --max-overhead 7.5% -- ls");
    cr_expect(!explicit.session.targets.follow && explicit.session.max_pause_ns == 2 * NS_PER_S);
    cr_expect_eq(explicit.session.max_overhead_percent, 7.5);
}

Test(options, accepts_units_and_mixed_case) {
    auto_clear struct options options = parse_command_line(
        "-p1 -i 1h -i500ms -d 2m -n 3 --min-size 1k --max-size 1.5MiB --events Heap,faults --older 10 "
        "--allocator /a:b/lib.so --allocator lib.so:je_ --max-overhead NONE --weight blocks");
    const struct session_options *session = &options.session;
    cr_expect(session->interval_ns == 500 * NS_PER_MS && session->duration_ns == 120 * NS_PER_S &&
              session->count == 3);
    cr_expect(session->min_size == 1024 && session->max_size == 1572864 &&
              session->max_overhead_percent == 0);
    cr_expect_eq(session->events, 1U << KIND_HEAP | 1U << KIND_FAULTS);
    cr_expect(options.selection.older && options.selection.view.weight == WEIGHT_BLOCKS);
    cr_expect_str_eq(format_string("%s|%s|%s|%s", session->allocators[0].path, session->allocators[0].prefix,
                                   session->allocators[1].path, session->allocators[1].prefix),
                     "/a:b/lib.so||lib.so|je_");
}

Test(options, some_defaults_follow_other_options) {
    auto_clear struct options fast = parse_command_line("-p 1 --fast -o leak.json");
    cr_expect(fast.session.sample_bytes == 512 * KIB && fast.format == &format_json &&
              fast.selection.top == 0);
    auto_clear struct options chosen =
        parse_command_line("-p 1 --sample 4K --fast -o leak.json -f text -T all");
    cr_expect(chosen.session.sample_bytes == 4 * KIB && chosen.format == &format_text &&
              chosen.selection.top == 0);
}

Test(options, accepts_subcommand_and_file_in_any_position) {
    auto_clear struct options options = parse_command_line("-f csv report --to 1m top");
    cr_expect(options.subcommand == RUN_REPORT && options.to_s == 60);
    cr_expect_str_eq(options.input, "top");
    auto_clear struct options dashed = parse_command_line("report -- -odd");
    cr_expect_str_eq(dashed.input, "-odd");
}

Test(options, usage_errors_include_a_hint) {
    const char *const cases[][2] = {
        {"", "expected -p PID"},
        {"--", "missing target"},
        {"4242", "use -p 4242"},
        {"./server", "unfreed -- ./server"},
        {"-p", "--pid requires a value"},
        {"-p --fast", "--pid requires a value"},
        {"-p 1 -o ", "--output requires a value"},
        {"-p nginx", "use --comm for a name"},
        {"-p 0", "--pid: invalid PID"},
        {"-p -5", "--pid: invalid PID"},
        {"-p ,", "--pid: invalid PID"},
        {"-p 4294967297", "--pid: invalid PID"},
        {"-p 1 -x", "unknown option '-x'"},
        {"-p 1 --inter 1", "did you mean --interval?"},
        {"-p 1 --fast=yes", "takes no value"},
        {"-p 1 -i soon", "--interval: invalid duration \"soon\"; expected"},
        {"-p 1 -i 0", "at least 10ms"},
        {"-p 1 -i 1ms", "at least 10ms"},
        {"-p 1 -n 0", "above 0"},
        {"-p 1 --sample 99999999999T", "expected a smaller value"},
        {"-p 1 -f xml", "text, json, csv"},
        {"-p 1 --events heap,stack", "heap, mmap, vm or faults"},
        {"-p 1 --max-overhead 1e1", "percentage"},
        {"-p 1 --max-overhead 0", "or none"},
        {"-p 1 --max-pause 0", "or none"},
        {"-p 1 --listen nowhere", "--listen: invalid address \"nowhere\""},
        {"-p 1 --match a --match b", "cannot be repeated"},
        {"-p 1 -- ls", "-p and a COMMAND"},
        {"--all --comm x", "--comm and --all"},
        {"-p 1 --user nobody", "--user requires -- COMMAND"},
        {"-p 1 --follow --no-follow", "mutually exclusive"},
        {"-p 1 --min-size 2K --max-size 1K", "must not exceed --max-size"},
        {"-p 1 --fast --patch never", "--fast implies --patch always"},
        {"-p 1 --patch yes", "never, auto or always"},
        {"-p 1 --only x", "--only requires --follow"},
        {"-p 1 -o x.svg", "html"},
        {"explain", "exactly one target"},
        {"explain core -p 1", "exactly one target"},
        {"explain -p 1 -f csv", "text, json or html"},
        {"-p 1 --fail-on-leak --events mmap", "add heap"},
        {"-p 1 --older 1 --view allocated", "mutually exclusive"},
        {"-p 1 --record-limit 1G", "requires --record"},
        {"-p 1 --record a -o a", "would overwrite a"},
        {"-p 1 --record a --record-limit 1K", "at least 128K, or none"},
        {"-p 1 --record -", "cannot write to stdout"},
        {"-p 1 --from 1", "use it with unfreed report"},
        {"top -p 1 -f json", "with -o FILE"},
        {"top a.db --scan", "--scan requires a live target"},
        {"report", "report FILE"},
        {"report a b", "--base compares two"},
        {"report a -o a", "would overwrite a"},
        {"report a --older 5", "--older needs per-block data"},
        {"report a --fast", "does not apply to unfreed report"},
        {"report a --from 2 --to 1", "must not be later than --to"},
        {"report a --from 2 --base b", "mutually exclusive"},
        {"report a --every -f pprof", "stores a single report"},
        {"doctor -p 1,2", "at most one PID"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct options options;
        struct error error = {0};
        cr_expect_lt(try_parse(cases[i][0], &options, &error), 0, "%s", cases[i][0]);
        expect_contains(error.message, cases[i][1]);
        options_clear(&options);
    }
}

Test(options, only_patch_fast_and_all_select_the_patch_policy) {
    static const struct {
        const char *words;
        uint64_t sample_bytes;
        double target_percent;
        enum patch_policy patch;
        bool fixed_sample;
    } cases[] = {
        {"-p 1", 0, 5, PATCH_AUTO, false},
        {"-- true", 0, 0, PATCH_AUTO, false},
        {"--all", 0, 5, PATCH_NEVER, false},
        {"-p 1 --sample 4K", 4 * KIB, 5, PATCH_AUTO, true},
        {"-p 1 --sample 4K --patch never", 4 * KIB, 5, PATCH_NEVER, true},
        {"--all --patch auto", 0, 5, PATCH_AUTO, false},
        {"-p 1 --max-overhead none", 0, 0, PATCH_AUTO, false},
        {"-p 1 --fast", 512 * KIB, 5, PATCH_ALWAYS, true},
        {"-p 1 --fast --sample 4K --max-overhead 9", 4 * KIB, 9, PATCH_ALWAYS, true},
        {"-p 1 --patch always --sample 0", 0, 5, PATCH_ALWAYS, true},
        {"-p 1 --patch AUTO --max-overhead 2", 0, 2, PATCH_AUTO, false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        auto_clear struct options options = parse_command_line(cases[i].words);
        const struct session_options *session = &options.session;
        cr_expect(session->patch == cases[i].patch && session->sample_bytes == cases[i].sample_bytes &&
                      session->target_overhead == cases[i].target_percent &&
                      session->fixed_sample == cases[i].fixed_sample,
                  "%s", cases[i].words);
    }
}
