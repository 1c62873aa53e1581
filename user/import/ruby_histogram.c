#include "import/ruby_histogram.h"

#include <string.h>

#include "base/hash.h"
#include "tracker/ages.h"

constexpr int MAX_ANCESTORS = 1000; /* a corrupt dump can make a class its own ancestor */

struct ruby_class {
    const char *name;
    uint64_t superclass;
};

/* Objects that differ only in size and generation. */
struct object_group {
    uint64_t class_address; /* 0 if type alone identifies the class */
    const char *type, *file, *method;
    uint32_t line;
    struct allocation_totals live;
    struct ages ages; /* a tick is a generation */
    const char *class_name;
};

struct ruby_histogram {
    struct arena *arena;
    struct memory_usage memory_usage;
    struct idmap texts, groups; /* by hash */
    struct idmap classes;       /* by address */
    uint64_t object_count;
    uint32_t first_generation, generation;
};

struct ruby_histogram *ruby_histogram_new(void) {
    struct ruby_histogram *histogram = mem_new(struct ruby_histogram);
    histogram->arena = arena_new();
    histogram->first_generation = UINT32_MAX;
    return histogram;
}

void ruby_histogram_free(struct ruby_histogram *histogram) {
    if (!histogram)
        return;
    struct object_group *group;
    idmap_foreach (&histogram->groups, group)
        ages_clear(&group->ages, &histogram->memory_usage);
    idmap_clear(&histogram->texts);
    idmap_clear(&histogram->groups);
    idmap_clear(&histogram->classes);
    arena_free(histogram->arena);
    free(histogram);
}

/* Returns the same pointer for equal strings, and nullptr for an empty one. */
static const char *intern_string(struct ruby_histogram *histogram, const char *text) {
    if (!text[0])
        return nullptr;
    for (uint64_t key = hash_text(text, 0);; key++) {
        const char *interned = idmap_get(&histogram->texts, key);
        if (!interned) {
            interned = arena_strdup(histogram->arena, text);
            idmap_put(&histogram->texts, key, (void *)interned);
        }
        if (strcmp(interned, text) == 0)
            return interned;
    }
}

static struct object_group *get_group(struct ruby_histogram *histogram,
                                      const struct object_group *prototype) {
    uint64_t words[] = {prototype->class_address, (uintptr_t)prototype->type, (uintptr_t)prototype->file,
                        (uintptr_t)prototype->method, prototype->line};
    for (uint64_t key = hash_bytes(words, sizeof(words), 0);; key++) {
        struct object_group *group = idmap_get(&histogram->groups, key);
        if (!group) {
            group = arena_copy(histogram->arena, prototype, 1, sizeof(*prototype));
            idmap_put(&histogram->groups, key, group);
        }
        if (group->class_address == prototype->class_address && group->type == prototype->type &&
            group->file == prototype->file && group->method == prototype->method &&
            group->line == prototype->line)
            return group;
    }
}

#define IS_TYPE(line, word) (memcmp((line)->type, word, sizeof(word)) == 0)

static void record_class(struct ruby_histogram *histogram, const struct ruby_line *line) {
    struct ruby_class *class = arena_array(histogram->arena, struct ruby_class, 1);
    *class = (struct ruby_class){intern_string(histogram, line->name), line->superclass};
    idmap_put(&histogram->classes, line->address, class);
}

/*
 * Ignores the class field of VM-internal objects, where it has another meaning, and of classes (a singleton).
 */
static void set_kind(struct ruby_histogram *histogram, const struct ruby_line *line,
                     struct object_group *prototype) {
    char name[64];
    if (IS_TYPE(line, "CLASS") || IS_TYPE(line, "MODULE")) {
        prototype->type = intern_string(histogram, IS_TYPE(line, "CLASS") ? "Class" : "Module");
    } else if (!line->class_address || IS_TYPE(line, "IMEMO") || IS_TYPE(line, "ICLASS")) {
        (void)snprintf(name, sizeof(name), "(internal %s)",
                       line->imemo_type[0] ? line->imemo_type : line->type);
        prototype->type = intern_string(histogram, name);
    } else {
        prototype->class_address = line->class_address;
        prototype->type = intern_string(histogram, line->type);
    }
}

void ruby_histogram_add(struct ruby_histogram *histogram, const struct ruby_line *line) {
    if (IS_TYPE(line, "ROOT") || IS_TYPE(line, "SHAPE") || IS_TYPE(line, "NONE") || IS_TYPE(line, "MOVED"))
        return;
    if (IS_TYPE(line, "CLASS") || IS_TYPE(line, "ICLASS"))
        record_class(histogram, line);

    struct object_group prototype = {
        .file = intern_string(histogram, line->file),
        .method = intern_string(histogram, line->method),
        .line = line->line <= UINT32_MAX ? (uint32_t)line->line : 0, /* eval accepts negative line numbers */
    };
    set_kind(histogram, line, &prototype);
    struct object_group *group = get_group(histogram, &prototype);
    allocation_totals_add(&group->live, (struct allocation_totals){line->memsize, 1});
    histogram->object_count++;

    if (line->traced) {
        histogram->first_generation = MIN_OF(histogram->first_generation, (uint32_t)line->generation);
        histogram->generation = MAX_OF(histogram->generation, (uint32_t)line->generation);
        ages_add(&group->ages, &histogram->memory_usage, (struct age_clock){.now = histogram->generation},
                 line->generation, estimate_block(line->memsize, 0).weight);
    }
}

