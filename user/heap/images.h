/* The programs and libraries that a process has loaded: their symbols, constants and unwind rules. */
#pragma once

#include "heap/memory.h"
#include "heap/threads.h"

struct images;

struct images_options {
    const char *const *debug_dirs;
    size_t debug_dir_count;
};

/* Opens every file now, so the process may exit. memory and debug_dirs must outlive the result. */
NEVER_NULL struct images *images_new(struct memory *memory, const struct images_options *options);
void images_free(struct images *images);
/* For a core, returns the path of a file that is missing or differs from the loaded one, or nullptr. */
const char *images_get_missing_path(const struct images *images);

/* A symbol, or the gap between two. */
struct symbol_lookup {
    struct range range; /* empty outside every image */
    const char *module; /* the image's path, untrusted */
    const char *symbol; /* mangled, untrusted; nullptr in a gap */
    uint64_t offset;    /* the queried address as an ELF virtual address */
};

/* Outside every image, the range is empty and located at the start of the next image. */
struct symbol_lookup images_find_symbol(struct images *images, uint64_t address);
/* Like images_find_symbol(), for thread-local storage. Only the executable's variables have names. */
struct symbol_lookup images_find_tls_symbol(struct images *images, uint64_t thread_pointer, uint64_t address);
/* Returns an upper bound on the size of a thread's static thread-local storage. */
uint64_t images_get_tls_size(const struct images *images);
bool images_contain_address(const struct images *images, uint64_t address);

/* Like memory_read_bytes(), but a page that the process never wrote is read from its file. */
void images_read_bytes(struct images *images, uint64_t address, void *buffer, size_t size);
uint64_t images_read_word(struct images *images, uint64_t address);
/* Sets thread->frames. A thread inside exit() gets the registers that it had at that call. */
void images_unwind(struct images *images, struct scan_thread *thread);
