/* A heap profile in pprof's format: profile.proto, compressed with gzip. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <zlib.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/idmap.h"
#include "report/format.h"
#include "report/label.h"
#include "report/parts.h"
#include "report/protobuf.h"
#include "report/warning_text.h"

/* The field numbers of profile.proto. */
/* clang-format off */
enum {
    PROFILE_SAMPLE_TYPE = 1, PROFILE_SAMPLE, PROFILE_MAPPING, PROFILE_LOCATION, PROFILE_FUNCTION,
    PROFILE_STRING, PROFILE_DROP_FRAMES, PROFILE_TIME = 9, PROFILE_DURATION, PROFILE_PERIOD_TYPE,
    PROFILE_PERIOD, PROFILE_COMMENT, PROFILE_DEFAULT_SAMPLE_TYPE,
    VALUE_TYPE = 1, VALUE_UNIT,
    SAMPLE_LOCATIONS = 1, SAMPLE_VALUES, SAMPLE_LABEL,
    LABEL_KEY = 1, LABEL_TEXT, LABEL_NUMBER,
    MAPPING_ID = 1, MAPPING_LIMIT = 3, MAPPING_FILE = 5, MAPPING_BUILD_ID, MAPPING_HAS_FUNCTIONS,
    MAPPING_HAS_FILES, MAPPING_HAS_LINES, MAPPING_HAS_INLINES,
    LOCATION_ID = 1, LOCATION_MAPPING, LOCATION_ADDRESS, LOCATION_LINE,
    LINE_FUNCTION = 1, LINE_NUMBER,
    FUNCTION_ID = 1, FUNCTION_NAME, FUNCTION_FILE = 4,
};
/* clang-format on */

/* Same order as Go's heap profiles, so that the two can be merged and compared. */
enum sample_type {
    ALLOC_OBJECTS,
    ALLOC_SPACE,
    INUSE_OBJECTS,
    INUSE_SPACE,
    SAMPLE_TYPE_COUNT
};
static const char *const sample_type_names[SAMPLE_TYPE_COUNT] = {"alloc_objects", "alloc_space",
                                                                 "inuse_objects", "inuse_space"};

struct profile {
    protobuf out;
    protobuf sample, location, leaf; /* messages under construction; leaf has no nested message */
    struct idmap strings, mappings, locations, functions; /* from a hash to an id */
    struct idmap allocators;                              /* the names that are in drop_frames */
    struct view view;
    bool difference;
};

/* Sets *id, numbered from 1 in order of first use. Returns true if key is new. */
static bool intern_key(struct idmap *table, uint64_t key, uint64_t *id) {
    *id = (uintptr_t)idmap_get(table, key);
    if (*id)
        return false;
    *id = table->count + 1;
    idmap_put(table, key, (void *)(uintptr_t)*id);
    return true;
}

static uint64_t intern_string(struct profile *profile, const char *text) {
    uint64_t id = 0;
    if (text && text[0] && intern_key(&profile->strings, hash_text(text, 0), &id))
        protobuf_add_bytes(&profile->out, PROFILE_STRING, text, strlen(text));
    return id;
}

/* A mapping that spans the whole address space makes pprof treat addresses as ELF virtual addresses. */
static uint64_t intern_mapping(struct profile *profile, const struct frame *frame) {
    uint64_t id = 0;
    if (!frame->module ||
        !intern_key(&profile->mappings, hash_text(frame->module, hash_text(frame->build_id, 0)), &id))
        return id;
    protobuf_add_number(&profile->leaf, MAPPING_ID, id);
    protobuf_add_number(&profile->leaf, MAPPING_LIMIT, UINT64_MAX);
    protobuf_add_number(&profile->leaf, MAPPING_FILE, intern_string(profile, frame->module));
    protobuf_add_number(&profile->leaf, MAPPING_BUILD_ID, intern_string(profile, frame->build_id));
    /* Otherwise pprof would symbolize the frames again, from the file at that path on its own host. */
    for (unsigned field = MAPPING_HAS_FUNCTIONS; field <= MAPPING_HAS_INLINES; field++)
        protobuf_add_number(&profile->leaf, field, true);
    protobuf_move_message(&profile->out, PROFILE_MAPPING, &profile->leaf);
    return id;
}

