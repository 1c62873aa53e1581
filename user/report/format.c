#include "report/format.h"

#include <errno.h>
#include <string.h>
#include <strings.h>

#define ADDRESS_OF(name) &format_##name,

const struct format *const formats[] = {EACH_FORMAT(ADDRESS_OF) nullptr};

const struct format *format_find_by_name(const char *name) {
    for (const struct format *const *format = formats; *format; format++)
        if (strcasecmp((*format)->name, name) == 0)
            return *format;
    return nullptr;
}

static bool has_extension(const char *path, const char *extension) {
    size_t length = strlen(path);
    return length >= strlen(extension) && strcasecmp(path + length - strlen(extension), extension) == 0;
}

const struct format *format_find_by_extension(const char *path) {
    for (const struct format *const *format = formats; *format; format++)
        for (size_t i = 0; i < COUNT_OF((*format)->extensions) && (*format)->extensions[i]; i++)
            if (has_extension(path, (*format)->extensions[i]))
                return *format;
    return nullptr;
}

int format_choose_for_path(const char *path, const struct format **format, struct error *error) {
    static const struct {
        const char *extensions[9];
        const char *advice;
    } unsupported[] = {
        {{".svg", ".svgz", ".png", ".jpg", ".jpeg", ".gif", ".webp", ".pdf"},
         "name a .html file for a flame graph, or a .folded one for flamegraph.pl"},
        {{".xlsx", ".xls", ".ods", ".tsv", ".parquet"}, "name a .csv file"},
        {{".xml", ".yaml", ".yml"}, "name a .json file"},
        {{".gz", ".zst", ".xz", ".bz2", ".zip", ".pb"},
         "name a .pb.gz file for pprof, or compress the output with a pipe"},
        {{".db", ".sqlite", ".sqlite3"}, "make a recording with --record"},
    };
    const struct format *known = format_find_by_extension(path);
    for (size_t i = 0; !known && i < COUNT_OF(unsupported); i++)
        for (const char *const *extension = unsupported[i].extensions; *extension; extension++)
            if (has_extension(path, *extension))
                return error_set(error, -EINVAL, "no format writes %s files; %s, or choose one with -f",
                                 *extension, unsupported[i].advice);
    *format = known ? known : &format_text;
    return 0;
}
