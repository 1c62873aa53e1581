/* The runtime images and trampolines mapped in a process, by any tracer. Their contents are untrusted. */
#pragma once

#include "arch/patch.h"
#include "backend/hooks/runtime_image.h"

struct installed_file {
    struct address_range code;
    bool is_image;
    int fd;
    uint8_t *bytes; /* the file's contents */
    size_t size;
    bool has_layout; /* it is a runtime image of this version */
    struct hook_layout layout;
};

struct installed_code {
    ARRAY(struct installed_file) list;
    ARRAY(struct patch) patches; /* of every trampoline, applied or not */
};

bool mapping_is_image(const struct mapping *mapping);
bool installed_is_present(const struct maps *maps);
[[nodiscard]] int installed_read(const struct maps *maps, struct installed_code *installed);
void installed_clear(struct installed_code *installed);
bool installed_file_equals(const struct installed_file *file, const void *bytes, size_t size);

/* The mappings in a hook's address range after its code and the first page of its state. */
struct installed_memory {
    address_range_list ranges; /* those that belong to the hook, ascending and merged */
    bool has_state;            /* the whole state is mapped */
    bool has_foreign_mapping;  /* the process has reused a part of the range */
};

/* The caller frees ranges.items. */
struct installed_memory installed_find_memory(const struct maps *maps, const struct hook_layout *layout);

/*
 * Marks the process's hook as in use while the open file description of `fd` exists, so a killed tracer's
 * lock is released. Returns -EBUSY if it is already locked.
 */
[[nodiscard]] int installed_file_lock(int fd, pid_t pid);
/* Whether the file is locked for any process that shares it. */
bool installed_file_is_locked(int fd);

/* Also true if a breakpoint overwrites the start of the jump. */
bool patch_is_applied(const struct patch *patch, int memory);
/* Both are idempotent. */
[[nodiscard]] int patch_apply(const struct patch *patch, int memory);
[[nodiscard]] int patch_revert(const struct patch *patch, int memory);
