/* The set of open modules, and their eviction. The lock is never held while a file is read. */
#include "symbols/module_private.h"

#include <errno.h>
#include <string.h>

#include "base/hash.h"
#include "base/idmap.h"
#include "base/text.h"
#include "symbols/location.h"
#include "symbols/mapped_file.h"
#include "symbols/positions.h"
#include "symbols/rules.h"

/* A snapshot that is queued for symbolization may contain a module's id. */
constexpr int IDLE_REPORTS = 4;
/* Bounds the descriptors held for exited programs, however many run between two reports. */
constexpr int MAX_IDLE_FILES = 512;

struct modules {
    pthread_mutex_t lock;
    struct roots *roots;
    struct positions *positions;
    struct idmap by_id;
    struct idmap by_file; /* the newest module of each make_file_key() */
    uint32_t last_id, vdso_id;
    size_t idle_files;
    uint64_t release_count;
};

struct modules *modules_new(void) {
    struct modules *modules = mem_new(struct modules);
    (void)pthread_mutex_init(&modules->lock, nullptr);
    modules->roots = roots_new();
    modules->positions = positions_new();
    return modules;
}

static void destroy_module(struct module *module) {
    rules_free(module->rules);
    module_free(module);
}

void modules_free(struct modules *modules) {
    if (!modules)
        return;
    struct module *module;
    idmap_foreach (&modules->by_id, module)
        destroy_module(module);
    idmap_clear(&modules->by_id);
    idmap_clear(&modules->by_file);
    roots_free(modules->roots);
    positions_free(modules->positions);
    (void)pthread_mutex_destroy(&modules->lock);
    free(modules);
}

struct roots *modules_get_roots(const struct modules *modules) {
    return modules->roots;
}

struct positions *modules_get_positions(const struct modules *modules) {
    return modules->positions;
}

/* A placeholder's inode may be reused, so its key also includes its path. */
static uint64_t make_file_key(dev_t device, uint64_t inode, const char *placeholder_path) {
    return hash_text(placeholder_path, hash_bytes(&device, sizeof(device), inode));
}

static uint64_t get_module_key(const struct module *module) {
    return module->fd >= 0 ? make_file_key(module->status.st_dev, module->status.st_ino, nullptr)
                           : make_file_key(module->mapped_device, module->mapped_inode, module->path);
}

static struct module *ref_locked(struct module *module) {
    if (!module)
        return nullptr;
    if (module->references++ == 0 && module->fd >= 0)
        module->owner->idle_files--;
    module->idle_reports = 0;
    return module;
}

struct module *module_ref(struct module *module) {
    if (!module)
        return nullptr;
    (void)pthread_mutex_lock(&module->owner->lock);
    ref_locked(module);
    (void)pthread_mutex_unlock(&module->owner->lock);
    return module;
}

static void remove_idle_file(struct modules *modules, const struct module *module) {
    if (idmap_get(&modules->by_file, get_module_key(module)) == module)
        idmap_remove(&modules->by_file, get_module_key(module));
    modules->idle_files -= module->fd >= 0;
}

static void close_oldest_idle(struct modules *modules) {
    struct module *oldest = nullptr;
    struct module *module;
    idmap_foreach (&modules->by_id, module)
        if (!module->references && module->fd >= 0 && (!oldest || module->idle_order < oldest->idle_order))
            oldest = module;
    if (oldest) {
        remove_idle_file(modules, oldest);
        rules_free(take_ptr(oldest->rules));
        module_close_file(oldest);
    }
}

void module_unref(struct module *module) {
    if (!module)
        return;
    struct modules *modules = module->owner;
    (void)pthread_mutex_lock(&modules->lock);
    if (--module->references == 0 && module->fd >= 0) {
        module->idle_order = ++modules->release_count;
        if (++modules->idle_files > MAX_IDLE_FILES)
            close_oldest_idle(modules);
    }
    (void)pthread_mutex_unlock(&modules->lock);
}

static struct module *find_module(struct modules *modules, const struct idmap *map, uint64_t key) {
    (void)pthread_mutex_lock(&modules->lock);
    struct module *module = ref_locked(idmap_get(map, key));
    (void)pthread_mutex_unlock(&modules->lock);
    return module;
}

struct module *modules_find(struct modules *modules, uint32_t id) {
    return find_module(modules, &modules->by_id, id);
}

bool modules_contains(struct modules *modules, uint32_t id) {
    (void)pthread_mutex_lock(&modules->lock);
    bool found = idmap_get(&modules->by_id, id) != nullptr;
    (void)pthread_mutex_unlock(&modules->lock);
    return found;
}

/* An open file's inode is not reused, but the file can be overwritten. */
static struct module *find_open_file(struct modules *modules, dev_t device, uint64_t inode) {
    scoped(module_unref) struct module *module =
        find_module(modules, &modules->by_file, make_file_key(device, inode, nullptr));
    return module && module_is_unchanged(module) ? take_ptr(module) : nullptr;
}

static bool has_same_contents(const struct module *a, const struct module *b) {
    return a->status.st_size == b->status.st_size &&
           memcmp(&a->status.st_mtim, &b->status.st_mtim, sizeof(a->status.st_mtim)) == 0;
}