/* Omits system_name: pprof would strip text between < and > from the name, which breaks Rust names. */
static uint64_t intern_function(struct profile *profile, const struct frame *frame) {
    struct label_buffer buffer;
    const char *name = label_format_frame(frame, &buffer);
    uint64_t id;
    if (!intern_key(&profile->functions, hash_text(name, hash_text(frame->file, 0)), &id))
        return id;
    protobuf_add_number(&profile->leaf, FUNCTION_ID, id);
    protobuf_add_number(&profile->leaf, FUNCTION_NAME, intern_string(profile, name));
    protobuf_add_number(&profile->leaf, FUNCTION_FILE, intern_string(profile, frame->file));
    protobuf_move_message(&profile->out, PROFILE_FUNCTION, &profile->leaf);
    return id;
}

/* frames lists the functions inlined at one address, innermost first, then the containing function. */
static uint64_t intern_location(struct profile *profile, const struct frame *const *frames, size_t count) {
    const struct frame *outer = frames[count - 1];
    uint64_t address = outer->offset - (outer->offset && !outer->exact); /* inside the call instruction */
    uint64_t key = hash_text(outer->module, hash_text(outer->build_id, address));
    for (size_t i = 0; i < count; i++)
        key = hash_text(frames[i]->function, hash_text(frames[i]->file, key + frames[i]->line));
    uint64_t id;
    if (!intern_key(&profile->locations, key, &id))
        return id;

    protobuf_add_number(&profile->location, LOCATION_ID, id);
    protobuf_add_number(&profile->location, LOCATION_MAPPING, intern_mapping(profile, outer));
    protobuf_add_number(&profile->location, LOCATION_ADDRESS, address);
    for (size_t i = 0; i < count; i++) {
        protobuf_add_number(&profile->leaf, LINE_FUNCTION, intern_function(profile, frames[i]));
        protobuf_add_number(&profile->leaf, LINE_NUMBER, frames[i]->line);
        protobuf_move_message(&profile->location, LOCATION_LINE, &profile->leaf);
    }
    protobuf_move_message(&profile->out, PROFILE_LOCATION, &profile->location);
    return id;
}

static void pack_stack(struct profile *profile, const struct site *site, protobuf *packed) {
    static const struct frame truncated = {.function = "[truncated]"};
    for (size_t first = 0, last = 0; last < site->stack.depth; last++) {
        if (site->stack.frames[last]->inlined && last + 1 < site->stack.depth)
            continue;
        if (!first || !label_is_folded(site, last))
            protobuf_append_varint(packed,
                                   intern_location(profile, site->stack.frames + first, last + 1 - first));
        first = last + 1;
    }
    if (!site->stack.complete)
        protobuf_append_varint(packed, intern_location(profile, &(const struct frame *){&truncated}, 1));
}

static void add_label(struct profile *profile, const char *key, const char *text, uint64_t number) {
    if (!number && !(text && text[0]))
        return;
    protobuf_add_number(&profile->leaf, LABEL_KEY, intern_string(profile, key));
    protobuf_add_number(&profile->leaf, LABEL_TEXT, intern_string(profile, text));
    protobuf_add_number(&profile->leaf, LABEL_NUMBER, number);
    protobuf_move_message(&profile->sample, SAMPLE_LABEL, &profile->leaf);
}

static void add_sample(struct profile *profile, const struct process *process, const struct site *site,
                       const protobuf *stack, const struct share *part, const struct thread *thread) {
    const uint64_t values[SAMPLE_TYPE_COUNT] = {part->allocated.blocks, part->allocated.bytes,
                                                part->live.blocks, part->live.bytes};
    protobuf_add_bytes(&profile->sample, SAMPLE_LOCATIONS, stack->items, stack->count);
    for (size_t i = 0; i < SAMPLE_TYPE_COUNT; i++)
        protobuf_append_varint(&profile->leaf, values[i]);
    protobuf_move_message(&profile->sample, SAMPLE_VALUES, &profile->leaf);

    add_label(profile, "process", process->comm, 0);
    add_label(profile, "pid", nullptr, (uint64_t)process->pid);
    add_label(profile, "unit", process->unit, 0);
    add_label(profile, "container", process->container, 0);
    add_label(profile, "pod", process->pod, 0);
    add_label(profile, "namespace", process->namespace, 0);
    add_label(profile, "container_name", process->container_name, 0);
    add_label(profile, "thread", thread ? thread->name : nullptr, 0);
    add_label(profile, "tid", nullptr, (uint64_t)MAX_OF(part->tid, 0));
    add_label(profile, "kind", site_kind_names[site->kind], 0);
    add_label(profile, "verdict",
              site->analysis.suppressed_by ? "suppressed" : verdict_names[site->analysis.verdict], 0);
    char finding[17];
    (void)snprintf(finding, sizeof(finding), "%016" PRIx64, site->finding.id);
    add_label(profile, "finding", site->finding.id && site_is_leaking(site) ? finding : nullptr, 0);
    protobuf_move_message(&profile->out, PROFILE_SAMPLE, &profile->sample);
}

