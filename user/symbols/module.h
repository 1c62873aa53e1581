/*
 * The ELF files that targets map. Each is opened once and kept open, so that it stays readable after
 * deletion, upgrade or process exit. Their contents are untrusted. Addresses are ELF virtual addresses.
 * Thread-safe.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/cleanup.h"
#include "proc/maps.h"

struct modules;
struct module;

NEVER_NULL struct modules *modules_new(void);
void modules_free(struct modules *modules);
DEFINE_SCOPED(struct modules *, modules_free)
struct positions *modules_get_positions(const struct modules *modules);

/* Both return a reference, to the same module for the same file. -ENOEXEC for a non-ELF file. */
[[nodiscard]] int modules_open_mapping(struct modules *modules, pid_t task, const struct mapping *mapping,
                                       struct module **module);
[[nodiscard]] int modules_open_path(struct modules *modules, const char *path, struct module **module);
/*
 * A program may move its code to anonymous or huge pages. If `code` is such a mapping, rewrites it to
 * describe the file and returns true. Call it for the entries of maps in order.
 */
bool modules_restore_moved_code(struct modules *modules, const struct maps *maps, struct mapping *code);
/* Returns a reference, or nullptr. Marks the module as used in this report. */
struct module *modules_find(struct modules *modules, uint32_t id);
/* Does not mark the module as used. */
bool modules_contains(struct modules *modules, uint32_t id);
struct module *module_ref(struct module *module);
/* An unreferenced module is evicted after several consecutive reports without a frame in it. */
void module_unref(struct module *module);
DEFINE_SCOPED(struct module *, module_unref)

/* Nonzero, and not reused. */
uint32_t module_get_id(const struct module *module);
/* -1 if the file could not be opened or was closed; only modules_find() returns such a module. */
[[nodiscard]] int module_get_fd(const struct module *module);
const char *module_get_path(const struct module *module);
/* nullptr if the module has no DT_SONAME. */
const char *module_get_soname(struct module *module);
/* Whether the file has the tracer's architecture. Only the header is read from other files. */
bool module_is_native(const struct module *module);
bool module_has_section(struct module *module, const char *name);
/* Searches the first 64 MiB of a section for a short string. Returns its address, or 0. */
uint64_t module_search_section(struct module *module, const char *name, const char *text);

static inline bool module_section_contains(struct module *module, const char *name, const char *text) {
    return module_search_section(module, name, text) != 0;
}

/* Returns per-module data for one client: created by make on first use, released with the module. */
void *module_get_user_data(struct module *module, void *(*make)(struct module *module),
                           void (*release)(void *data));

struct symbol {
    const char *name; /* mangled, without a version; valid during the visit */
    uint64_t address, size;
    bool function; /* code, and not an ifunc's resolver */
    bool data;     /* STT_OBJECT */
    bool local;
    bool hidden; /* not visible to other modules */
};

/* Visits the symbols defined in .dynsym and .symtab. visit must not use the module. */
void module_visit_symbols(struct module *module, void (*visit)(void *context, const struct symbol *symbol),
                          void *context);
/* Visits the undefined symbols that the dynamic loader resolves. */
void module_visit_imports(struct module *module, void (*visit)(void *context, const char *name),
                          void *context);
/* Gets the range of the function containing address, from .eh_frame or else from its symbol. */
[[nodiscard]] int module_get_function_range(struct module *module, uint64_t address, uint64_t *start,
                                            uint64_t *end);
/* Whether a function of .eh_frame starts at `address`. Never searches the symbols. */
bool module_has_fde_at(struct module *module, uint64_t address);
/* The name of the symbol that the loader stores in this slot of the global offset table. */
[[nodiscard]] int module_get_import_name(struct module *module, uint64_t slot, char *name, size_t size);
[[nodiscard]] int module_get_file_offset(const struct module *module, uint64_t address, uint64_t *offset);
/* Returns the load bias: an address in mapping minus its ELF virtual address. */
uint64_t module_get_bias(const struct module *module, const struct mapping *mapping);
/*
 * Reads the module-internal pointer that the loader stores at address, without the bias. *origin is the
 * address of the word that holds the value: the relocation's addend, or address itself.
 */
[[nodiscard]] int module_read_pointer(struct module *module, uint64_t address, uint64_t *pointer,
                                      uint64_t *origin);
/* The ELF address of the Elf64_Rela that relocates the word at address, or 0 if there is none. */
uint64_t module_find_relocation(struct module *module, uint64_t address);
/* The size in the file of the loadable segment around address, and its ELF address in *start; or 0. */
uint64_t module_get_segment_size(const struct module *module, uint64_t address, uint64_t *start);
/* Reads exactly size bytes as they are in the file. */
[[nodiscard]] int module_read(const struct module *module, uint64_t address, void *buffer, size_t size);