uint64_t ruby_histogram_count_objects(const struct ruby_histogram *histogram) {
    return histogram->object_count;
}

static const char *get_class_name(struct ruby_histogram *histogram, const struct object_group *group) {
    if (!group->class_address)
        return group->type;
    const struct ruby_class *class = idmap_get(&histogram->classes, group->class_address);
    if (class && class->name)
        return class->name;

    for (unsigned depth = 0; class && !class->name && depth < MAX_ANCESTORS; depth++)
        class = idmap_get(&histogram->classes, class->superclass);
    char name[TEXT_MAX_NAME];
    if (class && class->name)
        (void)snprintf(name, sizeof(name), "(anonymous %s)", class->name);
    else
        (void)snprintf(name, sizeof(name), "(%s)", group->type);
    return intern_string(histogram, name);
}

static int compare_texts(const char *a, const char *b) {
    return a == b ? 0 : strcmp(a ? a : "", b ? b : "");
}

static int compare_sites(const struct object_group *a, const struct object_group *b) {
    int order = compare_texts(a->file, b->file);
    if (!order)
        order = (a->line > b->line) - (a->line < b->line);
    return order ? order : compare_texts(a->class_name, b->class_name);
}

/* Sorts by site, then by block count, descending. A site takes its method from its first group. */
static int compare_groups(const void *left, const void *right) {
    const struct object_group *a = *(struct object_group *const *)left;
    const struct object_group *b = *(struct object_group *const *)right;
    int order = compare_sites(a, b);
    if (!order)
        order = (a->live.blocks < b->live.blocks) - (a->live.blocks > b->live.blocks);
    return order ? order : compare_texts(a->method, b->method);
}

static struct site make_site(struct arena *arena, const struct object_group *group) {
    struct site site = site_make_empty();
    site.id = hash_text(group->class_name, hash_text(group->file, group->line));
    site.usage.live = site.usage.allocated = site.usage.old = group->live;
    site.usage.live_samples = group->live.blocks;

    struct frame *frames = arena_array(arena, struct frame, 2);
    frames[0].function = text_escape_copy(arena, group->class_name);
    frames[1].function = text_escape_copy(arena, group->method);
    frames[1].file = text_escape_copy(arena, group->file);
    frames[1].line = group->line;
    site.stack.frames =
        arena_copy(arena, (const struct frame *[]){&frames[0], &frames[1]}, 2, sizeof(*site.stack.frames));
    site.stack.complete = group->file != nullptr;
    site.stack.depth = group->file ? 2 : 1;

    site.usage.cohorts = arena_array(arena, struct cohort, group->ages.count);
    site.usage.cohort_count = group->ages.count;
    for (size_t i = 0; i < site.usage.cohort_count; i++) {
        const struct bucket *bucket = &group->ages.buckets[i];
        site.usage.cohorts[i] =
            (struct cohort){(uint32_t)bucket->first, (uint32_t)bucket->last, weight_round(bucket->live)};
    }
    return site;
}

static void set_sites(struct ruby_histogram *histogram, struct arena *arena, struct process *process) {
    size_t count = 0;
    auto_free struct object_group **groups = mem_alloc(histogram->groups.count, sizeof(*groups));
    struct object_group *group;
    idmap_foreach (&histogram->groups, group) {
        group->class_name = get_class_name(histogram, group);
        groups[count++] = group;
    }
    qsort(groups, count, sizeof(*groups), compare_groups);

    struct age_clock clock = {.now = histogram->generation};
    size_t site_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (site_count && compare_sites(groups[site_count - 1], groups[i]) == 0) {
            allocation_totals_add(&groups[site_count - 1]->live, groups[i]->live);
            ages_merge(&groups[site_count - 1]->ages, &histogram->memory_usage, clock, &groups[i]->ages);
        } else {
            groups[site_count++] = groups[i];
        }
    }
    process->sites = arena_array(arena, struct site, site_count);
    process->site_count = site_count;
    for (size_t i = 0; i < site_count; i++) {
        ages_compact(&groups[i]->ages, &histogram->memory_usage, clock);
        process->sites[i] = make_site(arena, groups[i]);
        allocation_totals_add(&process->live, groups[i]->live);
    }
}

struct snapshot *ruby_histogram_build_snapshot(struct ruby_histogram *histogram) {
    struct snapshot *snapshot = snapshot_new(nullptr);
    snapshot->final = true;
    snapshot->generation = histogram->generation;
    snapshot->processes = arena_array(snapshot->arena, struct process, 1);
    snapshot->process_count = 1;

    struct process *process = snapshot->processes;
    *process = process_make_empty();
    process->instance = 1;
    process->comm = "ruby";
    process->allocators = arena_copy(snapshot->arena, &process->comm, 1, sizeof(process->comm));
    process->allocator_count = 1;
    process->first_generation = MIN_OF(histogram->first_generation, histogram->generation);
    set_sites(histogram, snapshot->arena, process);
    return snapshot;
}
