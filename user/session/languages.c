#include "session/languages.h"

#include <errno.h>

#include "base/clock.h"
#include "session/context_private.h"

constexpr uint64_t RETRY_TIMEOUT_NS = 1000 * NS_PER_MS;

struct redirect_request {
    const struct target *target;
    bool enable;
};

static int redirect_while_paused(void *context, struct pause *pause, struct error *error) {
    (void)pause;
    const struct redirect_request *request = context;
    int status = runtime_set_redirect(request->target->runtime, request->target->pid, request->enable);
    return status < 0 ? error_set(error, status, "cannot write the GOT of process %d", request->target->pid)
                      : 0;
}

static int set_redirect(struct context *context, const struct target *target, bool enable,
                        struct error *error) {
    if (!runtime_needs_redirect(target->runtime, target->pid, enable))
        return 0;
    return command_modify_paused(context->command, target->pid, PAUSE_TO_WRITE, RETRY_TIMEOUT_NS,
                                 redirect_while_paused, &(struct redirect_request){target, enable}, error);
}

static bool traces_runtime_allocator(const struct inspection *inspection) {
    for (size_t i = 0; i < inspection->allocators.count; i++)
        if (inspection->allocators.items[i].plan->module == inspection->runtime.module)
            return true;
    return false;
}

void languages_attach(struct context *context, struct target *target, const struct inspection *inspection) {
    if (!inspection->runtime.module || !target->instance)
        return;
    if (!target->runtime.module) {
        const struct runtime_info *info = runtime_get_info(inspection->runtime.module);
        target->runtime = inspection->runtime;
        target->runtime_name = mem_strdup(info->name);
        module_ref(target->runtime.module);
        target_set_warning(target, info->warning);
        collector_set_runtime(context->collector, target->image, target->runtime);
    }
    if (!target->heap || !runtime_get_info(target->runtime.module)->needs_redirect)
        return;
    if (!traces_runtime_allocator(inspection)) {
        target_set_warning(target, WARNING(WARNING_SMALL_OBJECTS_NEED_PAUSE, target->pid));
        return;
    }
    struct error error;
    int status = set_redirect(context, target, true, &error);
    if (status == 0 || status == -ESRCH || status == -EINPROGRESS)
        return;

    target_set_warning(target, WARNING(WARNING_SMALL_OBJECTS_PAUSE_FAILED, error.message));
}

void languages_detach(struct context *context, struct target *target) {
    struct error error;
    (void)set_redirect(context, target, false, &error);
}
