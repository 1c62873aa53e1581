/* Folded stacks, the input of flamegraph.pl, inferno and speedscope: "process;outer;inner 4096". */
#include <inttypes.h>
#include <string.h>

#include "base/hash.h"
#include "base/idmap.h"
#include "report/format.h"
#include "report/label.h"

/* Sites that differ only in call offsets within the same functions share a line. */
struct line {
    const struct site *site;
    uint64_t before, now;
};

/* Parsers split at semicolons, and treat a trailing numeric word as a second count. */
static void write_name(FILE *file, const char *name) {
    const char *space = strrchr(name, ' ');
    if (space && space[1 + strspn(space + 1, "0123456789.")] != '\0')
        space = nullptr;
    for (const char *at = name; *at; at++)
        (void)putc_unlocked(*at == ';' ? ':' : at == space ? '_' : *at, file);
}

static void write_line(FILE *file, const struct process *process, const struct line *line, bool difference) {
    const struct site *site = line->site;
    struct label_buffer buffer;
    label_format_process(process, &buffer);
    if (buffer.text[0] == '#' || buffer.text[0] == ' ') /* a leading # would make the line a comment */
        buffer.text[0] = '_';
    write_name(file, buffer.text);
    if (site->kind != KIND_HEAP)
        (void)fprintf(file, ";[%s]", site_kind_names[site->kind]);
    if (!site->stack.complete)
        (void)fputs(";[truncated]", file);
    for (size_t i = site->stack.depth; i-- > 0;) {
        if (label_is_folded(site, i))
            continue;
        (void)putc_unlocked(';', file);
        write_name(file, label_format_unique(site->stack.frames[i], &buffer));
    }
    if (difference)
        (void)fprintf(file, " %" PRIu64, line->before);
    (void)fprintf(file, " %" PRIu64 "\n", line->now);
}

static uint64_t compute_line_key(const struct site *site) {
    struct label_buffer buffer;
    uint64_t key = 2 * (uint64_t)site->kind + site->stack.complete;
    for (size_t i = 0; i < site->stack.depth; i++)
        key = label_is_folded(site, i) ? key
                                       : hash_text(label_format_unique(site->stack.frames[i], &buffer), key);
    return key;
}

static void write_process(FILE *file, const struct process *process, struct view view, bool difference) {
    auto_free struct line *lines = mem_alloc(process->site_count, sizeof(*lines));
    size_t count = 0;
    struct idmap by_key = {0};
    for (size_t i = 0; i < process->site_count; i++) {
        const struct site *site = &process->sites[i];
        if (!view_includes_site(view.scope, site))
            continue;
        uint64_t key = compute_line_key(site);
        struct line *line = idmap_get(&by_key, key);
        if (!line) {
            line = &lines[count++];
            line->site = site;
            idmap_put(&by_key, key, line);
        }
        uint64_t now = view_measure_site(view, site);
        int64_t change = view_get_change(view, site);
        line->now += now;
        if (difference && change < (int64_t)now)
            line->before += now - (uint64_t)change;
    }
    idmap_clear(&by_key);
    for (size_t i = 0; i < count; i++)
        if (lines[i].now || lines[i].before)
            write_line(file, process, &lines[i], difference);
}

static int folded_write(FILE *file, const struct snapshot *snapshot, struct view view, void *state) {
    (void)state;
    for (size_t i = 0; i < snapshot->process_count; i++)
        write_process(file, &snapshot->processes[i], view, snapshot->difference);
    return 0;
}

const struct format format_folded = {
    .name = "folded",
    .extensions = {".folded", ".collapsed"},
    .is_single_report = true,
    .write = folded_write,
};
