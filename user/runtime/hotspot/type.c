#include <string.h>

#include "base/text.h"
#include "proc/process.h"
#include "runtime/registry.h"

/* Options come from the environment, then from the command line; the last occurrence wins. */
static enum frame_pointers read_jvm_options(pid_t pid) {
    static const char *const files[] = {"environ", "cmdline"};
    enum frame_pointers found = FRAME_POINTERS_OMITTED;
    pid_t task = pid;
    (void)process_find_live_thread(pid, &task);
    auto_free char *option = nullptr;
    size_t capacity = 0;
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        auto_free char *path = mem_printf("/proc/%d/%s", task, files[i]);
        auto_fclose FILE *file = fopen(path, "re");
        if (!file)
            return FRAME_POINTERS_UNKNOWN;
        while (getdelim(&option, &capacity, '\0', file) > 0) {
            bool in_file =
                option[0] == '@' || strstr(option, "-XX:Flags=") || strstr(option, "-XX:VMOptionsFile=");
            if (strstr(option, "-XX:+PreserveFramePointer"))
                found = FRAME_POINTERS_KEPT;
            else if (strstr(option, "-XX:-PreserveFramePointer"))
                found = FRAME_POINTERS_OMITTED;
            else if (in_file && found == FRAME_POINTERS_OMITTED)
                found = FRAME_POINTERS_UNKNOWN;
        }
    }
    return found;
}

static bool is_standard_library(const struct frame *frame) {
    return text_starts_with_any(
        frame->function, STRING_LIST("java.", "javax.", "jdk.", "sun.", "com.sun.", "kotlin.", "scala."));
}

extern const struct language_ops hotspot_ops;

const struct runtime_type hotspot_runtime = {
    .name = "java",
    .title = "Java",
    .traits = {LANGUAGE_JAVA, read_jvm_options},
    .ops = &hotspot_ops,
    .file_pattern = "@(libjvm.so|java)",
    .marker = "gHotSpotVMStructs",
    .launchers = {"JLI_Launch"},
    .libraries = {"libjvm.", "libjli."},
    .directories = {"/jvm/"},
    .functions = {"Java_java_", "Java_jdk_", "Java_sun_"},
    .is_standard_library = is_standard_library,
    .gc.name = "JVM",
    .gc.remedy = REMEDY_JVM_HEAP,
    .gc.functions = {"G1", "PSVirtualSpace", "Generation::", "CollectedHeap", "Shenandoah"},
    .gc.maps_from_own_file = true,
};
