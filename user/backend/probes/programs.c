#include "backend/probes/programs.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/stat.h>

#include "arch/arch.h"
#include "backend/event_source_private.h"
#include "backend/kernel_bugs.h"
#include "backend/probes/copies.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/thread.h"
#include "proc/process.h"

#include "unfreed.skel.h"

#define INITIAL_PID_NAMESPACE 0xeffffffcU

struct programs {
    struct unfreed_bpf *bpf;
    struct features features;
    struct block_set *blocks;
    struct copy_guard *copies;
    /*
     * Rarely needed programs are loaded on demand and share the maps, because verification dominates startup
     * time.
     */
    struct unfreed_bpf *perf, *faults;
};

__attribute__((format(printf, 2, 0))) static int print_libbpf(enum libbpf_print_level level,
                                                              const char *format, va_list arguments) {
    return level != LIBBPF_DEBUG && getenv("UNFREED_DEBUG") ? vfprintf(stderr, format, arguments) : 0;
}

static uint32_t get_own_pid_namespace(void) {
    struct stat status;
    if (stat("/proc/self/ns/pid", &status) != 0 || status.st_ino == INITIAL_PID_NAMESPACE)
        return 0;
    return (uint32_t)status.st_ino;
}

static void configure_program(struct bpf_program *program, bool used, unsigned attach_type) {
    (void)bpf_program__set_autoload(program, used);
    if (attach_type)
        (void)bpf_program__set_expected_attach_type(program, attach_type);
}

static void configure_skeleton(struct unfreed_bpf *bpf, const struct features *features,
                               const struct event_source_options *options) {
    configure_program(bpf->progs.handle_multi, features->multi_links, ATTACH_UPROBE_MULTI);
    configure_program(bpf->progs.handle_rename, options->settings.reports_candidates, 0);
    configure_program(bpf->progs.handle_cgroup_attach, options->settings.reports_candidates, 0);
    configure_program(bpf->progs.handle_perf, !features->multi_links, 0);
    struct bpf_program *program;
    bpf_object__for_each_program(program, bpf->obj) if (text_ends_with(bpf_program__name(program), "_fault"))
        configure_program(program, false, 0);

    struct settings settings = options->settings;
    settings.page_size = (uint32_t)get_page_bytes();
    settings.has_find_vma = features->has_find_vma;
    settings.fails_thread_storage = features_is_disabled("thread_state");
    settings.has_cap_kill = process_has_capability(gettid(), CAP_KILL);
    settings.uid = geteuid();
    settings.pid_namespace = get_own_pid_namespace();
    memcpy((void *)&bpf->rodata->settings, &settings, sizeof(settings));
}

struct table_request {
    uint32_t size;
    int fd;
};

static void *create_table(void *argument) {
    struct table_request *request = argument;
    request->fd = block_set_create_table(request->size);
    return nullptr;
}

/* Creates the ring buffer and the block table in parallel: both are slow, and libbpf is sequential. */
static int create_large_maps(struct unfreed_bpf *bpf, const struct event_source_options *options) {
    uint32_t ring_bytes = (uint32_t)options->settings.ring_bytes;
    struct table_request request = {.size = block_set_get_initial_size(options->max_blocks, ring_bytes)};
    pthread_t thread;
    bool has_thread = thread_start(&thread, "unfreed-table", create_table, &request) == 0;
    auto_close int ring = bpf_map_create(BPF_MAP_TYPE_RINGBUF, "ring", 0, 0, ring_bytes, nullptr);
    if (has_thread)
        (void)pthread_join(thread, nullptr);
    else
        (void)create_table(&request);
    auto_close int table = request.fd;
    if (ring < 0 || table < 0)
        return MIN_OF(ring, table);
    int status = bpf_map__reuse_fd(bpf->maps.ring, ring);
    return status < 0 ? status : bpf_map__reuse_fd(bpf->maps.blocks, table);
}

static int set_bpf_error(struct error *error, int code, const char *step) {
    const char *hint = "run with UNFREED_DEBUG=1 for the verifier log; the oldest tested kernel is Linux 6.1";
    if (code == -ENOMEM || code == -E2BIG)
        hint = "lower --ring-size or --max-blocks";
    else if (code == -EPERM)
        hint = "run as root, with CAP_BPF and CAP_PERFMON, and without kernel lockdown";
    return error_set(error, code, "cannot %s the BPF programs: %s; %s", step, strerror(-code), hint);
}

