/* Architecture support for unwinding, and rules for code that has no unwind table. */
#pragma once

#include "arch/arch.h"

enum rule_kind {
    RULE_FRAME_POINTER, /* a guess, used when the code is unknown */
    RULE_OFFSETS,
    RULE_GENERAL,
    RULE_SIGNAL_RETURN, /* the kernel's signal frame lies at the stack pointer */
    RULE_FIRST_FRAME
};

/* How to find the caller's frame from one code address. */
struct rule {
    enum rule_kind kind;
    bool synthetic; /* the return address was stored on the stack directly, with no preceding call */
    /* RULE_OFFSETS */
    uint8_t cfa_register;
    int32_t cfa_offset;
    int32_t saved[REGISTER_COUNT]; /* from the CFA; 0 for a register that was not saved */
    /* RULE_GENERAL */
    struct cfi_row *row;
};

extern const struct rule frame_pointer_guess;
/* Go's tables give only the size of a frame. */
struct rule frame_make_go_rule(int32_t cfa_offset);
/* Returns the offset of a saved register from the stack pointer of a RULE_SIGNAL_RETURN frame. */
size_t frame_get_signal_slot(int number);

constexpr int FRAME_CODE_BYTES = 16; /* maximum code bytes that the next two functions read */

/* Recognises the code that a signal handler or a makecontext() function returns to. */
bool frame_is_synthetic_return(const uint8_t *code, size_t size, struct rule *rule);
/* Recognises runtime.goexit, which the first function of a goroutine returns to. */
bool frame_is_goexit(const uint8_t *code, size_t size, uint64_t address);

/* Code between the functions that unwind tables describe. */
struct code_region {
    uint64_t start, end;
    uint64_t file_entry; /* the file's entry point */
    uint8_t *bytes;
    uint8_t *is_entry; /* for each byte: a function is known to begin here */
};

static inline void code_region_mark_entry(struct code_region *region, uint64_t address) {
    if (address >= region->start && address < region->end)
        region->is_entry[address - region->start] = true;
}

/* Marks call targets and address-taken code as entries, to find static functions in a stripped file. */
void frame_mark_entries(struct code_region *region);
/*
 * Infers the rule at address by analyzing its function from the entry. region must contain address - !exact.
 */
bool frame_infer_rule(const struct code_region *region, uint64_t address, bool exact, struct rule *rule);
