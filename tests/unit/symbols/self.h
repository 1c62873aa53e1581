/* Uses the test program as its own target, which needs no privileges. */
#pragma once

#include <ucontext.h>

#include "symbols/location.h"
#include "symbols/names.h"
#include "symbols/space.h"

#define FRAME __attribute__((noinline))

constexpr int SELF_STACK_BYTES = 128 * 1024;

struct self {
    struct modules *modules;
    struct space *space;
    struct names *names;
};

struct stack_sample {
    uint64_t registers[STACK_REGISTERS];
    uint8_t bytes[SELF_STACK_BYTES];
    struct stack_copy copy;
};

struct unwound_stack {
    uint64_t locations[STACK_MAX_FRAMES];
    size_t count;
    bool complete;
};

struct self self_open(void);
void self_close(struct self *self);

/* Safe in a signal handler. */
void sample_context(struct stack_sample *sample, const ucontext_t *context, bool exact);
struct unwound_stack self_unwind_stack(const struct self *self, const struct stack_copy *copy);
/* The location of a return address, according to the loader. */
uint64_t self_get_location(const struct self *self, const void *address);
/* Returns a symbolized snapshot of one running process with site_count sites of depth locations each. */
struct snapshot *self_symbolize_sites(const struct self *self, const uint64_t *locations, size_t site_count,
                                      size_t depth);
/* Returns the path of the loaded file that contains function. */
const char *get_library_path(const void *function);
size_t count_descriptors(void);
