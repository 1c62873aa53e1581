/*
 * Resolves the name of a function that tail-calls the allocator and so has no stack frame: a wrapper, or
 * operator new[]. In libstdc++, operator new[] only jumps to operator new; other allocators give both the
 * same address.
 */
#pragma once

#include "base/arena.h"
#include "base/idmap.h"
#include "symbols/module.h"

/*
 * Returns the name of the operator new[] or same-module function that the call before return_address targets,
 * or nullptr. The lookup is slow, so results are cached per module in `cache` and allocated in arena.
 */
const char *callee_get_name(struct module *module, uint64_t return_address, struct idmap *cache,
                            struct arena *arena);
