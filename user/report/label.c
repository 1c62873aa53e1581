#include "report/label.h"

#include <inttypes.h>
#include <string.h>
#include <time.h>

#include "model/function_name.h"

const char *label_format_frame(const struct frame *frame, struct label_buffer *buffer) {
    if (frame->function && frame->function[0])
        return frame->function;
    char *text = buffer->text;
    if (frame->module)
        (void)snprintf(text, sizeof(buffer->text), "%s+0x%" PRIx64, text_basename(frame->module),
                       frame->offset);
    else if (frame->file)
        (void)snprintf(text, sizeof(buffer->text), "%s:%" PRIu32, frame->file, frame->line);
    else if (frame->offset)
        (void)snprintf(text, sizeof(buffer->text), "0x%" PRIx64, frame->offset);
    else
        return "[unknown]";
    return text;
}

const char *label_format_unique(const struct frame *frame, struct label_buffer *buffer) {
    if (!frame->function || !frame->file || frame->module || frame->offset)
        return label_format_frame(frame, buffer);
    (void)snprintf(buffer->text, sizeof(buffer->text), "%s (%s:%" PRIu32 ")", frame->function, frame->file,
                   frame->line);
    return buffer->text;
}

const char *label_format_process(const struct process *process, struct label_buffer *buffer) {
    const char *name = process->comm && process->comm[0] ? process->comm : "[unknown]";
    if (process->pid > 0)
        (void)snprintf(buffer->text, sizeof(buffer->text), "%s (%" PRId32 ")", name, process->pid);
    else
        (void)snprintf(buffer->text, sizeof(buffer->text), "%s", name);
    return buffer->text;
}

bool label_starts_in_allocator(const struct site *site) {
    return site->stack.depth > 0 && site->stack.frames[0]->exact && site->kind != KIND_FAULTS;
}

const char *label_get_class(const struct site *site) {
    if (site->stack.depth < 2)
        return nullptr;
    const struct frame *frame = site->stack.frames[0];
    return frame->module || frame->offset || frame->file ? nullptr : frame->function;
}

bool label_is_folded(const struct site *site, size_t index) {
    for (size_t i = 0; index > 0 && site->stack.frames[index]->interpreter && i < site->stack.depth; i++)
        if (site->stack.frames[i]->language)
            return true;
    return false;
}

const char *label_format_short(const struct frame *frame, struct label_buffer *buffer) {
    const char *name = label_format_frame(frame, buffer);
    bool is_native = name == frame->function && !frame->language && !frame->jit;
    return is_native ? function_name_shorten(name, buffer->text, sizeof(buffer->text)) : name;
}

const char *label_get_path(const struct frame *frame) {
    static const char url[] = "file://";
    return frame->file && text_starts_with(frame->file, url) ? frame->file + strlen(url) : frame->file;
}

const char *label_format_location(const struct frame *frame, struct label_buffer *buffer) {
    constexpr int LONG_PATH = 36;
    if (!frame->file)
        return frame->function && frame->module ? text_basename(frame->module) : nullptr;
    const char *path = label_get_path(frame);
    while (text_starts_with(path, "./") || text_starts_with(path, "../"))
        path = strchr(path, '/') + 1;
    const char *tail = path;
    while (strlen(tail) > LONG_PATH && strchr(tail + 1, '/'))
        tail = strchr(tail + 1, '/');
    (void)snprintf(buffer->text, sizeof(buffer->text), frame->line ? "%s%s:%" PRIu32 : "%s%s",
                   tail == path ? "" : "...", tail, frame->line);
    return buffer->text;
}

const char *label_format_time(const struct snapshot *snapshot, struct label_buffer *buffer) {
    struct tm utc;
    buffer->text[0] = '\0';
    if (gmtime_r(&(time_t){snapshot->time_ms / 1000}, &utc))
        (void)strftime(buffer->text, sizeof(buffer->text), "%Y-%m-%dT%H:%M:%SZ", &utc);
    return buffer->text;
}