/* A change is known only for a whole site, and only for the quantity that view measures. */
static struct share get_change_share(const struct site *site, struct view view) {
    struct allocation_totals change = {(uint64_t)site->usage.change_bytes,
                                       (uint64_t)site->usage.change_blocks};
    bool allocated = view_counts_allocated(view.scope, site);
    return allocated ? (struct share){.allocated = change} : (struct share){.live = change};
}

static void add_process(struct profile *profile, const struct process *process) {
    struct idmap threads = {0};
    for (size_t i = 0; i < process->thread_count; i++)
        if (process->threads[i].tid)
            idmap_put(&threads, (uint64_t)process->threads[i].tid, &process->threads[i]);

    protobuf stack = {0};
    for (size_t i = 0; i < process->site_count; i++) {
        const struct site *site = &process->sites[i];
        if (!view_includes_site(profile->view.scope, site) ||
            (profile->difference && !site->usage.change_bytes && !site->usage.change_blocks))
            continue;
        stack.count = 0;
        pack_stack(profile, site, &stack);
        struct share part = get_change_share(site, profile->view);
        if (profile->difference)
            add_sample(profile, process, site, &stack, &part, nullptr);
        else
            for (struct site_parts parts = site_parts_begin(site); site_parts_next(&parts, &part);)
                add_sample(profile, process, site, &stack, &part, idmap_get(&threads, (uint64_t)part.tid));
    }
    free(stack.items);
    idmap_clear(&threads);
}

/* pprof treats the first mapping as the main executable. */
static void add_program_mapping(struct profile *profile, const struct process *process) {
    for (size_t i = 0; i < process->site_count; i++)
        for (size_t depth = process->sites[i].stack.depth; depth-- > 0;) {
            const struct frame *frame = process->sites[i].stack.frames[depth];
            if (frame->module && !strstr(text_basename(frame->module), ".so")) {
                intern_mapping(profile, frame);
                return;
            }
        }
}

/* Makes pprof hide allocator frames, or `top` would attribute every byte to malloc. They stay in the file. */
static void add_drop_frames(struct profile *profile, const struct snapshot *snapshot) {
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
    auto_free char *pattern = mem_strdup("operator new.*");
    for (size_t p = 0; p < snapshot->process_count; p++)
        for (size_t i = 0; i < snapshot->processes[p].site_count; i++) {
            const struct site *site = &snapshot->processes[p].sites[i];
            const char *name = label_starts_in_allocator(site) ? site->stack.frames[0]->function : nullptr;
            uint64_t id;
            if (!name || name[strspn(name, plain)] ||
                !intern_key(&profile->allocators, hash_text(name, 0), &id))
                continue;
            auto_free char *shorter = pattern;
            pattern = mem_printf("%s|%s", shorter, name);
        }
    protobuf_add_number(&profile->out, PROFILE_DROP_FRAMES, intern_string(profile, pattern));
}

static void add_comment(struct profile *profile, const char *prefix, const char *text) {
    auto_free char *comment = mem_printf("%s: %s", prefix, text);
    protobuf_add_number(&profile->out, PROFILE_COMMENT, intern_string(profile, comment));
}

/* Adds warnings and accuracy notes, which `pprof -comments` prints. */
static void add_comments(struct profile *profile, const struct snapshot *snapshot) {
    char text[128];
    if (snapshot->dropped.events || snapshot->dropped.stacks) {
        (void)snprintf(text, sizeof(text), "%" PRIu64 " events and %" PRIu64 " stacks",
                       snapshot->dropped.events, snapshot->dropped.stacks);
        add_comment(profile, "dropped", text);
    }
    for (size_t i = 0; i < snapshot->warnings.count; i++) {
        auto_free char *message = warning_format(&snapshot->warnings.items[i]);
        add_comment(profile, "warning", message);
    }
    for (size_t p = 0; p < snapshot->process_count; p++) {
        const struct process *process = &snapshot->processes[p];
        struct label_buffer buffer;
        const char *name = label_format_process(process, &buffer);
        if (process->sample_bytes) {
            (void)snprintf(text, sizeof(text), "estimated from one sample per %" PRIu64 " bytes",
                           process->sample_bytes);
            add_comment(profile, name, text);
        }
        for (size_t i = 0; i < process->warnings.count; i++) {
            auto_free char *message = warning_format(&process->warnings.items[i]);
            add_comment(profile, name, message);
        }
    }
}

