#include "backend/probes/links.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <string.h>
#include <sys/syscall.h>

#include "backend/probes/multi_link.h"
#include "base/unkillable_syscall.h"
#include "symbols/location.h"

constexpr int KERNEL_ENOTSUPP = 524; /* a kernel-internal errno that user-space headers do not define */

struct links {
    ARRAY(int) fds;
    bool perf;
    uint32_t *count; /* the number of processes with links on the same file, or nullptr */
};

static void add_point(struct probe_set *set, const struct plan *plan, uint64_t address,
                      union probe_cookie cookie) {
    struct probe_point point = {.cookie = cookie};
    point.cookie.module = module_get_id(plan->module) & LOCATION_MODULE_MASK;
    if (module_get_file_offset(plan->module, address, &point.offset) == 0)
        array_push(&set->points, point);
}

static union probe_cookie build_entry_cookie(const struct planned_function *function, size_t index) {
    union probe_cookie cookie = {0};
    cookie.role = PROBE_ENTRY;
    cookie.kind = function->probe_shape.kind & 7U;
    cookie.pointer = function->probe_shape.pointer & 7U;
    cookie.size = function->probe_shape.size & 7U;
    cookie.count = function->probe_shape.count & 7U;
    cookie.may_throw = function->may_throw;
    cookie.forwards = function->forwards;
    cookie.stepped = !function->emulated;
    cookie.function = index & (PLAN_MAX_FUNCTIONS - 1);
    return cookie;
}

/* Probes activate one at a time, so exits precede entries, and frees precede allocations. */
void probe_set_build(const struct plan *plan, bool with_rare, struct probe_set *set) {
    static const enum call_kind order[] = {CALL_RELEASE,       CALL_EXPAND,    CALL_RESIZE,
                                           CALL_ALLOCATE_INTO, CALL_DUPLICATE, CALL_ALLOCATE};
    *set = (struct probe_set){.fd = module_get_fd(plan->module),
                              .path = module_get_path(plan->module),
                              .module = module_get_id(plan->module)};
    for (size_t i = 0; i < (with_rare ? plan->exits.count : plan->common_exit_count); i++)
        add_point(
            set, plan, plan->exits.items[i].address,
            (union probe_cookie){.role = plan->exits.items[i].is_copy_jump ? PROBE_COPY_JUMP : PROBE_EXIT});
    for (size_t k = 0; k < COUNT_OF(order); k++) {
        for (size_t i = 0; i < plan->functions.count; i++) {
            const struct planned_function *function = &plan->functions.items[i];
            if (function->probeable && (with_rare || !function->rare) &&
                function->probe_shape.kind == order[k])
                add_point(set, plan, function->probe, build_entry_cookie(function, i));
        }
    }
}

void probe_set_build_exec(const struct plan *plan, struct probe_set *set) {
    *set = (struct probe_set){.fd = module_get_fd(plan->module), .path = module_get_path(plan->module)};
    for (size_t i = 0; i < plan->exec_probes.count; i++)
        add_point(set, plan, plan->exec_probes.items[i], (union probe_cookie){.role = PROBE_EXEC});
}

struct link_request {
    struct programs *programs;
    const struct probe_set *set;
    struct link_scope scope;
    const char *path;
    struct links *links;
};

static uint64_t get_scoped_cookie(const struct link_request *context, union probe_cookie cookie) {
    cookie.epoch = context->scope.epoch;
    return cookie.word;
}

static int attach_multi_link(const struct link_request *context) {
    const struct probe_set *set = context->set;
    auto_free uint64_t *offsets = mem_alloc(set->points.count, sizeof(*offsets));
    auto_free uint64_t *cookies = mem_alloc(set->points.count, sizeof(*cookies));
    struct multi_link request = {
        .program = programs_get_call_fd(context->programs, false),
        .path = context->path,
        .offsets = offsets,
        .cookies = cookies,
        .count = (uint32_t)set->points.count,
        .pid = context->scope.pid,
    };
    for (size_t i = 0; i < set->points.count; i++) {
        offsets[i] = set->points.items[i].offset;
        cookies[i] = get_scoped_cookie(context, set->points.items[i].cookie);
    }
    int link = multi_link_create(&request);
    if (link >= 0)
        array_push(&context->links->fds, link);
    return MIN_OF(link, 0);
}