/* Takes ownership of candidate. Returns a reference to it, or to an equal module added concurrently. */
static struct module *add_module(struct modules *modules, struct module *candidate) {
    (void)pthread_mutex_lock(&modules->lock);
    struct module *module = idmap_get(&modules->by_file, get_module_key(candidate));
    if (module && has_same_contents(module, candidate)) {
        ref_locked(module);
    } else {
        module = take_ptr(candidate);
        do
            modules->last_id = modules->last_id % LOCATION_MODULE_MASK + 1;
        while (idmap_get(&modules->by_id, modules->last_id));
        module->id = modules->last_id;
        module->owner = modules;
        module->references = 1;
        idmap_put(&modules->by_id, module->id, module);
        idmap_put(&modules->by_file, get_module_key(module), module);
    }
    (void)pthread_mutex_unlock(&modules->lock);
    module_free(candidate);
    return module;
}

/* Takes ownership of fd. If fd is a negative errno, returns it. */
static int add_file(struct modules *modules, int fd, struct root *root, const struct mapping *mapping,
                    struct module **result) {
    auto_close int owned = fd;
    struct stat status;
    if (fd < 0)
        return fd;
    if (fstat(fd, &status) < 0)
        return -errno;
    struct module *module = find_open_file(modules, status.st_dev, status.st_ino);
    if (!module) {
        module = module_new(take_fd(&owned), mapping->path);
        if (!module)
            return -ENOEXEC;
        module->root = root_ref(root);
        module->mapped_device = mapping->device;
        module->mapped_inode = mapping->inode;
        module = add_module(modules, module);
    }
    *result = module;
    return 0;
}

/* For an unreachable file on a file system whose mappings report different device or inode numbers. */
static struct module *find_by_mapping(struct modules *modules, const struct mapping *mapping) {
    scoped(module_unref) struct module *found = nullptr;
    (void)pthread_mutex_lock(&modules->lock);
    struct module *module;
    idmap_foreach (&modules->by_file, module)
        if (!found && module->fd >= 0 && module->mapped_device == mapping->device &&
            module->mapped_inode == mapping->inode && strcmp(module->path, mapping->path) == 0)
            found = ref_locked(module);
    (void)pthread_mutex_unlock(&modules->lock);
    return found && module_is_unchanged(found) && !mapped_file_is_newer(found->fd, mapping) ? take_ptr(found)
                                                                                            : nullptr;
}

static int open_mapping(struct modules *modules, pid_t pid, struct root *root, const struct mapping *mapping,
                        struct module **result) {
    struct module *module = find_open_file(modules, mapping->device, mapping->inode);
    if (module && mapped_file_is_newer(module->fd, mapping))
        module_unref(take_ptr(module));
    if (!module) {
        int fd = mapped_file_open(modules->roots, pid, root, mapping);
        module = fd < 0 ? find_by_mapping(modules, mapping) : nullptr;
        if (!module)
            return add_file(modules, fd, root, mapping, result);
    }
    *result = module;
    return 0;
}

int modules_open_mapping(struct modules *modules, pid_t task, const struct mapping *mapping,
                         struct module **module) {
    if (!mapping->inode)
        return -ENOEXEC;
    scoped(root_unref) struct root *root = roots_open_process(modules->roots, task);
    int status = open_mapping(modules, task, root, mapping, module);
    return status == -ENXIO ? -ENOEXEC : status;
}

int modules_open_path(struct modules *modules, const char *path, struct module **module) {
    auto_free char *absolute = realpath(path, nullptr);
    scoped(root_unref) struct root *root = roots_open_self(modules->roots);
    struct mapping mapping = {.path = absolute ? absolute : path};
    int status = add_file(modules, open_regular_file(path), root, &mapping, module);
    return status == -ENXIO ? -ENOEXEC : status;
}

static struct module *open_vdso(struct modules *modules, const struct mapping *mapping) {
    struct module *module = modules_find(modules, modules->vdso_id);
    if (!module && add_file(modules, mapped_file_open_vdso(), nullptr, mapping, &module) == 0)
        modules->vdso_id = module->id;
    return module;
}

/* JIT compilers map such memory twice: once writable and once executable. */
static bool is_shared_memory(const char *path) {
    return strstr(path, "memfd:") || text_starts_with(path, "/dev/") || text_starts_with(path, "/SYSV") ||
           text_starts_with(path, "/anon_hugepage") || path[0] != '/';
}

struct module *modules_open_code(struct modules *modules, pid_t pid, struct root *root,
                                 const struct mapping *mapping) {
    if (!mapping->inode)
        return mapping->path && strcmp(mapping->path, "[vdso]") == 0 ? open_vdso(modules, mapping) : nullptr;
    struct module *module = nullptr;
    int status = open_mapping(modules, pid, root, mapping, &module);
    if (status == 0 || is_shared_memory(mapping->path))
        return module;
    module = module_new_placeholder(mapping->path, status);
    module->mapped_device = mapping->device;
    module->mapped_inode = mapping->inode;
    return add_module(modules, module);
}

void modules_end_report(struct modules *modules) {
    ARRAY(struct module *) evicted = {0};
    (void)pthread_mutex_lock(&modules->lock);
    struct module *module;
    idmap_foreach (&modules->by_id, module)
        if (!module->references && ++module->idle_reports > IDLE_REPORTS)
            array_push(&evicted, module);
    for (size_t i = 0; i < evicted.count; i++) {
        remove_idle_file(modules, evicted.items[i]);
        idmap_remove(&modules->by_id, evicted.items[i]->id);
    }
    (void)pthread_mutex_unlock(&modules->lock);
    for (size_t i = 0; i < evicted.count; i++)
        destroy_module(evicted.items[i]);
    free(evicted.items);
}
