#include "unit/session/fake_kernel.h"

#include <criterion/criterion.h>
#include <dlfcn.h>
#include <errno.h>
#include <semaphore.h>
#include <string.h>

#include "backend/backend_private.h"
#include "backend/hooks/backend.h"
#include "backend/probes/calibrate.h"
#include "backend/probes/copies.h"
#include "backend/probes/programs.h"
#include "base/clock.h"
#include "session/take_snapshot.h"
#include "symbols/location.h"

/* Most stubs ignore their parameters. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

struct fake_kernel kernel;
struct context *context;

static struct session_options settings;
static struct snapshot *last_report;
static struct idmap processes, blocks;
static uint32_t last_instance, libc_id;

union event {
    struct event_header header;
    struct stack_event stack;
    struct range_event range;
    struct task_event task;
};

static union event ring[4096];
static _Atomic size_t produced;
static size_t consumed;
static sem_t interrupted;

static void send_event(union event event, __u64 *loss) {
    event.header.tid = event.header.pid;
    event.header.time_ns = clock_now_ns();
    if (kernel.drops_events) {
        ++*loss;
        return;
    }
    cr_assert_lt(produced, COUNT_OF(ring));
    ring[produced] = event;
    produced++;
}

static void send_task_event(enum event_type type, pid_t pid, uint32_t previous, const char *comm,
                            uint16_t flags) {
    union event event = {
        .task = {{(uint16_t)type, flags, fake_get_traced(pid)->instance, pid}, .previous = previous}};
    (void)snprintf(event.task.comm, sizeof(event.task.comm), "%s", comm);
    send_event(event, &kernel.losses.lifecycle);
}

void fake_start(struct session_options options) {
    settings = options;
    (void)sem_init(&interrupted, 0, 0);
    cr_assert_eq(context_new(&settings, &context, nullptr), 0);
    Dl_info libc;
    scoped(module_unref) struct module *module = nullptr;
    cr_assert(dladdr((void *)getppid, &libc) &&
              modules_open_path(context->modules, libc.dli_fname, &module) == 0);
    cr_assert_not_null(plan_cache_get(context->plans, module));
    libc_id = module_get_id(module);
}

void fake_stop(void) {
    snapshot_unref(last_report);
    targets_clear(context);
    context_free(context);
    cr_expect(kernel.link_count == 0, "%d links were leaked", kernel.link_count);
}

struct traced_entry *fake_get_traced(pid_t pid) {
    return idmap_get(&processes, (uint64_t)pid);
}

struct target *fake_add_process(pid_t pid, const char *comm) {
    const struct traced_entry traced = {.instance = ++last_instance,
                                        .flags = targets_get_event_flags(context) | TRACE_FOLLOW};
    uint32_t instance;
    char name[COMM_SIZE] = "";
    (void)snprintf(name, sizeof(name), "%s", comm);
    cr_assert_eq(collector_add_process(context->collector, pid, &traced, &instance), 0);
    struct target *target = target_new(pid, traced.instance, instance, name);
    targets_attach(context, target, nullptr, 0);
    targets_add(context, target, true);
    return target;
}

void fake_fork(pid_t parent, pid_t child, const char *comm, uint16_t flags) {
    struct traced_entry traced = *fake_get_traced(parent);
    traced.shares_address_space = (flags & EVENT_SHARES_ADDRESS_SPACE) != 0;
    traced.instance = traced.shares_address_space ? traced.instance : ++last_instance;
    cr_assert_eq(event_source_add_process(nullptr, child, &traced), 0);
    send_task_event(EVENT_FORK, child, fake_get_traced(parent)->instance, comm, flags);
}

void fake_exec(pid_t pid, const char *comm) {
    struct traced_entry before = *fake_get_traced(pid);
    fake_get_traced(pid)->instance = ++last_instance;
    fake_get_traced(pid)->shares_address_space = false;
    send_task_event(EVENT_EXEC, pid, before.instance, comm,
                    before.shares_address_space ? EVENT_SHARES_ADDRESS_SPACE : 0);
}

void fake_exit(pid_t pid) {
    send_task_event(EVENT_EXIT, pid, 0, "",
                    fake_get_traced(pid)->shares_address_space ? EVENT_SHARES_ADDRESS_SPACE : 0);
    event_source_remove_process(nullptr, pid);
}

static uint64_t make_block_key(uint32_t instance, uint64_t address) {
    return (uint64_t)instance << 32 | address;
}

void fake_malloc(pid_t pid, uint64_t address, uint64_t size) {
    uint32_t instance = fake_get_traced(pid)->instance;
    const union probe_cookie cookie = {.module = libc_id & LOCATION_MODULE_MASK};
    if (!kernel.drops_events)
        idmap_put(&blocks, make_block_key(instance, address), &blocks);
    send_event((union event){.stack = {{EVENT_ALLOCATE, 0, instance, pid}, address, size, cookie.word}},
               &kernel.losses.ring_full);
}

void fake_free(pid_t pid, uint64_t address) {
    uint32_t instance = fake_get_traced(pid)->instance;
    (void)idmap_remove(&blocks, make_block_key(instance, address));
    send_event((union event){.range = {{EVENT_RELEASE, 0, instance, pid}, address}}, &kernel.losses.releases);
}

const struct snapshot *fake_take_snapshot(void) {
    snapshot_unref(last_report);
    return last_report = take_snapshot(context, FOR_REPORT);
}

int event_source_add_process(struct event_source *source, pid_t pid, const struct traced_entry *traced) {
    if (fake_get_traced(pid))
        return -EEXIST;
    idmap_put(&processes, (uint64_t)pid, memcpy(mem_new(struct traced_entry), traced, sizeof(*traced)));
    return 0;
}

void event_source_remove_process(struct event_source *source, pid_t pid) {
    free(idmap_remove(&processes, (uint64_t)pid));
}

int event_source_read_process(const struct event_source *source, pid_t pid, struct traced_entry *traced) {
    if (!fake_get_traced(pid))
        return -ENOENT;
    *traced = *fake_get_traced(pid);
    return 0;
}

pid_t event_source_get_next_process(const struct event_source *source, pid_t after) {
    for (pid_t pid = MAX_OF(after + 1, PARENT_PID); pid <= CHILD_PID; pid++)
        if (fake_get_traced(pid))
            return pid;
    return 0;
}

void event_source_change_flags(struct event_source *source, pid_t pid, unsigned clear, unsigned set) {
    if (fake_get_traced(pid))
        fake_get_traced(pid)->flags = (uint16_t)((fake_get_traced(pid)->flags & ~clear) | set);
}

size_t ring_read(struct ring *unused, size_t max_count, event_visitor *visit, void *argument) {
    size_t count = 0;
    for (; count < max_count && consumed < produced; count++)
        visit(argument, &ring[consumed++].header);
    return count;
}

void ring_drain(struct ring *unused, event_visitor *visit, void *argument) {
    (void)ring_read(unused, SIZE_MAX, visit, argument);
}

int links_new(struct programs *programs, const struct probe_set *set, struct link_scope scope,
              struct links **links, struct error *error) {
    kernel.link_count++;
    *links = (struct links *)&kernel;
    return 0;
}

int calibrate_probes(struct event_source *source, struct closer *closer, struct calibration *calibration,
                     struct error *error) {
    *calibration = (struct calibration){.hit_ns = 1000};
    return 0;
}

static int fake_instrument(struct attachment *attachment, const struct inspection *inspection,
                           const struct attachment_observer *observer, struct error *error) {
    if (kernel.hook_install_fails)
        return error_set(error, -EPERM, "a debugger has it");
    file_links_close(&attachment->files, attachment->backend);
    array_push(&attachment->files, (struct file_links){0});
    attachment->ops = &hook_ops;
    kernel.hook_count++;
    return 1;
}

const struct backend_ops hook_ops = {
    .kind = BACKEND_HOOK, .sampled_mode = MODE_FAST, .instrument = fake_instrument};

/* clang-format off */
struct loss_counts event_source_get_losses(const struct event_source *source) { return kernel.losses; }
bool block_set_has(const struct block_set *set, uint32_t instance, uint64_t address) { return idmap_get(&blocks, make_block_key(instance, address)); }
void ring_wait(struct ring *unused, int timeout_ms) { (void)sem_wait(&interrupted); }
void ring_interrupt(struct ring *unused) { (void)sem_post(&interrupted); }
void closer_enqueue(struct closer *closer, struct links *links) { kernel.link_count -= links != nullptr; }
const struct features *programs_get_features(const struct programs *programs) { static const struct features all = {.multi_links = true}; return &all; }

