#include "backend/inspect.h"

#include <errno.h>
#include <string.h>

#include "backend/hooks/runtime_image.h"
#include "base/hash.h"
#include "base/text.h"

static uint64_t get_code_start(const struct maps *maps, const struct mapping *mapping) {
    while (mapping > maps->list.items && mapping[-1].inode == mapping->inode && mapping[-1].executable)
        mapping--;
    return mapping->start;
}

/* Valid once the code is mapped, because the loader reserves the file's full extent first. */
static uint64_t get_file_end(const struct maps *maps, const struct mapping *mapping) {
    const struct mapping *last = mapping;
    for (const struct mapping *next = mapping + 1;
         next < maps->list.items + maps->list.count && next->inode == mapping->inode && next->offset; next++)
        last = next;
    return last->end;
}

/* `moved` is a set of mappings, keyed by start address. */
static bool is_moved(const struct maps *maps, const struct idmap *moved,
                     const struct found_allocator *allocator) {
    for (size_t i = 0; moved->count && i < allocator->plan->probes.count; i++) {
        const struct mapping *mapping = maps_find(maps, allocator->bias + allocator->plan->probes.items[i]);
        if (mapping && idmap_get(moved, mapping->start) &&
            !plan_is_exec_probe(allocator->plan, allocator->plan->probes.items[i]))
            return true;
    }
    return false;
}

static void add_allocator(struct inspection *inspection, const struct plan *plan, const struct maps *maps,
                          const struct mapping *mapping) {
    uint64_t entry = plan->functions.items[0].entry;
    uint64_t offset = 0;
    if (module_get_file_offset(plan->module, entry, &offset) < 0 ||
        offset - mapping->offset >= mapping->end - mapping->start)
        return;
    array_push(&inspection->allocators,
               (struct found_allocator){plan, mapping->start + (offset - mapping->offset) - entry,
                                        mapping->inode, get_code_start(maps, mapping),
                                        get_file_end(maps, mapping), false});
}

static const char *find_unknown_call(const struct plan *plan, const struct idmap *const *imports,
                                     size_t count) {
    for (size_t i = 0; i < plan->unknown.count; i++) {
        const struct unknown_function *function = &plan->unknown.items[i];
        uint64_t key = hash_text(function->name, 0);
        bool called = function->called;
        for (size_t k = 0; k < count && !called; k++)
            called = idmap_get(imports[k], key) != nullptr;
        if (called)
            return function->name;
    }
    return nullptr;
}

static void inspect_code(struct modules *modules, struct plan_cache *plans, const struct maps *maps,
                         struct inspection *inspection) {
    size_t files = 0;
    size_t native_files = 0;
    bool has_loader = false;
    ARRAY(const struct idmap *) imports = {0};
    for (size_t i = 0; i < maps->list.count; i++) {
        const struct mapping *mapping = &maps->list.items[i];
        inspection->has_hook |= text_starts_with(mapping->path, "/memfd:" HOOK_FILE_NAME);
        if (!mapping->executable || !mapping->inode)
            continue;
        scoped(module_unref) struct module *module = nullptr;
        int status = modules_open_mapping(modules, maps->task, mapping, &module);
        if ((status == -EPERM || status == -EACCES || status == -EMFILE) && !inspection->unreadable_file)
            inspection->unreadable_file = mem_printf("%s (%s)", mapping->path, strerror(-status));
        if (status < 0)
            continue;
        files++;
        native_files += module_is_native(module);
        const struct plan *plan = plan_cache_get(plans, module);
        if (plan)
            add_allocator(inspection, plan, maps, mapping);
        if (!inspection->runtime.module && runtime_get_info(module))
            inspection->runtime =
                (struct runtime_mapping){module_ref(module), module_get_bias(module, mapping)};
        struct file_traits traits = plan_cache_get_traits(plans, module_get_id(module));
        if (traits.imports)
            array_push(&imports, traits.imports);
        has_loader |= traits.is_loader;
        inspection->imports_rare |= traits.imports_rare;
        inspection->imports_mlockall |= traits.imports_mlockall;
        inspection->is_go |= traits.is_go;
        if (traits.hidden_allocator)
            inspection->hidden_allocator = traits.hidden_allocator;
    }
    for (size_t i = 0; i < inspection->allocators.count && !inspection->unknown_call; i++)
        inspection->unknown_call =
            find_unknown_call(inspection->allocators.items[i].plan, imports.items, imports.count);
    free(imports.items);
    inspection->is_foreign_arch = files && !native_files;
    inspection->loading = has_loader && inspection->allocators.count == 0;
}

