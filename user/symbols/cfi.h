/*
 * Call frame information: .eh_frame and .debug_frame. libdw splits a table into entries, but its CFI
 * interpreter is not used: six corrupt bytes make it allocate 2 GiB, and it does not report a function's end
 * address.
 */
#pragma once

#include <gelf.h>

#include "arch/registers.h"
#include "base/memory.h"
#include "symbols/bytes.h"

struct cfi_function {
    uint64_t start, end;
    uint64_t entry; /* offset of the FDE in the table */
};

/* A zeroed struct is an empty table. Immutable once read, so any thread may search it. */
struct cfi_table {
    ARRAY(struct cfi_function) functions; /* by address */
    Elf_Data data;
    uint64_t address;
    bool is_eh_frame;
    bool is_corrupt; /* the entries end before the section does */
};

/* Both copy the section's data, and leave table empty if the file has no such section. */
void cfi_read_eh_frame(Elf *elf, struct cfi_table *table);
void cfi_read_debug_frame(Elf *elf, struct cfi_table *table);
void cfi_clear(struct cfi_table *table);

/* Returns the number of functions that start at or before address. */
size_t cfi_get_rank(const struct cfi_table *table, uint64_t address);
/* Returns nullptr if no function contains address. */
const struct cfi_function *cfi_find_function(const struct cfi_table *table, uint64_t address);

/* How to recover a caller's register. The CFA (canonical frame address) is the SP before the call. */
enum cfi_value_kind {
    CFI_UNCHANGED,
    CFI_UNDEFINED,
    CFI_AT_OFFSET, /* from the CFA */
    CFI_IS_OFFSET,
    CFI_IS_REGISTER, /* plus the offset */
    CFI_AT_EXPRESSION,
    CFI_IS_EXPRESSION
};

struct cfi_value {
    enum cfi_value_kind kind;
    uint64_t number; /* register number */
    uint64_t offset;
    struct bytes expression; /* points into the table's data */
};

struct cfi_row {
    struct cfi_value cfa;
    struct cfi_value registers[REGISTER_COUNT];
    bool is_signal; /* the caller was interrupted by a signal */
};

/* The CIE and FDE instructions of one function, for cfi_run_program(). */
struct cfi_program {
    struct bytes initial, body;
    uint64_t start;
    uint64_t code_factor, data_factor;
    bool is_signal;
};

/* Both return false for malformed input. */
bool cfi_get_program(const struct cfi_table *table, const struct cfi_function *function,
                     struct cfi_program *program);
bool cfi_run_program(const struct cfi_program *program, uint64_t address, struct cfi_row *row);