static void add_value_type(struct profile *profile, unsigned field, const char *type, const char *unit) {
    protobuf_add_number(&profile->leaf, VALUE_TYPE, intern_string(profile, type));
    protobuf_add_number(&profile->leaf, VALUE_UNIT, intern_string(profile, unit));
    protobuf_move_message(&profile->out, field, &profile->leaf);
}

/* vm and faults sites have no live totals, so a profile of only those defaults to alloc_*. */
static enum sample_type get_default_sample_type(const struct snapshot *snapshot, struct view view) {
    bool has_live_sites = false;
    bool has_cumulative_sites = false;
    for (size_t p = 0; p < snapshot->process_count; p++)
        for (size_t i = 0; i < snapshot->processes[p].site_count; i++)
            *(kind_has_live(snapshot->processes[p].sites[i].kind) ? &has_live_sites : &has_cumulative_sites) =
                true;
    if (view.scope == VIEW_ALLOCATED || (has_cumulative_sites && !has_live_sites))
        return view.weight == WEIGHT_BYTES ? ALLOC_SPACE : ALLOC_OBJECTS;
    return view.weight == WEIGHT_BYTES ? INUSE_SPACE : INUSE_OBJECTS;
}

static void add_header(struct profile *profile, const struct snapshot *snapshot) {
    protobuf *out = &profile->out;
    protobuf_add_bytes(out, PROFILE_STRING, "", 0);
    for (size_t i = 0; i < SAMPLE_TYPE_COUNT; i++)
        add_value_type(profile, PROFILE_SAMPLE_TYPE, sample_type_names[i],
                       i == ALLOC_SPACE || i == INUSE_SPACE ? "bytes" : "count");
    protobuf_add_number(
        out, PROFILE_DEFAULT_SAMPLE_TYPE,
        intern_string(profile, sample_type_names[get_default_sample_type(snapshot, profile->view)]));

    uint64_t period = 1;
    for (size_t i = 0; i < snapshot->process_count; i++)
        period = MAX_OF(period, snapshot->processes[i].sample_bytes);
    add_value_type(profile, PROFILE_PERIOD_TYPE, "space", "bytes");
    protobuf_add_number(out, PROFILE_PERIOD, period);
    protobuf_add_number(out, PROFILE_TIME, (uint64_t)snapshot->time_ms * NS_PER_MS);
    if (snapshot->elapsed_s > 0)
        protobuf_add_number(out, PROFILE_DURATION, (uint64_t)(snapshot->elapsed_s * (double)NS_PER_S));
}

static int write_gzip(FILE *file, const protobuf *message) {
    constexpr int WINDOW_WITH_GZIP_HEADER = MAX_WBITS + 16;
    constexpr int MEMORY_LEVEL = 8;
    if (message->count > INT32_MAX)
        return -EFBIG;
    z_stream stream = {.next_in = message->items, .avail_in = (uInt)message->count};
    if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, WINDOW_WITH_GZIP_HEADER, MEMORY_LEVEL,
                     Z_DEFAULT_STRATEGY) != Z_OK)
        return -ENOMEM;
    int status;
    do {
        Bytef chunk[16384];
        stream.next_out = chunk;
        stream.avail_out = sizeof(chunk);
        status = deflate(&stream, Z_FINISH);
        (void)fwrite(chunk, 1, sizeof(chunk) - stream.avail_out, file);
    } while (status == Z_OK);
    (void)deflateEnd(&stream);
    return status == Z_STREAM_END ? 0 : -EIO;
}

static int pprof_write(FILE *file, const struct snapshot *snapshot, struct view view, void *state) {
    (void)state;
    struct profile profile = {.view = view, .difference = snapshot->difference};
    add_header(&profile, snapshot);
    add_drop_frames(&profile, snapshot);
    add_comments(&profile, snapshot);
    for (size_t i = 0; i < snapshot->process_count; i++) {
        add_program_mapping(&profile, &snapshot->processes[i]);
        add_process(&profile, &snapshot->processes[i]);
    }
    int result = write_gzip(file, &profile.out);

    free(profile.out.items);
    free(profile.sample.items);
    free(profile.location.items);
    free(profile.leaf.items);
    idmap_clear(&profile.strings);
    idmap_clear(&profile.mappings);
    idmap_clear(&profile.locations);
    idmap_clear(&profile.functions);
    idmap_clear(&profile.allocators);
    return result;
}

const struct format format_pprof = {
    .name = "pprof",
    .extensions = {".pprof", ".pb.gz", ".prof"},
    .is_single_report = true,
    .binary = true,
    .lists_freed = true,
    .write = pprof_write,
};
