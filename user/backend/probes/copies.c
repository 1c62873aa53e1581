#include "backend/probes/copies.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>

#include "arch/arch.h"
#include "backend/backend.h"
#include "base/hash.h"
#include "base/idmap.h"
#include "base/log.h"
#include "base/thread.h"
#include "events.h"
#include "settings.h"

/*
 * A copy can have any address and alignment, so a breakpoint is identified by the code that follows it. Near
 * the end of a page, where the copy may also end, the preceding code is used.
 */
constexpr int WINDOW_BYTES = 64;
constexpr int PREFIX_BYTES = WINDOW_BYTES - BREAKPOINT_BYTES;
constexpr int PAGES_PER_READ = 512;

static const uint32_t breakpoint = BREAKPOINT_INSTRUCTION;

struct copy_guard {
    struct copy_guard_maps maps;
    int stop_fd;
    struct ring_buffer *ring;
    pthread_t thread;
    bool has_thread;

    pthread_mutex_t lock; /* protects `ring` and the fields below */
    struct arena *arena;
    struct idmap originals;  /* the bytes that a breakpoint replaced, by the hash of its window */
    struct idmap files;      /* probed files, by inode */
    struct idmap registered; /* a struct probed_file, in ELF addresses, by module id */
};

static uint64_t hash_window(const uint8_t *window, size_t breakpoint_offset) {
    return hash_bytes(window, WINDOW_BYTES, breakpoint_offset);
}

/* Hashes the window at `address` as it appears with the plan's first `probe_count` probes inserted. */
static void register_breakpoint(struct copy_guard *guard, const struct plan *plan, uint64_t address,
                                size_t probe_count) {
    uint8_t window[WINDOW_BYTES];
    bool fits = address % MIN_PAGE_BYTES <= MIN_PAGE_BYTES - WINDOW_BYTES &&
                module_read(plan->module, address, window, WINDOW_BYTES) == 0;
    size_t offset = fits ? 0 : PREFIX_BYTES;
    if (!fits && module_read(plan->module, address - offset, window, WINDOW_BYTES) < 0)
        return;
    uint8_t *original = arena_copy(guard->arena, window + offset, BREAKPOINT_BYTES, 1);
    for (size_t i = 0; i < probe_count; i++)
        if (plan->probes.items[i] - (address - offset) <= PREFIX_BYTES)
            memcpy(window + (plan->probes.items[i] - (address - offset)), &breakpoint, BREAKPOINT_BYTES);
    idmap_put(&guard->originals, hash_window(window, offset), original);
}

static void register_breakpoints(struct copy_guard *guard, const struct plan *plan) {
    for (size_t i = 0; i < plan->probes.count; i++) {
        register_breakpoint(guard, plan, plan->probes.items[i], plan->probes.count);
        if (i < plan->common_probe_count)
            register_breakpoint(guard, plan, plan->probes.items[i], plan->common_probe_count);
    }
}

static struct probed_file register_file(struct copy_guard *guard, const struct found_allocator *allocator) {
    const struct plan *plan = allocator->plan;
    struct probed_file *file = idmap_get(&guard->registered, module_get_id(plan->module));
    if (file)
        return *file;
    file = arena_array(guard->arena, struct probed_file, 1);
    *file = (struct probed_file){.first = UINT64_MAX};
    register_breakpoints(guard, plan);
    for (size_t i = 0; i < plan->probes.count; i++) {
        file->first = MIN_OF(file->first, plan->probes.items[i]);
        file->last = MAX_OF(file->last, plan->probes.items[i]);
    }
    uint64_t code = allocator->code_start - allocator->bias;
    const struct probed_file relative = {file->first - code, file->last - code,
                                         allocator->end - 1 - allocator->code_start, false};
    (void)bpf_map_update_elem(guard->maps.inodes, &allocator->inode, &relative, BPF_ANY);
    idmap_put(&guard->files, allocator->inode, file);
    idmap_put(&guard->registered, module_get_id(plan->module), file);
    return *file;
}

struct fix {
    uint64_t address;
    const uint8_t *original;
};

struct repair {
    const struct copy_guard *guard;
    int memory, pagemap;
    uint8_t *buffer;
    ARRAY(struct fix) fixes; /* applied last, since each changes the windows of nearby breakpoints */
    bool found_pages;
};

/* Reads WINDOW_BYTES extra on each side, within the bounds of `mapping`. */
static void search_pages(struct repair *repair, const struct mapping *mapping, uint64_t start, uint64_t end) {
    size_t margin = start > mapping->start ? WINDOW_BYTES : 0;
    size_t size = margin + (end - start) + (end < mapping->end ? WINDOW_BYTES : 0);
    ssize_t read_bytes = pread(repair->memory, repair->buffer, size, (off_t)(start - margin));
    const uint8_t *bytes = repair->buffer;
    const uint8_t *limit = bytes + MAX_OF(read_bytes, 0);
    repair->found_pages = true;
    for (const uint8_t *cursor = bytes;
         (cursor = memmem(cursor, (size_t)(limit - cursor), &breakpoint, BREAKPOINT_BYTES)); cursor++) {
        const uint8_t *original = nullptr;
        if (limit - cursor >= WINDOW_BYTES)
            original = idmap_get(&repair->guard->originals, hash_window(cursor, 0));
        if (!original && cursor - bytes >= PREFIX_BYTES)
            original = idmap_get(&repair->guard->originals, hash_window(cursor - PREFIX_BYTES, PREFIX_BYTES));
        if (original)
            array_push(&repair->fixes, (struct fix){start - margin + (uint64_t)(cursor - bytes), original});
    }
}

