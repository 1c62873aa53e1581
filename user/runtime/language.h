/* The interface of a language, and its helpers. See struct runtime_type. */
#pragma once

#include "arch/decode.h"
#include "base/idmap.h"
#include "runtime/registry.h"
#include "runtime/runtime.h"
#include "runtime_events.h"
#include "symbols/bytes.h"
#include "symbols/positions.h"

/* A relocated function pointer, and an alias for its target. All four are ELF addresses. */
struct redirection {
    uint64_t slot, origin;
    uint64_t original, alias;
};

/* An unused jump through a GOT slot, which is an alias of function once the slot holds that. ELF addresses.
 */
struct alias_trampoline {
    uint64_t function; /* 0 if no redirection uses the trampoline */
    uint64_t slot, relocation;
};

/*
 * A file that implements a runtime, shared by all processes that map it. Only `loop` changes after loading.
 */
struct build {
    const struct runtime_type *type; /* nullptr if the file is not a runtime */
    const struct language_ops *ops;
    struct module *module;
    struct arena *arena;
    struct idmap symbols;

    struct runtime_info info;
    const char *version; /* nullptr if unknown */
    bool supported;
    ARRAY(struct address_range) loop; /* the interpreter loop's code; the ring reader may add it later */
    ARRAY(struct redirection) redirections;
    struct alias_trampoline trampoline;
    const void *data; /* language-specific, in the arena */
};

/* The runtime state of one process. */
struct runtime {
    struct build *build;
    uint64_t bias;
    uint32_t instance;
    int memory_fd;
    runtime_layout_publisher *publish;
    void *publish_context;
    const struct event_header *event; /* of the stack being unwound */
    struct positions *positions;
    struct idmap cached_frames;
    struct idmap thread_names;                        /* by thread id */
    ARRAY(struct interpreted_stack *) pending_stacks; /* several threads can send frames concurrently */
    struct runtime_layout layout;                     /* republished to BPF whenever its salt changes */
    void *data;                                       /* language-specific */
};

struct language_ops {
    const char *versions;    /* for display: "3.9 to 3.14" */
    const char *prefixes[8]; /* of the symbols that build_find_symbol() can look up */

    /* Reads the file, and fills in the build. */
    void (*load_build)(struct build *build);
    /* Only for a supported build. The process may not be relocated yet. */
    void (*open)(struct runtime *runtime);
    /* The rest may be nullptr. */
    void (*close)(struct runtime *runtime);

    /* For frames that BPF walks. */
    void (*add_object)(struct runtime *runtime, const struct object_event *event);
    /* Returns the frame's location, or 0 to omit the frame. */
    uint64_t (*locate_frame)(struct runtime *runtime, const struct interpreted_frame *frame);
    bool (*find_chain)(const struct runtime *runtime, uint64_t thread_pointer, struct found_chain *found);
    /* For frames on the C stack, as in struct stack_copy. */
    bool (*unwind_frame)(struct runtime *runtime, struct stack_walk *walk);
    /*
     * Extends the kernel-truncated name of the thread that owns stack. name has RUNTIME_THREAD_NAME_SIZE
     * bytes.
     */
    void (*complete_thread_name)(const struct runtime *runtime, uint64_t stack, char *name);
};

/* Never returns nullptr. The result has the lifetime of module. */
struct build *build_from_module(struct module *module);
/* Returns the ELF address of symbol name, or 0. */
uint64_t build_find_symbol(const struct build *build, const char *name);
/* Returns the file contents of variable name, copied to the arena; empty if it is missing. */
struct bytes build_read_variable(const struct build *build, const char *name);
/* Reads an integer of 1 to 8 bytes from the file. Returns 0 on failure. */
uint64_t build_read_number(const struct build *build, uint64_t address, size_t size);
typedef bool instruction_visitor(void *context, uint64_t address, const struct instruction *instruction);
/* Visits the instructions of the function that contains address, until visit returns false. */
void build_visit_instructions(const struct build *build, uint64_t address, instruction_visitor *visit,
                              void *context);
/* Registers the function that contains address, and its split-off fragments, as the interpreter loop. */
void build_add_loop(struct build *build, uint64_t address);
bool build_is_in_loop(const struct build *build, uint64_t address);
