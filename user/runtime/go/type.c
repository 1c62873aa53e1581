/* Go. Its heap is traced only through its mappings, and its frames are native. */
#include "base/text.h"
#include "runtime/registry.h"

/* Matches the stubs that cgo generates. */
static bool is_standard_library(const struct frame *frame) {
    return text_starts_with_any(frame->function, STRING_LIST("_cgo_")) ||
           text_contains_any(frame->function, STRING_LIST("._Cfunc_"));
}

const struct runtime_type go_runtime = {
    .name = "go",
    .title = "Go",
    .sections = {".go.buildinfo", ".note.go.buildid"},
    .heap_address = 0xc000000000, /* random from Go 1.26 */
    .functions = {"runtime."},
    .is_standard_library = is_standard_library,
    .gc.name = "Go",
    .gc.remedy = REMEDY_GO_HEAP,
    .gc.functions = {"runtime.sysMap", "runtime.sysAlloc", "runtime.sysReserve", "runtime.(*mheap)"},
};
