#include "backend/kernel.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <string.h>

#include "backend/probes/multi_link.h"
#include "base/cleanup.h"

bool features_is_disabled(const char *name) {
    const char *list = getenv("UNFREED_KERNEL_LACKS");
    return list && strstr(list, name);
}

static int load_empty_program(unsigned attach_type) {
    const struct bpf_insn instructions[] = {
        {.code = BPF_ALU64 | BPF_MOV | BPF_K, .dst_reg = BPF_REG_0},
        {.code = BPF_JMP | BPF_EXIT},
    };
    struct bpf_prog_load_opts options;
    memset(&options, 0, sizeof(options)); /* libbpf checks the padding too */
    options.sz = sizeof(options);
    options.expected_attach_type = attach_type;
    return bpf_prog_load(BPF_PROG_TYPE_KPROBE, nullptr, "GPL", instructions, COUNT_OF(instructions),
                         &options);
}

/*
 * A kernel with this link type rejects a directory path with -EBADF. Early versions matched only one thread
 * of a process; the fix for that also made a negative PID fail first, with -EINVAL.
 */
static bool has_multi_links(void) {
    auto_close int program = load_empty_program(ATTACH_UPROBE_MULTI);
    const uint64_t zero = 0;
    struct multi_link request = {program, "/", &zero, &zero, 1, 0};
    if (program < 0 || multi_link_create(&request) != -EBADF)
        return false;
    request.pid = -1;
    return multi_link_create(&request) == -EINVAL;
}

static bool has_helper(const char *name, enum bpf_func_id helper) {
    return !features_is_disabled(name) && libbpf_probe_bpf_helper(BPF_PROG_TYPE_KPROBE, helper, nullptr) > 0;
}

static int read_uprobe_event_type(void) {
    char line[16];
    auto_fclose FILE *file = fopen("/sys/bus/event_source/devices/uprobe/type", "re");
    if (!file)
        return -errno;
    return fgets(line, sizeof(line), file) ? (int)strtol(line, nullptr, 10) : -EIO;
}

static int check_helpers(struct error *error) {
    static const struct {
        const char *name, *since;
        enum bpf_func_id id;
    } required[] = {
        {"ringbuf_reserve", "5.8", BPF_FUNC_ringbuf_reserve},
        {"task_storage_get", "5.13", BPF_FUNC_task_storage_get},
        {"task_pt_regs", "5.15", BPF_FUNC_task_pt_regs},
        {"get_attach_cookie", "5.15", BPF_FUNC_get_attach_cookie},
    };
    char missing[256] = "";
    for (size_t i = 0, used = 0; i < COUNT_OF(required); i++)
        if (!has_helper(required[i].name, required[i].id))
            used += (size_t)snprintf(missing + used, sizeof(missing) - used, "%sbpf_%s (Linux %s)",
                                     used ? ", " : "", required[i].name, required[i].since);
    if (*missing)
        return error_set(error, -ENOTSUP,
                         "this kernel lacks %s; use a newer kernel, or `unfreed "
                         "explain`, which needs no BPF",
                         missing);
    return 0;
}

int features_probe(struct features *result, struct error *error) {
    auto_close int program = load_empty_program(0);
    if (program == -EPERM || program == -EACCES)
        return error_set(
            error, -EPERM, "%s",
            geteuid() ? "tracing needs root; run with sudo"
                      : "permission to load BPF programs was denied despite UID 0; in a container, grant "
                        "CAP_SYS_ADMIN, CAP_BPF and CAP_PERFMON, or run on the host");
    if (program < 0)
        return error_set(error, program,
                         "this kernel cannot run BPF tracing programs (%s); use one built with "
                         "CONFIG_BPF_SYSCALL and CONFIG_BPF_EVENTS",
                         strerror(-program));
    if (access("/sys/kernel/btf/vmlinux", R_OK) != 0 || features_is_disabled("btf"))
        return error_set(error, -ENOTSUP,
                         "this kernel has no BTF in /sys/kernel/btf/vmlinux; mount /sys, or use a "
                         "kernel built with CONFIG_DEBUG_INFO_BTF");
    int status = check_helpers(error);
    if (status < 0)
        return status;

    struct features features = {.uprobe_event_type = -ENOTSUP,
                                .has_find_vma = has_helper("find_vma", BPF_FUNC_find_vma)};
    if (!features_is_disabled("uprobes")) {
        features.uprobe_event_type = read_uprobe_event_type();
        features.multi_links = !features_is_disabled("multi") && has_multi_links();
    }
    if (features.uprobe_event_type < 0 && !features.multi_links)
        return error_set(error, -ENOTSUP,
                         "this kernel has no uprobes; use one built with CONFIG_UPROBE_EVENTS");
    *result = features;
    return 0;
}