/* libbpf's version cannot use unkillable_syscall(). */
static int attach_perf_link(const struct link_request *context, const struct probe_point *point) {
    int type = programs_get_features(context->programs)->uprobe_event_type;
    if (type < 0)
        return type;
    const struct perf_event_attr attributes = {.type = (uint32_t)type,
                                               .size = sizeof(attributes),
                                               .uprobe_path = (uintptr_t)context->path,
                                               .probe_offset = point->offset};
    /* A system-wide event must specify a CPU, although its program runs on all CPUs. */
    const int thread = context->scope.pid ? context->scope.thread : 0;
    const int task = thread ? thread : -1, cpu = thread ? -1 : 0, no_group = -1;
    int event = unkillable_syscall(SYS_perf_event_open,
                                   (uintptr_t[UNKILLABLE_ARGUMENTS]){(uintptr_t)&attributes, (uintptr_t)task,
                                                                     (uintptr_t)cpu, (uintptr_t)no_group,
                                                                     PERF_FLAG_FD_CLOEXEC});
    if (event < 0)
        return event;
    struct bpf_link_create_opts options;
    memset(&options, 0, sizeof(options)); /* libbpf checks the padding too */
    options.sz = sizeof(options);
    options.perf_event.bpf_cookie = get_scoped_cookie(context, point->cookie);
    int link =
        bpf_link_create(programs_get_call_fd(context->programs, true), event, BPF_PERF_EVENT, &options);
    unkillable_close(event); /* the link holds a reference */
    if (link >= 0)
        array_push(&context->links->fds, link);
    return MIN_OF(link, 0);
}

static int attach_links(const struct link_request *context) {
    if (!context->links->perf)
        return attach_multi_link(context);
    int status = 0;
    for (size_t i = 0; i < context->set->points.count && status == 0; i++)
        status = attach_perf_link(context, &context->set->points.items[i]);
    return status;
}

bool links_should_use_perf(const struct programs *programs, struct link_scope scope) {
    return !programs_get_features(programs)->multi_links || scope.thread != scope.pid;
}

int links_new(struct programs *programs, const struct probe_set *set, struct link_scope scope,
              struct links **result, struct error *error) {
    scoped(links_free) struct links *links = mem_new(struct links);
    links->perf = links_should_use_perf(programs, scope);
    int status = links->perf ? programs_load_perf(programs, error) : 0;
    if (status < 0)
        return status;
    /* Open by descriptor: the file may have been replaced, or have no path in this mount namespace. */
    auto_free char *path = mem_printf("/proc/self/fd/%d", set->fd);
    status = attach_links(&(struct link_request){programs, set, scope, path, links});
    if (status == -EACCES || status == -EPERM)
        return error_set(error, status,
                         "cannot attach probes to %s: permission denied; run as root, or with CAP_SYS_ADMIN",
                         set->path);
    if (status == -EINVAL)
        return error_set(error, status,
                         "cannot attach probes to %s: another tool, such as bcc, has an incompatible uprobe "
                         "at the same offset; stop that tool",
                         set->path);
    if (status == -KERNEL_ENOTSUPP)
        return error_set(error, -ENOTSUP,
                         "cannot attach probes to %s: the kernel does not support uprobes on one of the "
                         "instructions; use --fast",
                         set->path);
    if (status < 0)
        return error_set(error, status,
                         "cannot attach probes to %s: %s; `unfreed doctor -p %d` lists the probe offsets",
                         set->path, strerror(-status), scope.pid);
    links->count = set->module ? programs_get_link_count(programs, set->module) : nullptr;
    if (links->count)
        ++*links->count;
    *result = take_ptr(links);
    return 0;
}

void links_retire(struct links *links) {
    if (links->count)
        --*take_ptr(links->count);
}

/* Closes in reverse order, so that allocations stop being reported before frees do. */
void links_free(struct links *links) {
    if (!links)
        return;
    while (links->fds.count)
        unkillable_close(links->fds.items[--links->fds.count]);
    free(links->fds.items);
    free(links);
}
