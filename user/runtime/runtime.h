/*
 * Language runtimes. Their frames become source positions (symbols/positions.h) among the native frames. A
 * runtime may have its own allocator.
 */
#pragma once

#include "calls.h"
#include "events.h"
#include "frame_chain.h"
#include "model/warning.h"
#include "symbols/space.h"

constexpr int RUNTIME_FUNCTIONS = 4;
constexpr int RUNTIME_THREAD_NAME_SIZE = 64;

/* Describes the runtime that a file implements. Has the lifetime of the module. */
struct runtime_info {
    const char *name;       /* "python 3.11" */
    struct warning warning; /* reported for each process that maps the file, if it has a code */
    const char *allocator;  /* nullptr if it has none that can be traced */
    bool needs_redirect;
    struct runtime_function {
        const char *name; /* the function has no ELF symbol */
        uint64_t start, end;
        struct call_shape shape;
    } functions[RUNTIME_FUNCTIONS];
};

/* Returns nullptr if module is not a runtime. The first call reads the file. Thread-safe. */
const struct runtime_info *runtime_get_info(struct module *module);

/* A runtime's file, as mapped in a process. */
struct runtime_mapping {
    struct module *module; /* nullptr for none */
    uint64_t bias;
};

/*
 * A compiler may have inlined the runtime's allocator, so that there is no call to trace. Redirection forces
 * the process to call it. The process runs correctly in either state indefinitely, but must be paused for the
 * change.
 */
bool runtime_needs_redirect(struct runtime_mapping mapping, pid_t pid, bool enable);
/* Returns -EIO, with the allocator tables unchanged, if a read-only page cannot be written. */
[[nodiscard]] int runtime_set_redirect(struct runtime_mapping mapping, pid_t pid, bool enable);

/* The runtime of one process. Not thread-safe. Reads no file, but may read the process's memory. */
struct runtime;

struct runtime_layout;
/* Tells the event source how to walk the frames of `instance`. A nullptr `layout` stops that. */
typedef void runtime_layout_publisher(void *context, uint32_t instance, const struct runtime_layout *layout);

/* nullptr unless the build is supported. BPF walks the instance's frames until it is freed. */
struct runtime *runtime_new(struct modules *modules, struct runtime_mapping mapping, pid_t pid,
                            uint32_t instance, runtime_layout_publisher *publish, void *context);
void runtime_free(struct runtime *runtime);

/* For EVENT_RUNTIME. */
void runtime_apply_event(struct runtime *runtime, const struct event_header *event);
/* space_unwind(), with the frames of the runtime, which may be nullptr. event is the one that carried the
 * stack.
 */
size_t runtime_unwind(struct runtime *runtime, const struct event_header *event, struct space *space,
                      const struct stack_copy *copy, uint64_t *locations, bool *complete);
/* Call after runtime_unwind(). Returns event->comm or the untruncated name, valid until the next call. */
const char *runtime_get_thread_name(struct runtime *runtime, const struct stack_event *event);

/*
 * For inline hooks; runtime may be nullptr in these. True if location is in an interpreter loop that BPF
 * walks.
 */
bool runtime_is_interpreter_loop(const struct runtime *runtime, uint64_t location);
/* Returns whether inline hooks support this runtime's frame chains. */
bool runtime_has_chains(const struct runtime *runtime);

struct found_chain {
    struct frame_chain chain;
    uint64_t state;
    bool is_static; /* the state is never freed */
};

/* Finds the frame chain of the thread with thread_pointer. False if hooks cannot walk it safely. */
bool runtime_find_chain(const struct runtime *runtime, uint64_t thread_pointer, struct found_chain *found);
