/* Usage: embedded_python LIBRARY SCRIPT. Runs SCRIPT in a libpython that is loaded with dlopen(). */
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **arguments) {
    void *library = count > 1 ? dlopen(arguments[1], RTLD_NOW | RTLD_GLOBAL) : nullptr;
    int (*run)(int, char **) = library ? (int (*)(int, char **))dlsym(library, "Py_BytesMain") : nullptr;
    if (!run) {
        (void)fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    arguments[1] = arguments[0];
    return run(count - 1, arguments + 1);
}
