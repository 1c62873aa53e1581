#include "analysis/frames.h"

#include <criterion/criterion.h>

#define LIBC "/usr/lib/x86_64-linux-gnu/libc.so.6"
#define NATIVE(function_, module_) &(struct frame){.function = (function_), .module = (module_), .offset = 1}
#define MALLOC &(struct frame){.function = "malloc", .module = LIBC, .exact = true}
#define VM(function_, module_)                                                                               \
    &(struct frame){.function = (function_), .module = (module_), .interpreter = true}
#define SCRIPT(language_, function_, file_)                                                                  \
    &(struct frame){.language = (language_), .function = (function_), .file = (file_), .line = 3}
#define SITE(kind_, ...)                                                                                     \
    &(struct site){.kind = (kind_),                                                                          \
                   .stack.frames = (const struct frame *[]){__VA_ARGS__},                                    \
                   .stack.depth = COUNT_OF(((const struct frame *[]){__VA_ARGS__}))}
#define CULPRIT(...) stack_find_culprit(nullptr, SITE(KIND_HEAP, MALLOC, __VA_ARGS__))

Test(frames, recognizes_allocator_wrappers_by_name) {
    static const char *const wrappers[] = {"xmalloc",
                                           "zrealloc_usable",
                                           "g_malloc0",
                                           "ngx_palloc_large",
                                           "MemoryContextAllocZeroAligned",
                                           "Arena::allocate(unsigned long)",
                                           "void* pool<int>::Alloc<8>(int)",
                                           "xstrdup.part.0",
                                           "ngx_memalign"};
    static const char *const others[] = {"alloc_session", "reallocate_table", "Allocator::report()", "tally",
                                         "keep(my_malloc_t*)"};
    for (size_t i = 0; i < COUNT_OF(wrappers); i++)
        cr_expect_eq(frame_get_info(nullptr, NATIVE(wrappers[i], "/bin/app")).role, ROLE_WRAPPER, "%s",
                     wrappers[i]);
    for (size_t i = 0; i < COUNT_OF(others); i++)
        cr_expect_eq(frame_get_info(nullptr, NATIVE(others[i], "/bin/app")).role, ROLE_OWN, "%s", others[i]);
    cr_expect_eq(
        CULPRIT(NATIVE(nullptr, "/bin/app"), NATIVE("palloc", "/bin/app"), NATIVE("keep", "/bin/app")), 3);
}

Test(frames, culprit_is_the_library_unless_called_as_a_constructor) {
    const char *library = "/usr/lib/libz.so.1";
    cr_expect_eq(CULPRIT(NATIVE("grow", library), NATIVE("deflate", library), NATIVE("send", "/bin/app")), 1);
    cr_expect_eq(
        CULPRIT(NATIVE("grow", library), NATIVE("deflateInit2_", library), NATIVE("send", "/bin/app")), 3);
    cr_expect_eq(CULPRIT(NATIVE("xmlDictCreate", library), NATIVE("xmlReadMemory", library),
                         NATIVE("check", "/bin/app")),
                 3);
}

Test(frames, culprit_is_the_script_package_unless_it_returns_the_object) {
    const char *flask = "/usr/lib/python3/dist-packages/flask/app.py";
    cr_expect_eq(CULPRIT(SCRIPT(LANGUAGE_PYTHON, "loads", flask),
                         SCRIPT(LANGUAGE_PYTHON, "Request.get_json", flask),
                         SCRIPT(LANGUAGE_PYTHON, "keep", "/srv/app.py")),
                 3);
    cr_expect_eq(CULPRIT(SCRIPT(LANGUAGE_PYTHON, "loads", flask), SCRIPT(LANGUAGE_PYTHON, "Flask.run", flask),
                         SCRIPT(LANGUAGE_PYTHON, "<module>", "/srv/app.py")),
                 1);
}

Test(frames, each_languages_runtime_and_standard_library_are_skipped) {
    cr_expect_eq(CULPRIT(VM("PyObject_Malloc", "/bin/app"),
                         SCRIPT(LANGUAGE_PYTHON, "loads", "/usr/lib/python3.11/json/__init__.py"),
                         SCRIPT(LANGUAGE_PYTHON, "get", "/usr/lib/python3/dist-packages/flask/app.py")),
                 3);
    cr_expect_eq(CULPRIT(NATIVE("deflate", "/usr/lib/libz.so.1"),
                         NATIVE("Java_java_util_zip_Deflater_init", "/opt/jdk/lib/libzip.so"),
                         SCRIPT(LANGUAGE_JAVA, "java.util.zip.Deflater.<init>", "Deflater.java"),
                         SCRIPT(LANGUAGE_JAVA, "shop.Export.pack", "Export.java")),
                 4);
    cr_expect_eq(CULPRIT(VM("Allocate", "/bin/node"), SCRIPT(LANGUAGE_JAVASCRIPT, "alloc", "node:buffer"),
                         SCRIPT(LANGUAGE_JAVASCRIPT, "keep", "/srv/web.js")),
                 3);
    cr_expect_eq(CULPRIT(VM(nullptr, "/lib/libruby.so"),
                         SCRIPT(LANGUAGE_RUBY, "generate", "/usr/lib/ruby/3.1.0/json.rb"),
                         SCRIPT(LANGUAGE_RUBY, "mail", "/srv/app.rb")),
                 3);
    /* For a leak inside a native extension, the culprit is the extension, not the calling script. */
    cr_expect_eq(CULPRIT(NATIVE("scale", "/usr/lib/python3/dist-packages/image.so"),
                         VM(nullptr, "/bin/python3"), SCRIPT(LANGUAGE_PYTHON, "get", "/srv/app.py")),
                 1);
}

Test(frames, location_key_ignores_address_directory_and_jit_tier) {
    struct frame first = {
        .function = "keep", .file = "/build/a/keep.c", .line = 3, .module = "/opt/a/app", .offset = 1};
    struct frame second = {
        .function = "keep", .file = "/build/b/keep.c", .line = 3, .module = "/opt/b/app", .offset = 2};
    cr_expect_eq(frame_get_info(nullptr, &first).location, frame_get_info(nullptr, &second).location);
    second.line++;
    cr_expect_neq(frame_get_info(nullptr, &first).location, frame_get_info(nullptr, &second).location);
    cr_expect_eq(
        frame_get_info(nullptr, &(struct frame){.function = "JS:~keep web.js:3", .jit = true, .offset = 1})
            .location,
        frame_get_info(nullptr, &(struct frame){.function = "JS:*keep web.js:3", .jit = true, .offset = 2})
            .location);
}

Test(frames, only_gc_mappings_count_as_managed_heap) {
    const char *jvm = "/opt/jdk/lib/server/libjvm.so";
    cr_expect_str_eq(stack_get_gc_heap(SITE(KIND_MMAP, NATIVE("mmap", LIBC), VM("os::commit_memory", jvm),
                                            VM("G1CollectedHeap::expand", jvm))),
                     "JVM");
    cr_expect_null(stack_get_gc_heap(
        SITE(KIND_MMAP, NATIVE("mmap", LIBC), VM("os::commit_memory", jvm), VM("Metaspace::allocate", jvm))));
    cr_expect_str_eq(stack_get_gc_heap(SITE(KIND_MMAP, NATIVE("runtime.mmap", "/bin/app"),
                                            NATIVE("runtime.sysMap", "/bin/app"))),
                     "Go");
    cr_expect_null(stack_get_gc_heap(SITE(KIND_MMAP, NATIVE("mmap", LIBC), NATIVE("pthread_create", LIBC),
                                          VM(nullptr, "/lib/libruby.so"))));
}
