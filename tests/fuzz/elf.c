/* Fuzzes ELF files end to end: maps the file, unwinds from many code addresses, and symbolizes them. */
#include <sys/stat.h>

#include "arch/x86_64/registers.h"
#include "fuzz.h"
#include "symbols/module_private.h"
#include "symbols/names.h"
#include "symbols/space.h"

#define BASE 0x10000000000ULL
#define STACK 0x7f0000000000ULL

constexpr int SITES = 48;
constexpr int STACK_WORDS = 64;

static void unwind_site(struct space *space, uint64_t ip, uint64_t code, struct site *site,
                        struct arena *arena) {
    uint64_t words[STACK_WORDS];
    for (uint64_t i = 0; i < STACK_WORDS; i++)
        words[i] = i % 3 ? code + 11 * i : STACK + 8 * (i + 4);
    uint64_t registers[STACK_REGISTERS] = {
        [REGISTER_FP] = STACK + 32, [REGISTER_SP] = STACK, [REGISTER_IP] = ip};
    struct stack_copy copy = {registers, ip % 2, (const uint8_t *)words, sizeof(words), 0};
    uint64_t locations[STACK_MAX_FRAMES];
    site->stack.location_count = space_unwind(space, &copy, locations, &site->stack.complete);
    site->stack.locations = arena_copy(arena, locations, site->stack.location_count, sizeof(*locations));
}

static void query_module(struct module *module, uint64_t address) {
    uint64_t start;
    uint64_t end;
    char name[64];
    (void)module_get_function_range(module, address, &start, &end);
    (void)module_get_import_name(module, 0x4000, name, sizeof(name));
    (void)module_has_section(module, ".text");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    auto_close int fd = create_input_file(data, size);
    auto_free char *path = mem_printf("/proc/self/fd/%d", fd);
    scoped(modules_free) struct modules *modules = modules_new();
    scoped(module_unref) struct module *module = nullptr;
    if (modules_open_path(modules, path, &module) < 0)
        return 0;
    struct segment code = {.size = 1};
    for (size_t i = 0; i < module->segments.count; i++)
        if (module->segments.items[i].executable && module->segments.items[i].size)
            code = module->segments.items[i];
    query_module(module, code.address + code.size / 2);

    scoped(space_free) struct space *space = space_new(modules, 0);
    space_map(space, &(struct mapping){.start = BASE,
                                       .end = BASE + size,
                                       .device = module->status.st_dev,
                                       .inode = module->status.st_ino,
                                       .path = path});
    scoped(snapshot_unref) struct snapshot *snapshot = snapshot_new(nullptr);
    struct site sites[SITES] = {0};
    for (uint64_t i = 0; i < SITES; i++)
        unwind_site(space, BASE + code.offset + code.size * i / SITES, BASE + code.offset, &sites[i],
                    snapshot->arena);
    snapshot->processes = &(struct process){.state = STATE_EXITED, .sites = sites, .site_count = SITES};
    snapshot->process_count = 1;
    scoped(names_free) struct names *names = names_new(modules, &(struct names_options){0});
    names_resolve(names, snapshot);
    return 0;
}
