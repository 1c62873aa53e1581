#include "session/context_private.h"

#include "analysis/growth.h"
#include "base/clock.h"
#include "runtime/registry.h"

constexpr uint64_t MAX_BLOCKS_LIMIT = 128 * MIB;

static uint64_t get_max_blocks(const struct session_options *options) {
    return options->max_blocks ? MIN_OF(options->max_blocks, MAX_BLOCKS_LIMIT) : SESSION_DEFAULT_MAX_BLOCKS;
}

static int open_event_source(struct context *context, struct error *error) {
    const struct session_options *options = context->options;
    const struct event_source_options source = {
        .plans = context->plans,
        .settings = {.min_size = options->min_size,
                     .max_size = options->max_size ?: UINT64_MAX,
                     .ring_bytes = context->budget.ring_bytes,
                     .reports_candidates = options->targets.matches || options->targets.all},
        .max_blocks = (uint32_t)get_max_blocks(options),
    };
    int status = event_source_new(&source, &context->source, error);
    if (status == 0 && context_is_tracing(context, KIND_FAULTS))
        status = event_source_enable_faults(context->source, error);
    if (status == 0 && options->scan)
        context->root_reader = root_reader_new();
    return status;
}

static int start_collector(struct context *context, struct error *error) {
    const struct session_options *options = context->options;
    context->names =
        names_new(context->modules, &(struct names_options){options->debug_dirs, options->debug_dir_count,
                                                            plan_cache_get_function_name, context->plans,
                                                            runtime_get_language_traits});
    const struct collector_options collector = {
        .source = context->source,
        .modules = context->modules,
        .plans = context->plans,
        .names = context->names,
        .tracker = {.start_ns = clock_now_ns(),
                    .generation_ns = MIN_OF(options->interval_ns, (uint64_t)(GROWTH_GENERATION_S * NS_PER_S)),
                    .older_ns = options->older_ns,
                    .max_memory = context->budget.tracker_bytes,
                    .report_bytes_per_site = context->budget.report_bytes_per_site,
                    .report_bytes_per_frame = context->budget.report_bytes_per_frame},
        .sample_bytes = options->sample_bytes,
    };
    return collector_new(&collector, &context->collector, error);
}

static int start_backend(struct context *context, struct error *error) {
    const struct session_options *options = context->options;
    const struct backend_options backend = {
        .source = context->source,
        .plans = context->plans,
        .command = &context->command,
        .patch = options->patch,
        .all_processes = options->targets.all,
        .min_size = options->min_size,
        .max_size = options->max_size ?: UINT64_MAX,
        .sample_bytes = options->sample_bytes,
        .target_overhead = options->target_overhead,
        .fixed_sample = options->fixed_sample,
        .quiet = options->quiet,
    };
    int status = backend_new(&backend, &context->backend, error);
    /* Discards the calibration's events. */
    free(collector_take_events(context->collector).items);
    return status;
}

int context_new(const struct session_options *options, struct context **result, struct error *error) {
    scoped(context_free) struct context *context = mem_new(struct context);
    *context = (struct context){
        .options = options, .budget = memory_budget_compute(options), .modules = modules_new()};
    const struct session_targets *targets = &options->targets;
    const struct plan_cache_options plans = {
        options->allocators, options->allocator_count,         targets->pids,
        targets->pid_count,  targets->all || targets->matches, options->forbids_redirects};
    int status = plan_cache_new(context->modules, &plans, &context->plans, error);
    if (status == 0)
        status = open_event_source(context, error);
    if (status == 0)
        status = start_collector(context, error);
    if (status == 0)
        status = start_backend(context, error);
    if (status == 0)
        *result = take_ptr(context);
    return status;
}

void context_free(struct context *context) {
    if (!context)
        return;
    collector_free(context->collector);
    event_source_free(context->source);
    names_free(context->names);
    plan_cache_free(context->plans);
    modules_free(context->modules);
    /* Last, so that the kernel's wait for the probes and its wait for the programs overlap. */
    root_reader_free(context->root_reader);
    backend_free(context->backend);
    free(context->candidates.items);
    free(context);
}

const struct backend *context_get_backend(const struct context *context) {
    return context->backend;
}

int context_inspect_process(const struct context *context, pid_t pid, struct inspection *inspection,
                            struct error *error) {
    return inspect_process(context->modules, context->plans, pid, inspection, error);
}
