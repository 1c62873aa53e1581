/*
 * The portable archive's `unfreed`: a static launcher that runs the real program with the bundled dynamic
 * loader and libraries. Needed because PT_INTERP cannot be relative to the executable.
 */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

int main(int argc, char **argv) {
    /* Unlike /proc/self/exe, AT_EXECFN works when /proc is not mounted. */
    const char *self = (const char *)getauxval(AT_EXECFN);
    char directory[PATH_MAX], loader[PATH_MAX + 32], program[PATH_MAX + 32];
    if (argc < 1 || !realpath(self, directory)) {
        (void)fprintf(stderr, "unfreed: error: cannot find %s: %s\n", self, strerror(errno));
        return 1;
    }
    *strrchr(directory, '/') = '\0';
    /* The loader is named "unfreed", because comm is the name of the executed file. */
    (void)snprintf(loader, sizeof(loader), "%s/lib/unfreed", directory);
    (void)snprintf(program, sizeof(program), "%s/lib/program", directory);

    /* Uses loader options, because a COMMAND would inherit environment variables. */
    const char *const options[] = {argv[0],      "--inhibit-cache", "--library-path", "$ORIGIN", "--preload",
                                   "libdata.so", "--argv0",         argv[0],          program};
    const size_t count = sizeof(options) / sizeof(*options);
    char *arguments[count + (size_t)argc];
    memcpy(arguments, options, sizeof(options));
    memcpy(arguments + count, argv + 1, (size_t)argc * sizeof(*argv));
    (void)execv(loader, arguments);
    (void)fprintf(stderr,
                  "unfreed: error: cannot run %s: %s; keep the unpacked directory intact, and symlink its "
                  "unfreed instead of copying it\n",
                  loader, strerror(errno));
    return 1;
}
