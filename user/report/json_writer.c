#include "report/json_writer.h"
#include "report/warning_text.h"

#include <inttypes.h>

static void begin_value(struct json_writer *out, const char *key) {
    if (out->needs_comma)
        fputs_unlocked(out->in_html ? "," : ", ", out->file);
    out->needs_comma = true;
    if (!key)
        return;
    putc_unlocked('"', out->file);
    fputs_unlocked(key, out->file);
    fputs_unlocked(out->in_html ? "\":" : "\": ", out->file);
}

void json_write_literal(struct json_writer *out, const char *key, const char *literal) {
    begin_value(out, key);
    fputs_unlocked(literal, out->file);
}

void json_write_unsigned(struct json_writer *out, const char *key, uint64_t count) {
    begin_value(out, key);
    fprintf(out->file, "%" PRIu64, count);
}

void json_write_signed(struct json_writer *out, const char *key, int64_t number) {
    begin_value(out, key);
    fprintf(out->file, "%" PRId64, number);
}

void json_write_string(struct json_writer *out, const char *key, const char *text) {
    if (!text)
        return;
    json_write_literal(out, key, "\"");
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        bool special = *at == '"' || *at == '\\';
        if (*at < ' ' || (out->in_html && (special || *at == '<')))
            fprintf(out->file, "\\u%04x", *at);
        else if (special)
            fprintf(out->file, "\\%c", *at);
        else
            putc_unlocked(*at, out->file);
    }
    putc_unlocked('"', out->file);
}

void json_open_scope(struct json_writer *out, const char *key, const char *bracket) {
    json_write_literal(out, key, bracket);
    out->needs_comma = false;
}

void json_close_scope(struct json_writer *out, const char *brackets) {
    fputs_unlocked(brackets, out->file);
    out->needs_comma = true;
}

void json_write_id(struct json_writer *out, const char *key, uint64_t id) {
    begin_value(out, key);
    fprintf(out->file, "\"%016" PRIx64 "\"", id);
}

void json_write_path(struct json_writer *out, const char *key, struct path path) {
    if (!path.count) {
        json_write_literal(out, key, "null");
        return;
    }
    json_open_scope(out, key, "[");
    for (const struct link *link = path.links; link < path.links + path.count; link++) {
        json_open_scope(out, nullptr, "{");
        json_write_string(out, "kind", link_kind_names[link->kind]);
        if (link->tid)
            json_write_signed(out, "tid", link->tid);
        json_write_string(out, "name", link->name);
        json_write_string(out, "module", link->module);
        json_write_string(out, "type", link->type);
        if (link->kind == LINK_BLOCKS) {
            json_write_unsigned(out, "blocks", link->blocks);
            json_write_unsigned(out, "bytes", link->bytes);
        }
        if (link->size)
            json_write_unsigned(out, "size", link->size);
        if (link->linked)
            json_write_literal(out, "linked", "true");
        if (link->site)
            json_write_id(out, "site", link->site);
        json_close_scope(out, "}");
    }
    json_close_scope(out, "]");
}

void json_write_warnings(struct json_writer *out, const struct warnings *warnings) {
    json_open_scope(out, "warnings", "[");
    for (size_t i = 0; i < warnings->count; i++) {
        auto_free char *message = warning_format(&warnings->items[i]);
        json_open_scope(out, nullptr, "{");
        json_write_string(out, "code", warnings->items[i].code);
        json_write_string(out, "message", message);
        json_close_scope(out, "}");
    }
    json_close_scope(out, "]");
}
