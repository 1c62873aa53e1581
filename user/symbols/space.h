/* One process's code mappings as of the current event, and the unwinder for its copied stacks. */
#pragma once

#include <stdint.h>
#include <string.h>
#include <sys/types.h>

#include "arch/frames.h"
#include "model/snapshot.h"
#include "symbols/module.h"

/* Not thread-safe: one thread at a time uses the spaces of one struct modules. */
struct space;

/* Creates an empty space. It keeps the process's root open, to find files after the process exits. */
NEVER_NULL struct space *space_new(struct modules *modules, pid_t pid);
NEVER_NULL struct space *space_fork(const struct space *parent, pid_t child);
void space_free(struct space *space);
DEFINE_SCOPED(struct space *, space_free)

/* Loads the current mappings from /proc. The unwinder also reads them for an unknown address. */
[[nodiscard]] int space_load(struct space *space);
/* Records a code mapping, replacing any overlap. It may have been unmapped since, or its process exited. */
void space_map(struct space *space, const struct mapping *mapping);
/* Both keep a module if only its text is replaced by non-ELF memory: the program moved its code. */
void space_unmap(struct space *space, uint64_t start, uint64_t end);
/* The LOCATION_EXACT location of an instruction. */
uint64_t space_get_location(struct space *space, uint64_t address);
/* Returns the rule for a return address, valid while its module is mapped. nullptr outside modules. */
const struct rule *space_get_rule(struct space *space, uint64_t address);

constexpr int STACK_MAX_FRAMES = 512;
constexpr int STACK_REGISTERS = REGISTER_COUNT;

/* The state of a stack unwind, as passed to a language runtime. */
struct stack_walk {
    const struct stack_copy *copy;
    uint64_t ip, sp, fp; /* of the current frame; fp is 0 if unknown */
    uint64_t location;   /* of ip, as native code */
    uint64_t *locations;
    size_t count;
};

static inline void stack_walk_add_location(struct stack_walk *walk, uint64_t location) {
    if (walk->count < STACK_MAX_FRAMES)
        walk->locations[walk->count++] = location;
}

struct stack_copy {
    const uint64_t *registers; /* REGISTER_COUNT, by DWARF number */
    bool exact_ip;             /* a fault or a system call; otherwise a return address */
    const uint8_t *bytes;      /* from the stack pointer up, return trampolines already replaced */
    uint32_t size;
    uint64_t missing_pages; /* bit n: the nth page, counting from the stack pointer's, could not be read */
    /*
     * May be nullptr. Called for each frame whose code has no unwind rule. If it recognizes the code, it adds
     * the frame's locations, advances walk to the caller (ip is 0 if there is none), and returns true.
     */
    bool (*step_generated)(void *context, struct stack_walk *walk);
    void *context;
};

/* Returns false if the word at address is not in the copy. */
static inline bool stack_read_word(const struct stack_copy *copy, uint64_t address, uint64_t *word) {
    uint64_t base = copy->registers[REGISTER_SP];
    uint64_t offset = address - base;
    if (offset >= copy->size || copy->size - offset < sizeof(*word))
        return false;
    if (copy->missing_pages) {
        uint64_t first = address / MIN_PAGE_BYTES - base / MIN_PAGE_BYTES;
        uint64_t last = (address + sizeof(*word) - 1) / MIN_PAGE_BYTES - base / MIN_PAGE_BYTES;
        if (last < 64 && (copy->missing_pages >> first | copy->missing_pages >> last) & 1)
            return false;
    }
    memcpy(word, copy->bytes + offset, sizeof(*word));
    return true;
}

/*
 * Writes up to STACK_MAX_FRAMES locations, innermost first, and returns how many: at least one. The frame
 * that a signal interrupted is LOCATION_EXACT. complete is true only if the walk reached the thread's first
 * frame.
 */
size_t space_unwind(struct space *space, const struct stack_copy *copy, uint64_t *locations, bool *complete);
