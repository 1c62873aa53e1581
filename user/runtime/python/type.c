#include <math.h>

#include "base/text.h"
#include "runtime/registry.h"

constexpr int FLOAT_BYTES = 24;
/* Tuples of 1 to 20 items. Lists, dicts and their smallest tables are within this size range. */
constexpr int MIN_TUPLE_BYTES = 48;
constexpr int MAX_TUPLE_BYTES = 208;
constexpr int CONSTRUCTOR_DEPTH = 3;

static bool uses_free_list(const struct site *site) {
    if (!site->usage.allocated.blocks || site->usage.unreachable.blocks || !site->stack.depth ||
        !site->stack.frames[0]->function || !text_starts_with(site->stack.frames[0]->function, "PyObject_"))
        return false;
    for (size_t i = 1; i < MIN_OF(site->stack.depth, (size_t)CONSTRUCTOR_DEPTH); i++)
        if (text_starts_with_any(site->stack.frames[i]->function,
                                 STRING_LIST("PyType_GenericAlloc", "PyUnicode", "PyBytes", "PyLong")))
            return false;
    long size = lround((double)site->usage.allocated.bytes / (double)site->usage.allocated.blocks);
    return size == FLOAT_BYTES || (size >= MIN_TUPLE_BYTES && size <= MAX_TUPLE_BYTES && size % 8 == 0);
}

static bool is_standard_library(const struct frame *frame) {
    return text_starts_with_any(frame->file, STRING_LIST("<frozen ")) ||
           (text_contains_any(frame->file, STRING_LIST("/lib/python3", "/lib64/python3")) &&
            !runtime_is_package_path(frame->file));
}

extern const struct language_ops python_ops;
extern const struct heap_ops python_heap_ops;

const struct runtime_type python_runtime = {
    .name = "python",
    .title = "Python",
    .traits.language = LANGUAGE_PYTHON,
    .ops = &python_ops,
    .heap_ops = &python_heap_ops,
    .file_pattern = "?(lib)python*([0-9.])*([dmt])?(.so*)",
    .marker = "_PyEval_EvalFrameDefault",
    .launchers = {"Py_BytesMain", "Py_Main", "_Py_UnixMain"},
    .path_part = "python",
    .libraries = {"libpython3"},
    .directories = {"/lib-dynload/"},
    .container_functions = {"PyList_Append", "PyDict_SetItem", "PySet_Add"},
    .is_standard_library = is_standard_library,
    .uses_free_list = uses_free_list,
    .allocator = "pymalloc",
    .allocator_remedy = REMEDY_PYMALLOC,
};
