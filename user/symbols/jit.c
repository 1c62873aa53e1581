#include "symbols/jit.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "base/idmap.h"
#include "base/text.h"
#include "proc/process.h"
#include "symbols/location.h"
#include "symbols/perf_map.h"

/* Tolerance for coarse file timestamps and clock steps when detecting an earlier process's map. */
#define CLOCK_SLACK_S 2

struct jit_symbol {
    uint64_t location;
    char *name;
    const struct frame *frame; /* in the current snapshot */
};

struct jit {
    struct roots *roots;
    struct root *root; /* nullptr once the process has exited and its last stacks are symbolized */
    pid_t pid, inner_pid;
    uid_t uid;
    uint64_t start_ticks;
    enum frame_pointers frame_pointers;

    struct idmap symbols; /* by location */
    bool has_new_symbols;
    struct stat map_status;     /* at the last read; zero before the first */
    struct warning map_warning; /* has only static strings */
};

/* Rereads the process's uid and root, which may change. Returns false if it has exited. */
static bool refresh_process(struct jit *jit) {
    struct process_status status;
    if (process_read_status(jit->pid, &status) < 0 ||
        (jit->start_ticks && status.start_ticks != jit->start_ticks))
        return false;
    jit->start_ticks = status.start_ticks;
    jit->inner_pid = status.inner_pid ? status.inner_pid : jit->pid;
    jit->uid = status.uid;
    struct root *root = roots_open_process(jit->roots, jit->pid);
    if (root) {
        root_unref(jit->root);
        jit->root = root;
    }
    return true;
}

struct jit *jit_new(struct roots *roots, pid_t pid) {
    struct jit *jit = mem_new(struct jit);
    *jit = (struct jit){.roots = roots, .pid = pid, .inner_pid = pid};
    (void)refresh_process(jit);
    return jit;
}

void jit_free(struct jit *jit) {
    if (!jit)
        return;
    struct jit_symbol *symbol;
    idmap_foreach (&jit->symbols, symbol) {
        free(symbol->name);
        free(symbol);
    }
    idmap_clear(&jit->symbols);
    root_unref(jit->root);

    free(jit);
}

void jit_request_location(struct jit *jit, uint64_t location) {
    if (idmap_get(&jit->symbols, location))
        return;
    struct jit_symbol *symbol = mem_new(struct jit_symbol);
    symbol->location = location;
    idmap_put(&jit->symbols, location, symbol);
    jit->has_new_symbols = true;
}

const struct frame *jit_get_frame(const struct jit *jit, uint64_t location) {
    return ((const struct jit_symbol *)idmap_get(&jit->symbols, location))->frame;
}

bool jit_omits_frame_pointers(const struct jit *jit) {
    return jit->frame_pointers == FRAME_POINTERS_OMITTED;
}

static uint64_t get_code_address(const struct jit_symbol *symbol) {
    return location_get_offset(symbol->location) - !(symbol->location & LOCATION_EXACT);
}

static int compare_symbols(const void *left, const void *right) {
    uint64_t a = get_code_address(*(struct jit_symbol *const *)left);
    uint64_t b = get_code_address(*(struct jit_symbol *const *)right);
    return (a > b) - (a < b);
}

static void set_name(void *symbols, size_t index, const char *name) {
    struct jit_symbol *symbol = ((struct jit_symbol **)symbols)[index];
    free(symbol->name);
    symbol->name = mem_strdup(name);
}

/* A location that the map no longer covers keeps its name, since its code was discarded. */
static struct perf_map_errors read_names(struct jit *jit, int fd) {
    auto_free struct jit_symbol **symbols = mem_alloc(jit->symbols.count, sizeof(*symbols));
    auto_free uint64_t *addresses = mem_alloc(jit->symbols.count, sizeof(*addresses));
    size_t count = 0;
    struct jit_symbol *symbol;
    idmap_foreach (&jit->symbols, symbol)
        symbols[count++] = symbol;
    qsort(symbols, count, sizeof(*symbols), compare_symbols);
    for (size_t i = 0; i < count; i++)
        addresses[i] = get_code_address(symbols[i]);
    return perf_map_read(fd, addresses, count, set_name, symbols);
}

static bool predates_process(const struct jit *jit, const struct stat *status) {
    struct timespec uptime;
    (void)clock_gettime(CLOCK_BOOTTIME, &uptime);
    time_t started =
        time(nullptr) - uptime.tv_sec + (time_t)(jit->start_ticks / (uint64_t)sysconf(_SC_CLK_TCK));
    return status->st_mtime + CLOCK_SLACK_S < started;
}

