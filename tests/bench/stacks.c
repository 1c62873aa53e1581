/* The cost of unwinding a stack and of symbolizing a report's sites, with this program as the target. */
#include <sys/uio.h>
#include <ucontext.h>

#include "arch/x86_64/registers.h"
#include "proc/process.h"
#include "support/environment.h"
#include "support/measure.h"
#include "symbols/location.h"
#include "symbols/names.h"
#include "symbols/space.h"

constexpr int ROUNDS = 7;
constexpr int UNWIND_COUNT = 500000;
constexpr int DEPTH = 20;
constexpr int SITES = 100000;
constexpr int LOCATION_COUNT = 10000;

static double get_own_cpu_s(void) {
    return get_cpu_seconds(getpid());
}

__attribute__((noinline)) static void measure_unwinding(struct space *space) {
    static uint8_t bytes[16384];
    ucontext_t context;
    (void)getcontext(&context);
    const greg_t *saved = context.uc_mcontext.gregs;
    uint64_t registers[STACK_REGISTERS] = {[REGISTER_FP] = (uint64_t)saved[REG_RBP],
                                           [REGISTER_SP] = (uint64_t)saved[REG_RSP],
                                           [REGISTER_IP] = (uint64_t)saved[REG_RIP]};
    ssize_t size = process_vm_readv(getpid(), &(struct iovec){bytes, sizeof(bytes)}, 1,
                                    &(struct iovec){(void *)saved[REG_RSP], sizeof(bytes)}, 1, 0);
    struct stack_copy copy = {.registers = registers, .bytes = bytes, .size = (uint32_t)MAX_OF(size, 0)};
    uint64_t locations[STACK_MAX_FRAMES];
    bool complete = false;
    size_t frames = 0;
    series costs = {0};
    for (int round = 0; round < ROUNDS; round++) {
        double start_s = get_own_cpu_s();
        for (int i = 0; i < UNWIND_COUNT; i++)
            frames = space_unwind(space, &copy, locations, &complete);
        array_push(&costs, (get_own_cpu_s() - start_s) * 1e9 / UNWIND_COUNT);
    }
    if (!complete)
        fail_test("the stack is truncated");
    print_target(format_string("ns to walk a stack of %zu frames", frames), series_format(&costs),
                 "under 300", series_get_median(&costs) < 300);
}

__attribute__((noinline)) static void recurse_to_depth(struct space *space, int depth) {
    if (depth > 0)
        recurse_to_depth(space, depth - 1);
    else
        measure_unwinding(space);
    __asm__ volatile("");
}

static double measure_resolve_ms(struct names *names, const uint64_t *locations) {
    scoped(snapshot_unref) struct snapshot *snapshot = snapshot_new(nullptr);
    struct site *sites = arena_array(snapshot->arena, struct site, SITES);
    for (size_t i = 0; i < SITES; i++)
        sites[i] = (struct site){.stack.locations = locations + i * DEPTH, .stack.location_count = DEPTH};
    snapshot->processes = &(struct process){.pid = getpid(), .sites = sites, .site_count = SITES};
    snapshot->process_count = 1;
    double start_s = get_own_cpu_s();
    names_resolve(names, snapshot);
    return (get_own_cpu_s() - start_s) * 1e3;
}

static double get_resident_mib(void) {
    struct process_status status;
    return process_read_status(getpid(), &status) == 0 ? (double)status.rss_bytes / MIB : 0;
}

/* The locations are spread over libc, which has DWARF if its debug package is installed. */
static void measure_symbolization(struct modules *modules, struct space *space) {
    uint64_t first = space_get_location(space, (uint64_t)abort) & ~LOCATION_EXACT;
    auto_free uint64_t *locations = mem_alloc((size_t)SITES * DEPTH, sizeof(*locations));
    unsigned short seed[3] = {1, 2, 3};
    for (size_t i = 0; i < (size_t)SITES * DEPTH; i++)
        locations[i] = first + (uint64_t)nrand48(seed) % LOCATION_COUNT * 101;

    scoped(names_free) struct names *names = names_new(modules, &(struct names_options){0});
    double before = get_resident_mib();
    double cold = measure_resolve_ms(names, locations);
    double loaded = get_resident_mib() - before;
    series warm = {0};
    for (int round = 0; round < ROUNDS; round++)
        array_push(&warm, measure_resolve_ms(names, locations));
    print_target("ms to symbolize 100,000 sites, 10,000 new addresses", format_number(cold), "under 2000",
                 cold < 2000);
    print_target("ms to symbolize them in a later report", series_format(&warm), "under 250",
                 series_get_median(&warm) < 250);
    print_target("MiB that the first report leaves resident", format_number(loaded), "under 100",
                 loaded < 100);
}

int main(int argc, char **argv) {
    scoped(modules_free) struct modules *modules = modules_new();
    scoped(space_free) struct space *space = space_new(modules, getpid());
    if (space_load(space) < 0)
        fail_test("cannot read the benchmark's own mappings");
    if (is_benchmark_selected(argc, argv, "walk"))
        recurse_to_depth(space, DEPTH - 6);
    if (is_benchmark_selected(argc, argv, "names"))
        measure_symbolization(modules, space);
    return 0;
}
