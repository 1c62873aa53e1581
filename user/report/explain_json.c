#include "report/explain.h"

#include <math.h>

#include "report/json_writer.h"

static void write_count_or_null(struct json_writer *out, const char *key, uint64_t count) {
    if (count == NOT_MEASURED)
        json_write_literal(out, key, "null");
    else
        json_write_unsigned(out, key, count);
}

static void write_text_or_null(struct json_writer *out, const char *key, const char *text) {
    if (text)
        json_write_string(out, key, text);
    else
        json_write_literal(out, key, "null");
}

static void write_breakdown(struct json_writer *out, const struct memory_breakdown *breakdown) {
    json_write_string(out, "summary", breakdown->summary);
    json_open_scope(out, "memory", "{");
    for (size_t i = 0; i < PART_COUNT; i++)
        write_count_or_null(out, memory_part_names[i], breakdown->parts[i]);
    json_close_scope(out, "}");
    write_count_or_null(out, "swap_bytes", breakdown->swap_bytes);
    write_count_or_null(out, "trimmable_bytes", breakdown->trimmable_bytes);
    write_text_or_null(out, "allocator", breakdown->allocator);
    write_text_or_null(out, "runtime", breakdown->runtime);
    write_count_or_null(out, "allocated_bytes", breakdown->allocated.bytes);
    write_count_or_null(out, "allocated_blocks", breakdown->allocated.blocks);
    write_count_or_null(out, "thread_stacks", breakdown->stacks);
    write_count_or_null(out, "descriptors", breakdown->descriptors);
}

static void write_lost(struct json_writer *out, const struct explanation *explanation) {
    static const char *const keys[LOSS_KIND_COUNT] = {"direct", "indirect", "cycles"};
    struct allocation_totals lost = explanation_sum_lost(explanation);
    write_count_or_null(out, "unreachable_bytes",
                        explanation->reachability_known ? lost.bytes : NOT_MEASURED);
    write_count_or_null(out, "unreachable_blocks",
                        explanation->reachability_known ? lost.blocks : NOT_MEASURED);
    if (!explanation->reachability_known) {
        json_write_literal(out, "lost", "null");
        return;
    }
    json_open_scope(out, "lost", "{");
    for (size_t i = 0; i < LOSS_KIND_COUNT; i++) {
        json_open_scope(out, keys[i], "{");
        json_write_unsigned(out, "bytes", explanation->lost[i].bytes);
        json_write_unsigned(out, "blocks", explanation->lost[i].blocks);
        json_close_scope(out, "}");
    }
    json_close_scope(out, "}");
}

static void write_types(struct json_writer *out, const struct explanation *explanation) {
    json_open_scope(out, "types", "[");
    for (const struct block_type *type = explanation->types;
         type < explanation->types + explanation->type_count; type++) {
        json_open_scope(out, nullptr, "{");
        write_text_or_null(out, "type", type->name);
        json_write_unsigned(out, "size", type->all.bytes / type->all.blocks);
        json_write_unsigned(out, "min_size", type->min_size);
        json_write_unsigned(out, "max_size", type->max_size);
        json_write_unsigned(out, "blocks", type->all.blocks);
        json_write_unsigned(out, "bytes", type->all.bytes);
        write_count_or_null(out, "unreachable_blocks",
                            explanation->reachability_known ? type->unreachable.blocks : NOT_MEASURED);
        json_close_scope(out, "}");
    }
    json_close_scope(out, "]");
}

static void write_retained(struct json_writer *out, struct allocation_totals retained, struct path path) {
    json_write_unsigned(out, "retained_bytes", retained.bytes);
    json_write_unsigned(out, "retained_blocks", retained.blocks);
    json_write_path(out, "held_by", path);
}

static void write_holders(struct json_writer *out, const struct explanation *explanation) {
    json_open_scope(out, "holders", "[");
    for (size_t i = 0; i < explanation->holder_count; i++) {
        const struct holder *holder = &explanation->holders[i];
        json_open_scope(out, nullptr, "{");
        write_retained(out, holder->retained, holder->branches[0].path);
        json_write_unsigned(out, "shared_bytes", holder->shared_bytes);
        json_write_path(out, "also_held_by", holder->also_held_by);
        json_open_scope(out, "branches", "[");
        for (size_t j = 0; j < holder->branch_count; j++) {
            json_open_scope(out, nullptr, "{");
            write_retained(out, holder->branches[j].retained, holder->branches[j].path);
            json_close_scope(out, "}");
        }
        json_close_scope(out, "]}");
    }
    json_close_scope(out, "]");
}

void explanation_write_json(FILE *file, const struct explanation *explanation) {
    struct json_writer out = {.file = file};
    json_open_scope(&out, nullptr, "{");
    json_write_unsigned(&out, "schema", 1);
    write_count_or_null(&out, "pid", explanation->pid > 0 ? (uint64_t)explanation->pid : NOT_MEASURED);
    write_text_or_null(&out, "comm", explanation->comm);
    json_write_unsigned(&out, "rss_bytes", explanation->breakdown.rss_bytes);
    char pause[32];
    (void)snprintf(pause, sizeof(pause), "%.6f", explanation->pause_s);
    json_write_literal(&out, "pause_s", isnan(explanation->pause_s) ? "null" : pause);
    json_write_warnings(&out, &explanation->warnings);
    write_breakdown(&out, &explanation->breakdown);
    write_lost(&out, explanation);
    if (explanation->types)
        write_types(&out, explanation);
    else
        json_write_literal(&out, "types", "null");
    if (explanation->holders)
        write_holders(&out, explanation);
    else
        json_write_literal(&out, "holders", "null");
    json_close_scope(&out, "}\n");
}