int programs_new(const struct event_source_options *options, struct programs **result, struct error *error) {
    scoped(programs_free) struct programs *programs = mem_new(struct programs);
    int status = features_probe(&programs->features, error);
    if (status < 0)
        return status;
    bool is_profiler_loaded;
    const char *warning = kernel_get_profiler_warning(&is_profiler_loaded);
    if (is_profiler_loaded)
        log_warning("a BPF profiler is loaded, and %s", warning);
    (void)libbpf_set_print(print_libbpf);

    programs->bpf = unfreed_bpf__open();
    if (!programs->bpf)
        return set_bpf_error(error, -errno, "open");
    configure_skeleton(programs->bpf, &programs->features, options);
    status = create_large_maps(programs->bpf, options);
    if (status == 0)
        status = unfreed_bpf__load(programs->bpf);
    if (status < 0)
        return set_bpf_error(error, status, "load");
    status = unfreed_bpf__attach(programs->bpf);
    if (status < 0)
        return set_bpf_error(error, status, "attach");
    const struct bpf_map *table = programs->bpf->maps.blocks;
    programs->blocks = block_set_new(bpf_map__fd(table), bpf_map__fd(programs->bpf->maps.more_blocks),
                                     bpf_map__max_entries(table), options->max_blocks);
    const struct copy_guard_maps maps = {bpf_map__fd(programs->bpf->maps.probed),
                                         bpf_map__fd(programs->bpf->maps.probed_inodes),
                                         bpf_map__fd(programs->bpf->maps.copies)};
    status = copy_guard_new(maps, &programs->copies, error);
    if (status == 0)
        *result = take_ptr(programs);
    return status;
}

void programs_free(struct programs *programs) {
    if (!programs)
        return;
    copy_guard_free(programs->copies);
    block_set_free(programs->blocks);
    unfreed_bpf__destroy(programs->faults);
    unfreed_bpf__destroy(programs->perf);
    unfreed_bpf__destroy(programs->bpf);
    free(programs);
}

const struct features *programs_get_features(const struct programs *programs) {
    return &programs->features;
}

static int share_maps(const struct unfreed_bpf *from, struct unfreed_bpf *to) {
    /* libbpf relocates against its own copy of the constants. */
    memcpy(to->rodata, from->rodata, sizeof(*to->rodata));
    struct bpf_map *map;
    bpf_object__for_each_map(map, to->obj) {
        const struct bpf_map *original = bpf_object__find_map_by_name(from->obj, bpf_map__name(map));
        int status = map == to->maps.rodata ? 0 : bpf_map__reuse_fd(map, bpf_map__fd(original));
        if (status < 0)
            return status;
    }
    return 0;
}

static int load_extra_programs(const struct programs *programs, const char *suffix,
                               struct unfreed_bpf **result, struct error *error) {
    struct unfreed_bpf *extra = unfreed_bpf__open();
    if (!extra)
        return set_bpf_error(error, -errno, "open");
    struct bpf_program *program;
    bpf_object__for_each_program(program, extra->obj)
        configure_program(program, text_ends_with(bpf_program__name(program), suffix), 0);
    int status = share_maps(programs->bpf, extra);
    if (status == 0)
        status = bpf_object__load(extra->obj);
    if (status == 0)
        status = unfreed_bpf__attach(extra);
    if (status < 0) {
        unfreed_bpf__destroy(extra);
        return set_bpf_error(error, status, "load");
    }
    *result = extra;
    return 0;
}

int event_source_enable_faults(struct event_source *source, struct error *error) {
    struct programs *programs = source->programs;
    return programs->faults ? 0 : load_extra_programs(programs, "_fault", &programs->faults, error);
}

int programs_load_perf(struct programs *programs, struct error *error) {
    if (programs->perf || !programs->features.multi_links)
        return 0;
    return load_extra_programs(programs, "_perf", &programs->perf, error);
}

void event_source_stop(struct event_source *source) {
    __atomic_store_n(&source->programs->bpf->bss->stopped, 1, __ATOMIC_SEQ_CST);
}

struct loss_counts event_source_get_losses(const struct event_source *source) {
    return *(const volatile struct loss_counts *)&source->programs->bpf->bss->losses;
}

static uint64_t get_skip_count(const struct bpf_program *program) {
    struct bpf_prog_info info;
    uint32_t size = sizeof(info);
    memset(&info, 0, size);
    return bpf_obj_get_info_by_fd(bpf_program__fd(program), &info, &size) == 0 ? info.recursion_misses : 0;
}