int inspect_process(struct modules *modules, struct plan_cache *plans, pid_t pid,
                    struct inspection *inspection, struct error *error) {
    *inspection = (struct inspection){0};
    scoped(maps_free) struct maps *maps = nullptr;
    int status = process_read_status(pid, &inspection->status);
    if (status == 0 && inspection->status.kernel_thread)
        return error_set(
            error, -EINVAL,
            "PID %d (%s) is a kernel thread, which has no heap; for kernel memory, use slabtop or kmemleak",
            pid, inspection->status.comm);
    if (status == 0 && inspection->status.tgid == getpid())
        return error_set(error, -EINVAL, "PID %d is unfreed itself; specify another process", pid);
    if (status == 0)
        status = maps_read(inspection->status.tgid, &maps);
    if (status == -ESRCH)
        return error_set(error, status, "no process with PID %d is running; find the PID with `pidof NAME`",
                         pid);
    if (status != 0)
        return error_set(error, status, "cannot read /proc/%d: %s; run with sudo", pid, strerror(-status));
    inspection->task = maps->task;
    struct idmap moved = {0};
    for (size_t i = 0; i < maps->list.count; i++)
        if (modules_restore_moved_code(modules, maps, &maps->list.items[i]))
            idmap_put(&moved, maps->list.items[i].start, maps);
    inspect_code(modules, plans, maps, inspection);
    for (size_t i = 0; i < inspection->allocators.count; i++)
        inspection->allocators.items[i].moved = is_moved(maps, &moved, &inspection->allocators.items[i]);
    idmap_clear(&moved);
    if (inspection->is_foreign_arch)
        return error_set(error, -ENOEXEC,
                         "PID %d (%s) is a 32-bit process, and only 64-bit processes are supported; "
                         "use a 64-bit build, or valgrind",
                         pid, inspection->status.comm);
    return 0;
}

void inspection_clear(struct inspection *inspection) {
    free(inspection->allocators.items);
    free(inspection->unreadable_file);
    module_unref(inspection->runtime.module);
}

struct warning inspection_get_gap(const struct inspection *inspection) {
    const char *call = inspection->unknown_call;
    if (inspection->hidden_allocator)
        return WARNING(WARNING_ALLOCATOR_STRIPPED, inspection->hidden_allocator);
    if (call)
        return WARNING(text_ends_with(call, "heap_destroy") ? WARNING_HEAP_DESTROY_UNTRACED
                                                            : WARNING_PARTIAL_COVERAGE,
                       call);
    return inspection->is_go ? WARNING(WARNING_GO_HEAP_UNTRACED) : (struct warning){0};
}

int inspection_check_allocator(const struct inspection *inspection, struct error *error) {
    const struct process_status *status = &inspection->status;
    if (inspection->allocators.count || inspection->loading)
        return 0;
    if (inspection->unreadable_file)
        return error_set(error, -EACCES,
                         "no allocator found in PID %d (%s), but %s could not be opened; run as root",
                         status->tgid, status->comm, inspection->unreadable_file);
    if (inspection->is_go)
        return error_set(error, -ENOENT,
                         "no allocator found in PID %d (%s): it is a Go program, which manages its "
                         "own heap; use Go's pprof, or --events faults",
                         status->tgid, status->comm);
    return error_set(error, -ENOENT,
                     "no allocator found in PID %d (%s): the executable may be statically linked and "
                     "stripped; use a build "
                     "with symbols, --allocator PATH[:PREFIX], or --events faults",
                     status->tgid, status->comm);
}
