/*
 * Split DWARF: a unit's DIEs are in a .dwo file or a .dwp package. libdw would open any path that the module
 * names, and does not support packages. So this code opens the file separately, and resolves its address
 * indexes against the module.
 */
#pragma once

#include "symbols/debug_files.h"

struct split_dwarf;

/* path is the module's or its debug file's. Copies search, whose directories must outlive the result. */
NEVER_NULL struct split_dwarf *split_dwarf_new(const struct debug_search *search, struct root *root,
                                               const char *path);
void split_dwarf_free(struct split_dwarf *split);

/* Closes the open unit and opens skeleton's. False if its file is missing or from another build. */
bool split_dwarf_open(struct split_dwarf *split, Dwarf_Die *skeleton, Dwarf_Die *unit);
uint64_t split_dwarf_get_size(const struct split_dwarf *split);

/* Visits the address ranges of a DIE in the open unit, until the visitor returns false. */
typedef bool range_visitor(void *context, uint64_t start, uint64_t end);
void split_dwarf_visit_ranges(const struct split_dwarf *split, Dwarf_Die *entry, range_visitor *visit,
                              void *context);
