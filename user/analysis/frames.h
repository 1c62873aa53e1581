/* Classifies frames and stacks by the code that they belong to, using only names and paths. */
#pragma once

#include "base/idmap.h"
#include "model/snapshot.h"

enum frame_role {
    ROLE_OWN,     /* the program, or a third-party library that it uses */
    ROLE_WRAPPER, /* allocates on behalf of its caller: xmalloc, ngx_palloc */
    ROLE_LIBRARY, /* an allocator, or a language's standard library */
    ROLE_RUNTIME  /* an interpreter or virtual machine, and its unnamed generated code */
};

struct frame_info {
    enum frame_role role;
    uint64_t location; /* hash of the source line; stable across processes, runs and builds */
    uint64_t function; /* hash of the function, equally stable; 0 if unnamed */
};

/*
 * Caches frame_info, since sites share most frames. Zero-initialized is empty. Every cache parameter accepts
 * nullptr.
 */
struct role_cache {
    struct idmap info; /* keyed by frame address */
    struct arena *arena;
};

void role_cache_clear(struct role_cache *cache);
struct frame_info frame_get_info(struct role_cache *cache, const struct frame *frame);

/* Whether frame creates an object for its caller: session_new, Session::Session, sqlite3_prepare. */
bool frame_is_constructor(const struct frame *frame);
/* Whether frame runs for the lifetime of its thread: main, event_loop, Worker.run. */
bool frame_is_thread_loop(const struct frame *frame);
/* Whether frame is the loop of a runtime's thread pool or server: _worker, runWorker, serve_forever. */
bool frame_is_dispatcher(const struct frame *frame);
/* Whether frame is script code from an installed package, such as a framework, or generated code. */
bool frame_is_packaged(const struct frame *frame);

/* Returns the index of the first ROLE_OWN frame at or after from, or site->depth. */
size_t stack_find_own_frame(struct role_cache *cache, const struct site *site, size_t from);
/* Like stack_find_own_frame(), but also skips installed libraries and packages. */
size_t stack_find_program_frame(const struct site *site, size_t from);
/*
 * Returns the index of the frame responsible for the allocation, based on this stack alone. Falls back to the
 * closest substitute if no frame is ROLE_OWN, and to 0 for an empty stack.
 */
size_t stack_find_culprit(struct role_cache *cache, const struct site *site);
/* Whether the blocks are a container's own nodes or array, rather than its elements. */
bool stack_extends_container(const struct site *site, size_t culprit);
/* Whether a runtime allocated for its own use, with no program frame among the callers. */
bool stack_is_runtime_internal(const struct site *site);
bool stack_creates_thread(const struct site *site);
/* Returns the gc.name of the runtime whose garbage-collected heap the site maps, or nullptr. */
const char *stack_get_gc_heap(const struct site *site);
