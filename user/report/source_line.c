#include "report/source_line.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/text.h"
#include "report/label.h"

constexpr uint64_t MAX_FILE_BYTES = 16 * MIB;

constexpr int MAX_LINE_LENGTH = 160;

static bool is_source_file(const char *path) {
    static const char *const extensions[] = {".c",   ".h",    ".cc",  ".cpp", ".cxx", ".C",   ".hh",  ".hpp",
                                             ".hxx", ".inl",  ".ipp", ".tcc", ".rs",  ".go",  ".zig", ".py",
                                             ".pyx", ".java", ".kt",  ".js",  ".mjs", ".cjs", ".ts",  ".rb"};
    for (size_t i = 0; i < COUNT_OF(extensions); i++)
        if (text_ends_with(path, extensions[i]))
            return true;
    return false;
}

/* Only a live trace has locations, and only then is the pid still valid. */
static const char *resolve_path(struct arena *arena, const struct process *process, const struct site *site,
                                const char *path) {
    bool alive = site->stack.locations && process->state == STATE_RUNNING;
    if (path[0] == '/' && !process->container)
        return path;
    return alive ? arena_printf(arena, "/proc/%d/%s/%s", process->pid, path[0] == '/' ? "root" : "cwd", path)
                 : nullptr;
}

static bool can_quote_file(const struct stat *source, const char *module) {
    struct stat built;
    return S_ISREG(source->st_mode) && (source->st_mode & S_IROTH) &&
           (uint64_t)source->st_size <= MAX_FILE_BYTES &&
           !(module && stat(module, &built) == 0 && built.st_mtime < source->st_mtime);
}

const char *source_read_line(struct arena *arena, const struct process *process, const struct site *site,
                             const struct frame *frame) {
    const char *name = label_get_path(frame);
    const char *path =
        name && frame->line && is_source_file(name) ? resolve_path(arena, process, site, name) : nullptr;
    /* Opening a device can have side effects, so this checks an O_PATH descriptor and then reopens it. */
    auto_close int handle = path ? open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC) : -1;
    struct stat status;
    if (handle < 0 || fstat(handle, &status) < 0 ||
        !can_quote_file(&status, frame->module ? resolve_path(arena, process, site, frame->module) : nullptr))
        return nullptr;
    auto_fclose FILE *file = fopen(arena_printf(arena, "/proc/self/fd/%d", handle), "re");
    char line[MAX_LINE_LENGTH] = "";
    size_t length = 0;
    uint32_t line_number = 1;
    for (int c; file && line_number <= frame->line && (c = getc_unlocked(file)) != EOF;) {
        bool blank = c == ' ' || c == '\t' || c == '\r';
        if (c == '\n')
            line_number++;
        else if (line_number == frame->line && length + 1 < sizeof(line) &&
                 !(blank && (!length || line[length - 1] == ' ')))
            line[length++] = (char)(blank ? ' ' : c);
    }
    length -= length && line[length - 1] == ' ';
    line[length] = '\0';
    return length ? text_escape_copy(arena, line) : nullptr;
}
