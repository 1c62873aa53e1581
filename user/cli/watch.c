#include <errno.h>

#include "cli/commands.h"
#include "watch/service.h"

/* Command-line options override the config file, also after a reload. */
static int load_config(const void *context, struct config **result, struct error *error) {
    const struct options *options = context;
    scoped(config_unref) struct config *config = nullptr;
    int status = config_load(options->config, &config, error);
    if (status < 0)
        return status;
    if (options_is_set(options, "listen"))
        config->listen = options->listen;
    if (options_is_set(options, "max-overhead"))
        config->max_overhead_percent = options->session.max_overhead_percent;
    if (options_is_set(options, "interval"))
        config->interval_ns = options->session.interval_ns;
    if (options_is_set(options, "top"))
        config->top = options->selection.top;
    if (options_is_set(options, "format"))
        config->format = options->format;
    if (config->format != &format_text && config->format != &format_json)
        return error_set(error, -EINVAL, "watch does not support format %s; expected text or json",
                         config->format->name);
    *result = take_ptr(config);
    return 0;
}

int watch_run(const struct options *options, struct error *error) {
    scoped(config_unref) struct config *config = nullptr;
    if (load_config(options, &config, error) < 0)
        return STATUS_USAGE;
    if (!options->check)
        return service_run(&(struct service_options){config, load_config, options}, error) < 0 ? STATUS_FAILED
                                                                                               : STATUS_OK;
    config_print(config, stdout);
    return fflush(stdout) == 0 ? STATUS_OK : error_set(error, STATUS_FAILED, "cannot write to stdout: %m");
}
