#include "watch/breakdown_text.h"

#include "base/log.h"
#include "base/units.h"
#include "heap/breakdown.h"
#include "heap/explain.h"

constexpr int READ_TIMEOUT_S = 30;
constexpr int MAX_LISTED_HOLDERS = 3;

static const char *format_breakdown(struct arena *arena, const struct memory_breakdown *breakdown) {
    const char *text = arena_printf(arena, "breakdown: %s\nresident:", breakdown->summary);
    const char *separator = "";
    for (size_t i = 0; i < PART_COUNT; i++) {
        if (breakdown->parts[i] == NOT_MEASURED || breakdown->parts[i] < breakdown->rss_bytes / 100)
            continue;
        text = arena_printf(arena, "%s%s %s %s", text, separator, memory_part_labels[i],
                            units_format_size((double)breakdown->parts[i]).text);
        separator = ";";
    }
    return text;
}

char *breakdown_text_create(pid_t pid, const struct config *config, uint64_t max_memory) {
    scoped(arena_free) struct arena *arena = arena_new();
    scoped(explanation_free) struct explanation *explanation = nullptr;
    struct explain_options options = {.pid = pid,
                                      .top = MAX_LISTED_HOLDERS,
                                      .max_pause_ns = config->max_pause_ns,
                                      .max_memory = max_memory,
                                      .debug_dirs = config->debug_dirs.items,
                                      .debug_dir_count = config->debug_dirs.count};
    struct error error;
    if (config->max_pause_ns && pid != 1 && explain_memory(&options, &explanation, &error) == 0) {
        const char *text = format_breakdown(arena, &explanation->breakdown);
        for (const struct holder *holder = explanation->holders;
             holder < explanation->holders + MIN_OF(explanation->holder_count, MAX_LISTED_HOLDERS); holder++)
            text = arena_printf(arena, "%s\nholder of %s: %s", text,
                                units_format_size((double)holder->retained.bytes).text,
                                path_describe(arena, holder->branches->path));
        return mem_strdup(text);
    }
    struct memory_breakdown breakdown;
    if (memory_breakdown_measure(pid, clock_now_ns() + READ_TIMEOUT_S * NS_PER_S, &breakdown, &error) == 0)
        return mem_strdup(format_breakdown(arena, &breakdown));
    log_info("cannot compute the memory breakdown of PID %d: %s", pid, error.message);
    return nullptr;
}