/* Skips untouched anonymous pages: reading one would map it, and prevent a huge page there. */
static void search_mapping(struct repair *repair, const struct mapping *mapping) {
    const uint64_t present_or_swapped = 3ULL << 62;
    uint64_t entries[PAGES_PER_READ];
    for (uint64_t start = mapping->start; start < mapping->end; start += PAGES_PER_READ * get_page_bytes()) {
        size_t count = MIN_OF((mapping->end - start) / get_page_bytes(), PAGES_PER_READ);
        if (mapping->inode || pread(repair->pagemap, entries, count * sizeof(*entries),
                                    (off_t)(start / get_page_bytes() * sizeof(*entries))) <= 0)
            memset(entries, UINT8_MAX, sizeof(entries));
        for (size_t first = 0, end; first < count; first = end + 1) {
            for (end = first; end < count && entries[end] & present_or_swapped;)
                end++;
            if (end > first)
                search_pages(repair, mapping, start + first * get_page_bytes(),
                             start + end * get_page_bytes());
        }
    }
}

static void search_process(struct repair *repair, const struct maps *maps, const struct copy_event *event) {
    for (size_t i = 0; i < maps->list.count; i++) {
        struct mapping part = maps->list.items[i];
        part.start = MAX_OF(part.start, event->start);
        part.end = MIN_OF(part.end, event->end);
        if (!idmap_get(&repair->guard->files, part.inode))
            search_mapping(repair, &part);
    }
    /* If the new mapping is empty, the code is in a temporary buffer, to be copied back later. */
    bool should_search_all = !repair->found_pages;
    for (size_t i = 0; should_search_all && i < maps->list.count; i++) {
        const struct mapping *mapping = &maps->list.items[i];
        if (!mapping->inode && mapping->readable && !mapping->shared)
            search_mapping(repair, mapping);
    }
}

/* Returns the number of breakpoints removed, or a negative errno. */
static int repair_process(const struct copy_guard *guard, const struct copy_event *event) {
    scoped(maps_free) struct maps *maps = nullptr;
    int status = maps_read(event->pid, &maps);
    if (status < 0)
        return status;
    auto_free char *memory_path = mem_printf("/proc/%d/mem", maps->task);
    auto_close int pagemap = pagemap_open(maps->task);
    auto_close int memory = open(memory_path, O_RDWR | O_CLOEXEC);
    if (memory < 0)
        return -errno;
    auto_free uint8_t *buffer = mem_alloc(PAGES_PER_READ + 1, get_page_bytes());
    struct repair repair = {.guard = guard, .memory = memory, .pagemap = pagemap, .buffer = buffer};
    search_process(&repair, maps, event);
    status = (int)repair.fixes.count;
    for (size_t i = 0; i < repair.fixes.count; i++)
        if (pwrite(memory, repair.fixes.items[i].original, BREAKPOINT_BYTES,
                   (off_t)repair.fixes.items[i].address) < 0)
            status = -errno;
    free(repair.fixes.items);
    return status;
}

static bool continue_process(pid_t pid) {
    if (kill(pid, SIGCONT) == 0)
        return true;
    if (errno != ESRCH)
        log_warning(
            "cannot send SIGCONT to process %d, which was stopped to repair a copy of its probed code: %s; "
            "run `kill -CONT %d`",
            pid, strerror(errno), pid);
    return false;
}

static int on_copy(void *guard, void *data, size_t size) {
    const struct copy_event *event = data;
    (void)size;
    int status = repair_process(guard, event);
    if (event->is_stopped)
        (void)continue_process(event->pid);
    else if (status > 0)
        log_warning(
            "process %d has copied its probed code, and was not stopped for the repair because continuing "
            "it requires CAP_KILL; SIGTRAP may terminate the process",
            event->pid);
    if (status < 0 && status != -ESRCH)
        log_warning("process %d has copied its probed code, and the copy cannot be repaired: %s; SIGTRAP may "
                    "terminate the process",
                    event->pid, strerror(-status));
    return 0;
}

void copy_guard_wait(struct copy_guard *guard) {
    pthread_mutex_lock(&guard->lock);
    (void)ring_buffer__consume(guard->ring);
    pthread_mutex_unlock(&guard->lock);
}

/* The file's first mapping keeps its address when the code moves. */
static void find_replaced_code(struct copy_guard *guard, const struct maps *maps, const struct mapping *first,
                               struct modules *modules, struct plan_cache *plans,
                               address_range_list *candidates) {
    scoped(module_unref) struct module *module = nullptr;
    if (modules_open_mapping(modules, maps->task, first, &module) < 0)
        return;
    const struct plan *plan = plan_cache_get(plans, module);
    if (!plan || !plan->probes.count)
        return;
    register_breakpoints(guard, plan);
    const struct mapping *code = maps_find(maps, module_get_bias(module, first) + plan->probes.items[0]);
    if (code && !code->inode && !code->executable)
        array_push(candidates, (struct address_range){code->start, code->end});
}

