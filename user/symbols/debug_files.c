#include "symbols/debug_files.h"

#include <elfutils/libdwelf.h>
#include <errno.h>
#include <lzma.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <zlib.h>

#include "base/text.h"

#define SYSTEM_DIRECTORY "/usr/lib/debug"
constexpr uint64_t MAX_CHECKSUMMED_BYTES = 2 * GIB;
constexpr uint64_t MAX_EXTRACTED_BYTES = 64 * MIB;
constexpr uint64_t MAX_XZ_MEMORY = 128 * MIB;

constexpr int CHUNK_BYTES = 64 * 1024;

/* The state of one file search. The first matching candidate is kept. */
struct lookup {
    const char *build_id; /* nullptr for split DWARF */
    uint32_t checksum;    /* compared if there is no build id */
    struct debug_file found;
};

void debug_file_close(struct debug_file *file) {
    (void)elf_end(file->elf);
    if (file->path)
        (void)close(file->fd);
    free(file->path);
    *file = (struct debug_file){0};
}

static bool has_checksum(int fd, uint32_t expected) {
    struct stat status;
    if (fstat(fd, &status) < 0 || (uint64_t)status.st_size > MAX_CHECKSUMMED_BYTES)
        return false;
    auto_free uint8_t *chunk = mem_alloc(CHUNK_BYTES, 1);
    uLong sum = 0;
    ssize_t count;
    for (off_t offset = 0; offset < status.st_size && (count = pread(fd, chunk, CHUNK_BYTES, offset)) > 0;
         offset += count)
        sum = crc32(sum, chunk, (uInt)count);
    return sum == expected;
}

/* A debug directory may contain the stripped program, which must not shadow its debug file. */
static bool has_symbols(Elf *elf) {
    GElf_Shdr header;
    return elf_file_find_section_by_type(elf, SHT_SYMTAB, &header) || elf_file_has_dwarf(elf) ||
           elf_file_find_section(elf, ".debug_str", &header);
}

static bool is_match(const struct lookup *lookup, Elf *elf, int fd) {
    GElf_Shdr header;
    if (!lookup->build_id)
        return elf_file_find_section(elf, ".debug_info.dwo", &header);
    return has_symbols(elf) &&
           (lookup->build_id[0] ? strcmp(elf_file_get_build_id(elf).hex, lookup->build_id) == 0
                                : has_checksum(fd, lookup->checksum));
}

static void try_file(struct lookup *lookup, int candidate, const char *path) {
    auto_close int fd = candidate;
    scoped(elf_end) Elf *elf = fd >= 0 && !lookup->found.elf ? elf_file_open(fd) : nullptr;
    if (elf && is_match(lookup, elf, fd))
        lookup->found = (struct debug_file){take_ptr(elf), take_fd(&fd), mem_strdup(path)};
}

/* If root is nullptr, the path is not confined, since the user chose it. */
PRINTF_LIKE(3) static void try_path(struct lookup *lookup, const struct root *root, const char *format, ...) {
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path, sizeof(path), format, arguments);
    va_end(arguments);
    if (!lookup->found.elf && length < PATH_MAX)
        try_file(lookup, root ? root_open_file(root, path, 0) : open_regular_file(path), path);
}

static void try_build_id(struct lookup *lookup, const struct debug_search *search, const struct root *root) {
    const char *id = lookup->build_id;
    if (strlen(id) < 4 || id[strspn(id, "0123456789abcdef")])
        return;
    for (size_t i = 0; i < search->dir_count; i++) {
        try_path(lookup, nullptr, "%s/.build-id/%.2s/%s.debug", search->dirs[i], id, id + 2);
        try_path(lookup, nullptr, "%s/%.2s/%s.debug", search->dirs[i], id, id + 2);
        try_path(lookup, nullptr, "%s/%s.debug", search->dirs[i], id);
        try_path(lookup, nullptr, "%s/%s/debuginfo", search->dirs[i], id);
    }
    if (root)
        try_path(lookup, root, SYSTEM_DIRECTORY "/.build-id/%.2s/%s.debug", id, id + 2);
    if (!root || root != search->own_root)
        try_path(lookup, nullptr, SYSTEM_DIRECTORY "/.build-id/%.2s/%s.debug", id, id + 2);
    try_file(lookup, downloads_open(search->downloads, id), "the file from debuginfod");
}

static void try_name_in_dirs(struct lookup *lookup, const struct debug_search *search, const char *name) {
    for (size_t i = 0; i < search->dir_count; i++) {
        try_path(lookup, nullptr, "%s/%s.debug", search->dirs[i], text_basename(name));
        try_path(lookup, nullptr, "%s/%s", search->dirs[i], text_basename(name));
    }
}

