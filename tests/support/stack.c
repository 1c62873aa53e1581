#include "support/stack.h"

#include <fnmatch.h>

const char *format_site_functions(const json_t *site) {
    char *text = nullptr;
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    json_t *frame;
    size_t i;
    json_array_foreach (json_get_field(site, "stack"), i, frame)
        (void)fprintf(stream, "%s%s", i ? " < " : "",
                      json_find_field(frame, "function") ? json_get_string(frame, "function") : "?");
    (void)fclose(stream);
    return text;
}

bool matches_stack_pattern(const json_t *site, const char *pattern) {
    return fnmatch(pattern, format_site_functions(site), 0) == 0;
}

json_t *get_site_by_bytes(const json_t *process, long long bytes) {
    json_t *found = nullptr;
    json_t *site;
    size_t i;
    json_array_foreach (json_get_field(process, "sites"), i, site) {
        if (strcmp(json_get_string(site, "kind"), "heap") != 0 ||
            json_get_integer(site, "live_bytes") != bytes)
            continue;
        if (found)
            fail_test("two sites hold %lld bytes%s", bytes, process_describe(process));
        found = site;
    }
    if (!found)
        fail_test("no site holds %lld bytes%s", bytes, process_describe(process));
    return found;
}

json_t *get_function_frame(const json_t *site, const char *function) {
    int index = find_frame_index(site, function);
    if (index < 0)
        fail_test("no %s in %s", function, format_site_functions(site));
    return json_get_field(site, format_string("stack.%d", index));
}
