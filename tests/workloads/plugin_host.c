/* Loads, runs and unloads the libraries that its arguments name, counted from 0. See plugin.h. */
/* variants: glibc musl */
#include <dlfcn.h>

#include "workload.h"

static char **paths;
static void *handles[16];

/* load INDEX: returns the address of plugin_run(). */
STEP(load) {
    handles[arg[0]] = dlopen(paths[arg[0]], RTLD_NOW);
    REQUIRE(handles[arg[0]]);
    return (long)dlsym(handles[arg[0]], "plugin_run");
}

/* run INDEX SIZE: leaks SIZE bytes and returns the line number of the allocation. */
STEP(run) {
    void *(*plugin_run)(size_t) = dlsym(handles[arg[0]], "plugin_run");
    int (*plugin_leak_line)(void) = dlsym(handles[arg[0]], "plugin_leak_line");
    keep(plugin_run((size_t)arg[1]));
    return plugin_leak_line();
}

STEP(unload) {
    return dlclose(handles[arg[0]]);
}

STEP(load_run_unload) {
    long address = load(arg);
    run(arg);
    unload(arg);
    return address;
}

int main(int argc, char **argv) {
    (void)argc;
    paths = argv + 1;
    /* _exit() skips the destructors of libraries that a test has corrupted. */
    _exit(workload_serve());
}