/* Includes the trailing slash. */
static int get_directory_length(const char *path) {
    return (int)(text_basename(path) - path);
}

static const char *read_debuglink(Elf *elf, uint32_t *checksum) {
    GElf_Shdr header;
    return elf_file_get_data(elf_file_find_section(elf, ".gnu_debuglink", &header))
               ? dwelf_elf_gnu_debuglink(elf, checksum)
               : nullptr;
}

struct debug_file debug_file_find(const struct debug_search *search, const struct debug_query *query,
                                  Elf *module) {
    struct lookup lookup = {.build_id = query->build_id};
    try_build_id(&lookup, search, query->root);
    const char *link = module ? read_debuglink(module, &lookup.checksum) : nullptr;
    if (link)
        try_name_in_dirs(&lookup, search, link);
    if (link && query->root) {
        int length = get_directory_length(query->path);
        try_path(&lookup, query->root, "%.*s%s", length, query->path, link);
        try_path(&lookup, query->root, "%.*s.debug/%s", length, query->path, link);
        try_path(&lookup, query->root, SYSTEM_DIRECTORY "%.*s%s", length, query->path, link);
    }
    if (query->build_id[0])
        try_name_in_dirs(&lookup, search, query->path);
    if (query->build_id[0] && query->root && !module)
        try_path(&lookup, query->root, "%s", query->path);
    return lookup.found;
}

struct debug_file debug_file_find_supplement(const struct debug_search *search, const struct root *root,
                                             Elf *elf, const char *path) {
    struct build_id id;
    const char *link = elf_file_get_supplement(elf, &id);
    if (!link || !id.hex[0])
        return (struct debug_file){0};
    struct lookup lookup = {.build_id = id.hex};
    try_build_id(&lookup, search, root);
    try_name_in_dirs(&lookup, search, link);
    if (root)
        try_path(&lookup, root, "%.*s%s", link[0] == '/' ? 0 : get_directory_length(path), path, link);

    /* Distributions install supplementary files in .dwz, next to .build-id. */
    const char *shared = strstr(link, ".dwz/");
    if (shared && !strstr(shared, "..")) {
        for (size_t i = 0; i < search->dir_count; i++)
            try_path(&lookup, nullptr, "%s/%s", search->dirs[i], shared);
        if (root)
            try_path(&lookup, root, SYSTEM_DIRECTORY "/%s", shared);
        try_path(&lookup, nullptr, SYSTEM_DIRECTORY "/%s", shared);
    }
    return lookup.found;
}

struct debug_file debug_file_find_split(const struct debug_search *search, const struct root *root,
                                        const char *path, const char *directory, const char *name) {
    struct lookup lookup = {0};
    if (root)
        try_path(&lookup, root, "%s/%s", directory, name);
    for (size_t i = 0; i < search->dir_count && !strstr(name, ".."); i++)
        try_path(&lookup, nullptr, "%s/%s", search->dirs[i], name);
    try_name_in_dirs(&lookup, search, name);
    if (root)
        try_path(&lookup, root, "%.*s%s", get_directory_length(path), path, text_basename(name));
    return lookup.found;
}

static bool inflate_xz(const Elf_Data *data, int fd) {
    lzma_stream stream = LZMA_STREAM_INIT;
    lzma_ret status = lzma_stream_decoder(&stream, MAX_XZ_MEMORY, 0);
    stream.next_in = data->d_buf;
    stream.avail_in = data->d_size;
    auto_free uint8_t *chunk = mem_alloc(CHUNK_BYTES, 1);
    while (status == LZMA_OK && stream.total_out < MAX_EXTRACTED_BYTES) {
        stream.next_out = chunk;
        stream.avail_out = CHUNK_BYTES;
        status = lzma_code(&stream, LZMA_FINISH);
        size_t size = CHUNK_BYTES - stream.avail_out;
        if (write(fd, chunk, size) != (ssize_t)size)
            status = LZMA_MEM_ERROR;
    }
    lzma_end(&stream);
    return status == LZMA_STREAM_END;
}

int debug_file_extract(Elf *module, struct debug_file *file) {
    GElf_Shdr header;
    Elf_Scn *section = elf_file_find_section(module, ".gnu_debugdata", &header);
    if (!section)
        return -ENOENT;
    Elf_Data *data = elf_file_get_data(section);
    auto_close int fd = memfd_create("minidebuginfo", MFD_CLOEXEC);
    Elf *elf = data && fd >= 0 && inflate_xz(data, fd) ? elf_file_open(fd) : nullptr;
    if (!elf)
        return -EBADMSG;
    *file = (struct debug_file){elf, take_fd(&fd), mem_strdup(".gnu_debugdata")};
    return 0;
}