uint64_t event_source_count_skipped_syscalls(const struct event_source *source) {
    return get_skip_count(source->programs->bpf->progs.handle_sys_exit);
}

uint64_t event_source_count_skipped_lifecycle(const struct event_source *source) {
    const struct unfreed_bpf *bpf = source->programs->bpf;
    return get_skip_count(bpf->progs.handle_fork) + get_skip_count(bpf->progs.handle_exec) +
           get_skip_count(bpf->progs.handle_exit);
}

void programs_reset_losses(struct programs *programs) {
    programs->bpf->bss->losses = (struct loss_counts){0};
}

int event_source_add_process(struct event_source *source, pid_t pid, const struct traced_entry *traced) {
    return bpf_map_update_elem(bpf_map__fd(source->programs->bpf->maps.processes), &pid, traced, BPF_NOEXIST);
}

void event_source_remove_process(struct event_source *source, pid_t pid) {
    (void)bpf_map_delete_elem(bpf_map__fd(source->programs->bpf->maps.processes), &pid);
}

int event_source_read_process(const struct event_source *source, pid_t pid, struct traced_entry *traced) {
    return bpf_map_lookup_elem(bpf_map__fd(source->programs->bpf->maps.processes), &pid, traced);
}

pid_t event_source_get_next_process(const struct event_source *source, pid_t after) {
    pid_t next = 0;
    return bpf_map_get_next_key(bpf_map__fd(source->programs->bpf->maps.processes), after ? &after : nullptr,
                                &next)
               ? 0
               : next;
}

static void apply_process_update(struct programs *programs, pid_t pid, struct process_update update) {
    update.pid = (uint32_t)pid;
    struct bpf_test_run_opts run;
    memset(&run, 0, sizeof(run)); /* libbpf checks the padding too */
    run.sz = sizeof(run);
    run.ctx_in = &update;
    run.ctx_size_in = sizeof(update);
    int status = bpf_prog_test_run_opts(bpf_program__fd(programs->bpf->progs.update_process), &run);
    if (status < 0)
        log_warning("cannot update the BPF process table entry of PID %d: %s", pid, strerror(-status));
}

void event_source_change_flags(struct event_source *source, pid_t pid, unsigned clear, unsigned set) {
    apply_process_update(source->programs, pid,
                         (struct process_update){.clear_flags = clear, .set_flags = set});
}

void programs_set_epoch(struct programs *programs, pid_t pid, uint8_t epoch) {
    apply_process_update(programs, pid, (struct process_update){.sets_epoch = true, .epoch = epoch});
}

bool event_source_consume_hold(struct event_source *source, pid_t tid, int signal) {
    int holds = bpf_map__fd(source->programs->bpf->maps.holds);
    int sent = 0;
    return bpf_map_lookup_elem(holds, &tid, &sent) == 0 && sent == signal &&
           bpf_map_delete_elem(holds, &tid) == 0;
}

struct block_set *programs_get_blocks(const struct programs *programs) {
    return programs->blocks;
}

struct copy_guard *programs_get_copy_guard(const struct programs *programs) {
    return programs->copies;
}

int programs_get_call_fd(const struct programs *programs, bool perf) {
    const struct unfreed_bpf *bpf = perf && programs->perf ? programs->perf : programs->bpf;
    return bpf_program__fd(perf ? bpf->progs.handle_perf : bpf->progs.handle_multi);
}

void event_source_set_short_stack_call(struct event_source *source, size_t slot, uint64_t key) {
    __atomic_store_n(&source->programs->bpf->bss->short_stack_calls[slot], key, __ATOMIC_RELAXED);
}

uint32_t *programs_get_link_count(const struct programs *programs, uint32_t module_id) {
    return &programs->bpf->bss->link_counts[module_id % LINK_COUNTS];
}

int programs_open_ring(struct programs *programs, struct ring **ring, struct error *error) {
    const struct bpf_map *map = programs->bpf->maps.ring;
    return ring_new(bpf_map__fd(map), bpf_map__max_entries(map), &programs->bpf->bss->reader_asleep, ring,
                    error);
}

void event_source_publish_layout(void *source, uint32_t instance, const struct runtime_layout *layout) {
    int layouts = bpf_map__fd(((struct event_source *)source)->programs->bpf->maps.runtimes);
    (void)(layout ? bpf_map_update_elem(layouts, &instance, layout, BPF_ANY)
                  : bpf_map_delete_elem(layouts, &instance));
}
