#include "self.h"

#include <criterion/criterion.h>
#include <dlfcn.h>
#include <link.h>
#include <sys/syscall.h>
#include <sys/uio.h>

struct self self_open(void) {
    struct self self = {.modules = modules_new()};
    self.space = space_new(self.modules, getpid());
    self.names = names_new(self.modules, &(struct names_options){0});
    cr_assert_eq(space_load(self.space), 0);
    return self;
}

void self_close(struct self *self) {
    names_free(self->names);
    space_free(self->space);
    modules_free(self->modules);
}

void sample_context(struct stack_sample *sample, const ucontext_t *context, bool exact) {
    static const int slots[STACK_REGISTERS] = {REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI,
                                               REG_RBP, REG_RSP, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                               REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP};
    for (size_t i = 0; i < STACK_REGISTERS; i++)
        sample->registers[i] = (uint64_t)context->uc_mcontext.gregs[slots[i]];
    /* process_vm_readv() stops at the end of the stack, and bypasses the sanitizers' redzone checks. */
    struct iovec to = {sample->bytes, sizeof(sample->bytes)};
    struct iovec from = {(void *)context->uc_mcontext.gregs[REG_RSP], sizeof(sample->bytes)};
    long size = syscall(SYS_process_vm_readv, getpid(), &to, 1, &from, 1, 0);
    sample->copy =
        (struct stack_copy){sample->registers, exact, sample->bytes, .size = (uint32_t)MAX_OF(size, 0)};
}

struct unwound_stack self_unwind_stack(const struct self *self, const struct stack_copy *copy) {
    struct unwound_stack unwound;
    unwound.count = space_unwind(self->space, copy, unwound.locations, &unwound.complete);
    return unwound;
}

static const struct link_map *find_link_map(const void *address) {
    Dl_info info;
    struct link_map *map;
    cr_assert(dladdr1(address, &info, (void **)&map, RTLD_DL_LINKMAP), "%p is in no module", address);
    return map;
}

const char *get_library_path(const void *function) {
    const char *name = find_link_map(function)->l_name;
    return name[0] ? name : "/proc/self/exe";
}

uint64_t self_get_location(const struct self *self, const void *address) {
    scoped(module_unref) struct module *module = nullptr;
    cr_assert_eq(modules_open_path(self->modules, get_library_path(address), &module), 0);
    return location_make(module_get_id(module), (uint64_t)address - find_link_map(address)->l_addr);
}

struct snapshot *self_symbolize_sites(const struct self *self, const uint64_t *locations, size_t site_count,
                                      size_t depth) {
    struct snapshot *snapshot = snapshot_new(nullptr);
    struct process *process = snapshot->processes = arena_array(snapshot->arena, struct process, 1);
    snapshot->process_count = 1;
    *process = (struct process){.instance = 1, .pid = getpid(), .site_count = site_count};
    process->sites = arena_array(snapshot->arena, struct site, site_count);
    for (size_t i = 0; i < site_count; i++)
        process->sites[i] =
            (struct site){.stack.locations = locations + i * depth, .stack.location_count = depth};
    names_resolve(self->names, snapshot);
    return snapshot;
}

size_t count_descriptors(void) {
    auto_closedir DIR *directory = opendir("/proc/self/fd");
    size_t count = 0;
    while (directory && readdir(directory))
        count++;
    return count;
}
