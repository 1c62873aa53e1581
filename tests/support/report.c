#include "support/report.h"

#include <stdlib.h>
#include <string.h>

#include "support/child.h"
#include "support/environment.h"

static const char *format_excerpt(const json_t *json) {
    char *text = json_dumps(json, JSON_ENCODE_ANY);
    const char *start = format_string("%.1500s", text ? text : "nothing");
    free(text);
    return start;
}

json_t *report_parse(const char *text) {
    json_error_t error;
    json_t *report = json_loads(text, JSON_REJECT_DUPLICATES, &error);
    if (!report)
        fail_test("not JSON (%s): %.500s", error.text, text);
    return retain_pointer(report);
}

json_t *json_find_field(const json_t *json, const char *path) {
    while (json && *path) {
        size_t length = strcspn(path, ".");
        json = json_is_array(json) ? json_array_get(json, strtoul(path, nullptr, 10))
                                   : json_object_getn(json, path, length);
        path += length + (path[length] == '.');
    }
    return (json_t *)json;
}

json_t *json_get_field(const json_t *json, const char *path) {
    json_t *found = json_find_field(json, path);
    if (!found)
        fail_test("no %s in %s", path, format_excerpt(json));
    return found;
}

long long json_get_integer(const json_t *json, const char *path) {
    if (!json_is_integer(json_get_field(json, path)))
        fail_test("%s is not an integer in %s", path, format_excerpt(json));
    return json_integer_value(json_get_field(json, path));
}

double json_get_real(const json_t *json, const char *path) {
    if (!json_is_number(json_get_field(json, path)))
        fail_test("%s is not a number in %s", path, format_excerpt(json));
    return json_number_value(json_get_field(json, path));
}

const char *json_get_string(const json_t *json, const char *path) {
    if (!json_is_string(json_get_field(json, path)))
        fail_test("%s is not a string in %s", path, format_excerpt(json));
    return json_string_value(json_get_field(json, path));
}

static bool has_string_value(const json_t *json, const char *path, const char *text) {
    const char *value = json_string_value(json_find_field(json, path));
    return value && strcmp(value, text) == 0;
}

/* Returns the first element of array whose string at path equals text, or nullptr. */
static json_t *find_element(const json_t *array, const char *path, const char *text) {
    for (size_t i = 0; i < json_array_size(array); i++)
        if (has_string_value(json_array_get(array, i), path, text))
            return json_array_get(array, i);
    return nullptr;
}

json_t *find_process(const json_t *report, pid_t pid) {
    json_t *latest = nullptr, *process;
    size_t i;
    json_array_foreach (json_get_field(report, "processes"), i, process)
        if (json_integer_value(json_find_field(process, "pid")) == pid &&
            (!latest || json_get_integer(process, "instance") > json_get_integer(latest, "instance")))
            latest = process;
    return latest;
}

json_t *report_get_process(const json_t *report, pid_t pid) {
    json_t *process = find_process(report, pid);
    if (!process)
        fail_test("no process %d in %s%s", pid, format_excerpt(report), children_describe());
    return process;
}

json_t *get_named_thread(const json_t *process, const char *name) {
    json_t *thread = find_element(json_get_field(process, "threads"), "name", name);
    if (!thread)
        fail_test("no thread %s in %s", name, format_excerpt(json_get_field(process, "threads")));
    return thread;
}

json_t *find_warning(const json_t *process, const char *code) {
    return find_element(json_get_field(process, "warnings"), "code", code);
}

bool uses_allocator(const json_t *process, const char *allocator) {
    return find_element(json_get_field(process, "allocators"), "", allocator) != nullptr;
}

int find_frame_index(const json_t *site, const char *function) {
    size_t length = strlen(function), i;
    json_t *frame;
    json_array_foreach (json_get_field(site, "stack"), i, frame) {
        const char *name = json_string_value(json_find_field(frame, "function"));
        if (name && strncmp(name, function, length) == 0 && (name[length] == '\0' || name[length] == '('))
            return (int)i;
    }
    return -1;
}

json_t *get_unique_site(const json_t *process, const char *function) {
    json_t *found = nullptr, *site;
    size_t i, count = 0;
    json_array_foreach (json_get_field(process, "sites"), i, site) {
        if (find_frame_index(site, function) >= 0) {
            found = site;
            count++;
        }
    }
    if (count != 1)
        fail_test("expected one site in %s, found %zu%s", function, count, process_describe(process));
    return found;
}

struct matched_totals sum_matching_sites(const json_t *process, const char *kind, const char *function) {
    struct matched_totals totals = {0};
    json_t *site;
    size_t i;
    json_array_foreach (json_get_field(process, "sites"), i, site) {
        if (!has_string_value(site, "kind", kind) || find_frame_index(site, function) < 0)
            continue;
        totals.bytes += json_integer_value(json_get_field(site, "live_bytes"));
        totals.blocks += json_integer_value(json_get_field(site, "live_blocks"));
        totals.allocated_bytes += json_get_integer(site, "allocated_bytes");
        totals.allocated_blocks += json_get_integer(site, "allocated_blocks");
        totals.site_count++;
    }
    return totals;
}

const char *process_describe(const json_t *process) {
    const char *text = format_string("\n%s bytes in %s blocks, %s mapped; allocators %s; warnings %s",
                                     format_excerpt(json_find_field(process, "live_bytes")),
                                     format_excerpt(json_find_field(process, "live_blocks")),
                                     format_excerpt(json_find_field(process, "mapped_bytes")),
                                     format_excerpt(json_find_field(process, "allocators")),
                                     format_excerpt(json_find_field(process, "warnings")));
    const json_t *site;
    for (size_t i = 0; i < 12 && (site = json_array_get(json_get_field(process, "sites"), i)); i++) {
        text = format_string("%s\n  %s %s bytes, %s of %s blocks:", text, json_get_string(site, "kind"),
                             format_excerpt(json_get_field(site, "live_bytes")),
                             format_excerpt(json_get_field(site, "live_blocks")),
                             format_excerpt(json_get_field(site, "allocated_blocks")));
        const json_t *frame;
        for (size_t k = 0; k < 6 && (frame = json_array_get(json_get_field(site, "stack"), k)); k++) {
            const char *name = json_string_value(json_find_field(frame, "function"));
            text = format_string("%s %s%s", text, k ? "< " : "", name ? name : "?");
        }
    }
    return text;
}
