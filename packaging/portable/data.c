/*
 * Preloaded into the portable archive's program. Sets the search paths of the bundled libraries' data files.
 */
#include <dlfcn.h>
#include <iconv.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void set_path_variable(const char *variable, const char *name) {
    Dl_info self;
    char path[PATH_MAX + 32];
    if (!dladdr((void *)set_path_variable, &self))
        return;
    (void)snprintf(path, sizeof(path), "%.*s/%s", (int)(strrchr(self.dli_fname, '/') - self.dli_fname),
                   self.dli_fname, name);
    (void)setenv(variable, path, 0);
}

/* glibc passes a constructor the arguments of main(). */
__attribute__((constructor)) static void configure_data_paths(int argc, char **argv) {
    /* glibc reads GCONV_PATH once. Unset it afterwards, because a COMMAND uses the host's glibc. */
    if (!getenv("GCONV_PATH")) {
        set_path_variable("GCONV_PATH", "gconv");
        iconv_t converter = iconv_open("UTF-8", "UTF-16");
        if (converter != (iconv_t)-1)
            (void)iconv_close(converter);
        (void)unsetenv("GCONV_PATH");
    }
    if (argc > 1 && strcmp(argv[1], "top") == 0)
        set_path_variable("TERMINFO_DIRS", "terminfo");
}