int programs_new(const struct event_source_options *options, struct programs **programs, struct error *error) { return 0; }
int event_source_enable_faults(struct event_source *source, struct error *error) { return 0; }
uint64_t event_source_count_skipped_syscalls(const struct event_source *source) { return 0; }
uint64_t event_source_count_skipped_lifecycle(const struct event_source *source) { return 0; }
struct block_set *programs_get_blocks(const struct programs *programs) { return nullptr; }
struct copy_guard *programs_get_copy_guard(const struct programs *programs) { return nullptr; }
void programs_reset_losses(struct programs *programs) {}
void programs_set_epoch(struct programs *programs, pid_t pid, uint8_t epoch) {}
void copy_guard_add(struct copy_guard *guard, pid_t pid, const struct found_allocator *allocator) {}
void block_set_update_count(struct block_set *set, uint64_t count) {}
uint32_t block_set_get_capacity(const struct block_set *set) { return 1000; }
int programs_open_ring(struct programs *programs, struct ring **result, struct error *error) { return 0; }
void links_retire(struct links *links) {}
struct hooks *hooks_new(void) { return (struct hooks *)&kernel; }
void hooks_free(struct hooks *hooks) {}
void hooks_remove_all(struct hooks *hooks, struct command *command) {}
int hooks_evict(struct command *command, pid_t pid, struct error *error) { return 0; }
bool hooks_exist_on_host(void) { return false; }
/* clang-format on */
/* NOLINTEND(misc-unused-parameters) */