bool backend_finish_repair(struct modules *modules, struct plan_cache *plans, pid_t pid) {
    scoped(maps_free) struct maps *maps = nullptr;
    if (maps_read(pid, &maps) < 0)
        return false;
    address_range_list candidates = {0};
    struct copy_guard guard = {.arena = arena_new()};
    bool repaired = false;
    for (size_t i = 0; i < maps->list.count; i++) {
        const struct mapping *mapping = &maps->list.items[i];
        if (mapping->inode && !mapping->offset && !mapping->shared)
            find_replaced_code(&guard, maps, mapping, modules, plans, &candidates);
        if (mapping->executable && (!mapping->inode || mapping->deleted) && mapping->path[0] != '[')
            array_push(&candidates, (struct address_range){mapping->start, mapping->end});
    }
    for (size_t i = 0; i < candidates.count; i++) {
        const struct copy_event event = {candidates.items[i].start, candidates.items[i].end, pid, true};
        repaired |= repair_process(&guard, &event) > 0;
    }
    idmap_clear(&guard.originals);
    arena_free(guard.arena);
    free(candidates.items);
    return repaired && continue_process(pid);
}

static void *run_guard_thread(void *argument) {
    struct copy_guard *guard = argument;
    struct pollfd watched[] = {{.fd = guard->stop_fd, .events = POLLIN},
                               {.fd = guard->maps.ring, .events = POLLIN}};
    while (!watched[0].revents) {
        (void)poll(watched, COUNT_OF(watched), -1);
        copy_guard_wait(guard);
    }
    return nullptr;
}

int copy_guard_new(struct copy_guard_maps maps, struct copy_guard **result, struct error *error) {
    struct copy_guard *guard = mem_new(struct copy_guard);
    pthread_mutex_init(&guard->lock, nullptr);
    guard->arena = arena_new();
    guard->maps = maps;
    guard->stop_fd = eventfd(0, EFD_CLOEXEC);
    guard->ring = guard->stop_fd < 0 ? nullptr : ring_buffer__new(guard->maps.ring, on_copy, guard, nullptr);
    int status =
        guard->ring ? thread_start(&guard->thread, "unfreed-copies", run_guard_thread, guard) : -errno;
    guard->has_thread = status == 0;
    if (status < 0) {
        copy_guard_free(guard);
        return error_set(error, status, "cannot start the code repair thread: %s", strerror(-status));
    }
    *result = guard;
    return 0;
}

/* Emptying the maps prevents new stops; the thread's last iteration resumes any stopped process. */
void copy_guard_free(struct copy_guard *guard) {
    if (!guard)
        return;
    for (uint64_t inode; bpf_map_get_next_key(guard->maps.inodes, nullptr, &inode) == 0;)
        (void)bpf_map_delete_elem(guard->maps.inodes, &inode);
    for (pid_t pid; bpf_map_get_next_key(guard->maps.processes, nullptr, &pid) == 0;)
        (void)bpf_map_delete_elem(guard->maps.processes, &pid);
    (void)eventfd_write(guard->stop_fd, 1);
    if (guard->has_thread)
        (void)pthread_join(guard->thread, nullptr);
    ring_buffer__free(guard->ring);
    close_scoped(&guard->stop_fd);
    idmap_clear(&guard->originals);
    idmap_clear(&guard->files);
    idmap_clear(&guard->registered);
    arena_free(guard->arena);
    free(guard);
}

int copy_guard_check_process(const struct process_status *status, struct error *error) {
    /* Signal 0 applies the permission checks of kill(), including those of security modules. */
    if (kill(status->tgid, 0) == 0 || errno == ESRCH)
        return 0;
    return error_set(
        error, -EPERM,
        "probing PID %d (%s) requires permission to send it SIGCONT, in case it copies its probed "
        "code; grant CAP_KILL, or use --patch always",
        status->tgid, status->comm);
}

void copy_guard_add(struct copy_guard *guard, pid_t pid, const struct found_allocator *allocator) {
    uint64_t bias = allocator->bias;
    if (!allocator->plan->probes.count)
        return;
    pthread_mutex_lock(&guard->lock);
    struct probed_file file = register_file(guard, allocator);
    pthread_mutex_unlock(&guard->lock);

    struct probed_files probed = {0};
    (void)bpf_map_lookup_elem(guard->maps.processes, &pid, &probed);
    struct probed_file *slot = nullptr;
    for (size_t i = 0; i < MAX_PROBED_FILES; i++) {
        if (probed.files[i].first == file.first + bias)
            return;
        if (!probed.files[i].first)
            slot = &probed.files[i];
    }
    if (slot) {
        *slot = (struct probed_file){file.first + bias, file.last + bias, allocator->end - 1, false};
        (void)bpf_map_update_elem(guard->maps.processes, &pid, &probed, BPF_ANY);
    }
}