/* /tmp is world-writable, and a link could expose a file that the target may not read. */
static const char *get_rejection_reason(const struct jit *jit, int fd, struct stat *status) {
    if (fd == -ENXIO)
        return "not a regular file";
    if (fd < 0 || fstat(fd, status) < 0)
        return strerror(fd < 0 ? -fd : errno);
    if (status->st_uid != jit->uid && status->st_uid != 0)
        return "the file is owned by another user";
    if (status->st_nlink > 1)
        return "the file has multiple hard links";
    return predates_process(jit, status) ? "the file is older than the process" : nullptr;
}

static void read_map(struct jit *jit) {
    auto_free char *path = mem_printf("/tmp/perf-%d.map", jit->inner_pid);
    auto_close int fd = root_open_file(jit->root, path, O_NOFOLLOW);
    struct stat status = {0};
    const char *reason = get_rejection_reason(jit, fd, &status);
    bool unchanged = status.st_ino == jit->map_status.st_ino && status.st_size == jit->map_status.st_size &&
                     memcmp(&status.st_ctim, &jit->map_status.st_ctim, sizeof(status.st_ctim)) == 0;
    if (!reason && unchanged && !jit->has_new_symbols)
        return;
    jit->map_warning.code = nullptr;
    if (reason) {
        if (fd != -ENOENT)
            jit->map_warning = WARNING(WARNING_JIT_MAP_UNUSABLE, jit->inner_pid, reason);
        return;
    }
    struct perf_map_errors errors = read_names(jit, fd);
    jit->map_status = status;
    jit->has_new_symbols = false;
    if (errors.unread_bytes)
        jit->map_warning = WARNING(WARNING_JIT_MAP_TOO_LARGE, jit->inner_pid, PERF_MAP_MAX_BYTES);
    else if (errors.malformed_lines)
        jit->map_warning = WARNING(WARNING_JIT_MAP_MALFORMED, jit->inner_pid, errors.malformed_lines);
}

static bool has_truncated_jit_stack(const struct process *process) {
    for (size_t i = 0; i < process->site_count; i++) {
        const struct site *site = &process->sites[i];
        if (!site->stack.complete && site->stack.location_count &&
            !(site->stack.locations[site->stack.location_count - 1] &
              (LOCATION_IN_MODULE | LOCATION_IN_SOURCE)))
            return true;
    }
    return false;
}

static void warn_unnamed_code(const struct jit *jit, enum language language, struct process *process,
                              struct arena *arena) {
    enum remedy_id remedy = language == LANGUAGE_JAVA         ? REMEDY_JVM_PERF_MAP
                            : language == LANGUAGE_JAVASCRIPT ? REMEDY_NODE_PERF_MAP
                                                              : REMEDY_PERF_MAP;
    enum warning_id id = jit->map_status.st_ino ? WARNING_JIT_UNNAMED : WARNING_JIT_MAP_MISSING;
    warnings_add(&process->warnings, arena, WARNING_WITH(REMEDY(remedy, jit->pid), id, jit->inner_pid));
}

/* Returns whether every frame has a name. */
static bool make_frames(struct jit *jit, struct arena *arena) {
    bool all_named = true;
    struct jit_symbol *symbol;
    idmap_foreach (&jit->symbols, symbol) {
        struct frame frame = {
            .function = text_escape_copy(arena, symbol->name),
            .offset = location_get_offset(symbol->location),
            .exact = symbol->location & LOCATION_EXACT,
            .jit = true,
        };
        symbol->frame = arena_copy(arena, &frame, 1, sizeof(frame));
        all_named &= symbol->name != nullptr;
    }
    return all_named;
}

void jit_update(struct jit *jit, struct language_traits traits, struct process *process,
                struct arena *arena) {
    bool running = process->state == STATE_RUNNING;
    if (jit->symbols.count && jit->root) {
        if (running && refresh_process(jit) && traits.read_frame_pointers &&
            jit->frame_pointers == FRAME_POINTERS_UNCHECKED)
            jit->frame_pointers = traits.read_frame_pointers(jit->pid);
        read_map(jit);
    }
    if (!running)
        root_unref(take_ptr(jit->root));
    if (!jit->symbols.count)
        return;

    warnings_add(&process->warnings, arena, jit->map_warning);
    if (!make_frames(jit, arena))
        warn_unnamed_code(jit, traits.language, process, arena);
    if (jit_omits_frame_pointers(jit) ||
        (traits.read_frame_pointers && jit->frame_pointers != FRAME_POINTERS_KEPT &&
         has_truncated_jit_stack(process)))
        warnings_add(&process->warnings, arena, WARNING(WARNING_JIT_FRAME_POINTERS));
}
