/* Module internals, private to this directory. */
#pragma once

#include <pthread.h>
#include <sys/stat.h>

#include "symbols/cfi.h"
#include "symbols/elf_file.h"
#include "symbols/module.h"
#include "symbols/root.h"

struct segment {
    uint64_t address, offset, size; /* size in the file */
    bool executable;
};

struct module {
    /* Constant while a reference is held. */
    struct modules *owner;
    uint32_t id;
    int fd;         /* -1 for a placeholder, or if closed to save descriptors */
    int open_error; /* why fd is -1, as a negative errno */
    char *path, *soname;
    struct root *root; /* the root that path is relative to */
    struct stat status;
    dev_t mapped_device; /* as reported in a mapping */
    uint64_t mapped_inode;
    bool native;
    uint64_t entry;
    struct build_id build_id;
    ARRAY(struct segment) segments;

    /* Protected by owner->lock. */
    unsigned references;
    unsigned idle_reports;
    uint64_t idle_order;

    pthread_mutex_t lock; /* protects the following fields */
    bool has_read_eh_frame;
    struct cfi_table eh_frame;
    void *user_data;
    void (*release_user_data)(void *data);

    struct rules *rules; /* used by the unwinding thread; freed by owner */
};

/* Takes ownership of fd and reads its headers. Returns nullptr if the file is not ELF. */
struct module *module_new(int fd, const char *path);
NEVER_NULL struct module *module_new_placeholder(const char *path, int open_error);
/* Closes the file, and keeps the fields that identify it. */
void module_close_file(struct module *module);
void module_free(struct module *module);

/* False once the file has been overwritten, and so no longer contains the code that was mapped. */
bool module_is_unchanged(const struct module *module);
/* A hash of the build ID or, without one, of the file's size and first MAX_HASHED_BYTES bytes. */
uint64_t module_compute_identity(const struct module *module);
/* Returns a handle that the caller owns. nullptr if the file is closed, changed or not native. */
Elf *module_open_elf(const struct module *module);
const struct cfi_table *module_get_eh_frame(struct module *module);
/* Returns false if .eh_frame has not been read yet. */
bool module_eh_frame_is_corrupt(struct module *module);
/* Returns the PT_LOAD segment that contains address, or nullptr. */
const struct segment *module_find_segment(const struct module *module, uint64_t address);

struct roots *modules_get_roots(const struct modules *modules);
/*
 * Returns a reference to the module that backs a code mapping, or to a placeholder with only a path if the
 * file cannot be opened. nullptr for anonymous and shared memory.
 */
struct module *modules_open_code(struct modules *modules, pid_t pid, struct root *root,
                                 const struct mapping *mapping);
/* Evicts the unreferenced modules that the last IDLE_REPORTS reports have not used. */
void modules_end_report(struct modules *modules);
