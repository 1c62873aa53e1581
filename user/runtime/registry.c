#include "runtime/registry.h"

#include <fnmatch.h>
#include <string.h>

#include "base/text.h"

extern const struct runtime_type python_runtime, go_runtime, v8_runtime, hotspot_runtime, ruby_runtime,
    dotnet_runtime;
const struct runtime_type *const runtime_types[] = {
    &python_runtime, &go_runtime, &v8_runtime, &hotspot_runtime, &ruby_runtime, &dotnet_runtime, nullptr};

const struct runtime_type *runtime_find_by_path(const char *path) {
    runtime_foreach (type)
        if (path && type->file_pattern && fnmatch(type->file_pattern, text_basename(path), FNM_EXTMATCH) == 0)
            return type;
    return nullptr;
}

/* Matches definitions and imports. */
static bool has_any_symbol(struct module *module, const char *const *names) {
    for (; *names; names++)
        if (module_section_contains(module, ".dynstr", *names) ||
            module_section_contains(module, ".strtab", *names))
            return true;
    return false;
}

const struct runtime_type *runtime_find_by_module(struct module *module) {
    const struct runtime_type *named = runtime_find_by_path(module_get_path(module));
    if (named && (!named->marker || module_get_fd(module) < 0 || has_any_symbol(module, named->launchers) ||
                  has_any_symbol(module, STRING_LIST(named->marker))))
        return named;
    runtime_foreach (type)
        for (const char *const *section = type->sections; *section; section++)
            if (module_has_section(module, *section))
                return type;
    return nullptr;
}

/* task is 0 for a core file, whose files may be missing. */
static const struct runtime_type *identify_mapping(pid_t task, const struct mapping *mapping) {
    scoped(modules_free) struct modules *modules = modules_new();
    scoped(module_unref) struct module *module = nullptr;
    int status = task ? modules_open_mapping(modules, task, mapping, &module)
                      : modules_open_path(modules, mapping->path, &module);
    return status < 0 ? runtime_find_by_path(mapping->path) : runtime_find_by_module(module);
}

const struct runtime_type *runtime_find_by_maps(const struct maps *maps, bool has_heap_ops) {
    runtime_foreach (type) {
        if ((type->heap_ops != nullptr) != has_heap_ops)
            continue;
        if (type->heap_address && maps_find(maps, type->heap_address))
            return type;
        for (size_t i = 0, file_count = 0; i < maps->list.count; i++) {
            const struct mapping *mapping = &maps->list.items[i];
            if (type->path_part && strstr(mapping->path, type->path_part))
                return type;
            if (!mapping->inode || mapping->offset)
                continue;
            /* The first file is the program. */
            bool is_candidate =
                type->sections[0] ? file_count++ == 0 : runtime_find_by_path(mapping->path) == type;
            if (is_candidate && identify_mapping(maps->task, mapping) == type)
                return type;
        }
    }
    return nullptr;
}

const struct runtime_type *runtime_find_by_name(const char *name) {
    runtime_foreach (type)
        if (name && ((text_starts_with(name, type->name) && strcspn(name, " ") == strlen(type->name)) ||
                     strcmp(name, type->title) == 0 || (type->gc.name && strcmp(name, type->gc.name) == 0)))
            return type;
    return nullptr;
}

const struct runtime_type *runtime_find_by_process(const struct process *process) {
    return process->runtime_count ? runtime_find_by_name(process->runtimes[0]) : nullptr;
}

const struct runtime_type *runtime_find_by_frame(const struct frame *frame) {
    runtime_foreach (type)
        if (frame->module && text_starts_with_any(text_basename(frame->module), type->libraries))
            return type;
    return frame->interpreter ? runtime_find_by_path(frame->module) : nullptr;
}

struct language_traits runtime_get_language_traits(struct module *module) {
    const struct runtime_type *type = runtime_find_by_module(module);
    return type ? type->traits : (struct language_traits){};
}

const char *runtime_get_gc_name(const struct process *process) {
    const struct runtime_type *type = runtime_find_by_process(process);
    return type ? type->gc.name : nullptr;
}
