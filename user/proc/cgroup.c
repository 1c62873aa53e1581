#include "proc/cgroup.h"

#include <errno.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/text.h"
#include "proc/process.h"

/* In order of precedence for cgroup_identity.path. */
enum hierarchy {
    HIERARCHY_UNIFIED,
    HIERARCHY_SYSTEMD,
    HIERARCHY_MEMORY,
    HIERARCHY_COUNT
};

constexpr int CONTAINER_ID_DIGITS = 64;

static bool list_contains(const char *list, const char *word) {
    size_t length = strlen(word);
    for (const char *cursor = list; (cursor = strstr(cursor, word)); cursor += length)
        if ((cursor == list || cursor[-1] == ',') && (cursor[length] == ',' || cursor[length] == '\0'))
            return true;
    return false;
}

/* Copies the part of name between prefix and suffix to out. Returns false unless name has both. */
static bool copy_between(const char *name, const char *prefix, const char *suffix, char *out, size_t size) {
    size_t affix_length = strlen(prefix) + strlen(suffix);
    if (strlen(name) <= affix_length || !text_starts_with(name, prefix) || !text_ends_with(name, suffix))
        return false;
    (void)snprintf(out, size, "%.*s", (int)(strlen(name) - affix_length), name + strlen(prefix));
    return true;
}

static void parse_container_id(const char *parent, const char *name, char *out, size_t size) {
    /* The cgroup of conmon (Podman, CRI-O) contains the container id, but is outside the container. */
    if (strstr(name, "conmon"))
        return;
    for (const char *cursor = name; *cursor;) {
        size_t digits = strspn(cursor, "0123456789abcdef");
        if (digits == CONTAINER_ID_DIGITS) {
            (void)snprintf(out, size, "%.*s", CONTAINER_ID_DIGITS, cursor);
            return;
        }
        cursor += digits ? digits : 1;
    }
    if (strcmp(parent, "lxc") == 0 || strcmp(parent, "lxc.payload") == 0)
        (void)copy_between(name, "", "", out, size);
    else if (!copy_between(name, "lxc.payload.", "", out, size) &&
             !copy_between(name, "systemd-nspawn@", ".service", out, size))
        (void)copy_between(name, "machine-", ".scope", out, size);
}

static bool is_unit_name(const char *name) {
    static const char *const suffixes[] = {".service", ".scope", ".socket", ".mount", ".swap"};
    for (size_t i = 0; i < COUNT_OF(suffixes); i++)
        if (text_ends_with(name, suffixes[i]))
            return true;
    return false;
}

/* The unit is the first component below the slices. Only user@ managers contain nested units. */
static void parse_unit_and_container(const char *path, struct cgroup_identity *identity) {
    auto_free char *copy = mem_strdup(path);
    const char *parent = "";
    bool in_slices = true;
    char *rest = nullptr;
    for (const char *name = strtok_r(copy, "/", &rest); name; name = strtok_r(nullptr, "/", &rest)) {
        if (in_slices && is_unit_name(name)) {
            /* systemd puts "_" before a name that could be mistaken for a controller's file. */
            (void)snprintf(identity->unit, sizeof(identity->unit), "%s", name + (name[0] == '_'));
            in_slices = text_starts_with(name, "user@");
        } else if (!text_ends_with(name, ".slice") && strcmp(name, "..") != 0) {
            in_slices = false;
        }
        parse_container_id(parent, name, identity->container, sizeof(identity->container));
        parent = name;
    }
}

void cgroup_parse(FILE *membership, struct cgroup_identity *identity) {
    char paths[HIERARCHY_COUNT][PATH_MAX] = {{0}};
    auto_free char *line = nullptr;
    size_t capacity = 0;
    while (getline(&line, &capacity, membership) > 0) {
        char *path = line;
        line[strcspn(line, "\n")] = '\0';
        (void)strsep(&path, ":");
        const char *controllers = strsep(&path, ":");
        if (!path)
            continue;
        if (!*controllers)
            (void)snprintf(paths[HIERARCHY_UNIFIED], PATH_MAX, "%s", path);
        if (list_contains(controllers, "name=systemd"))
            (void)snprintf(paths[HIERARCHY_SYSTEMD], PATH_MAX, "%s", path);
        if (list_contains(controllers, "memory"))
            (void)snprintf(paths[HIERARCHY_MEMORY], PATH_MAX, "%s", path);
    }

    memset(identity, 0, sizeof(*identity));
    for (size_t i = 0; i < HIERARCHY_COUNT; i++)
        if (strlen(identity->path) <= 1 && paths[i][0])
            memcpy(identity->path, paths[i], PATH_MAX);
    memcpy(identity->memory_path, paths[paths[HIERARCHY_MEMORY][0] ? HIERARCHY_MEMORY : HIERARCHY_UNIFIED],
           PATH_MAX);
    parse_unit_and_container(identity->path, identity);
}

int cgroup_identify(pid_t pid, struct cgroup_identity *identity) {
    /* Under v1, an exited main thread appears in the root cgroup. Kernel threads have no live thread. */
    pid_t task = pid;
    (void)process_find_live_thread(pid, &task);
    auto_free char *path = mem_printf("/proc/%d/task/%d/cgroup", pid, task);
    auto_fclose FILE *file = fopen(path, "re");
    if (!file)
        return errno == ENOENT ? -ESRCH : -errno;
    cgroup_parse(file, identity);
    return 0;
}

/* Parses the number after key on the first line that starts with key (may be ""). False for "max". */
static bool read_number(const char *directory, const char *name, const char *key, uint64_t *number) {
    auto_free char *path = mem_printf("%s/%s", directory, name);
    auto_fclose FILE *file = fopen(path, "re");
    char line[128];
    while (file && fgets(line, sizeof(line), file)) {
        if (!text_starts_with(line, key))
            continue;
        char *end = nullptr;
        uint64_t value = strtoull(line + strlen(key), &end, 10);
        if (end == line + strlen(key))
            return false;
        *number = value;
        return true;
    }
    return false;
}

struct memory_files {
    const char *limit, *usage;
    const char *reclaimable[3]; /* keys of memory.stat */
};

static const struct memory_files v1_files = {
    "memory.limit_in_bytes", "memory.usage_in_bytes", {"total_inactive_file ", "total_active_file "}};
static const struct memory_files v2_files = {
    "memory.max", "memory.current", {"inactive_file ", "active_file ", "slab_reclaimable "}};

static uint64_t read_available_bytes(const char *directory, const struct memory_files *files) {
    /* cgroup v1 represents "no limit" as the largest multiple of the page size. */
    const uint64_t unlimited = 1ULL << 62;
    uint64_t limit = 0;
    uint64_t used = 0;
    if (!read_number(directory, files->limit, "", &limit) || limit >= unlimited ||
        !read_number(directory, files->usage, "", &used))
        return UINT64_MAX;
    for (size_t i = 0; i < COUNT_OF(files->reclaimable) && files->reclaimable[i]; i++) {
        uint64_t cache = 0;
        (void)read_number(directory, "memory.stat", files->reclaimable[i], &cache);
        used -= MIN_OF(used, cache);
    }
    return limit - MIN_OF(limit, used);
}

static uint64_t read_min_available_bytes(const char *mount_point, const char *relative_path,
                                         const struct memory_files *files) {
    auto_free char *directory = mem_printf("%s%s", mount_point, relative_path);
    uint64_t min_available = UINT64_MAX;
    for (;;) {
        uint64_t available = read_available_bytes(directory, files);
        min_available = MIN_OF(min_available, available);
        char *slash = strrchr(directory + strlen(mount_point), '/');
        if (!slash)
            return min_available;
        *slash = '\0';
    }
}

/* mountinfo escapes spaces and backslashes, which are common in systemd names, in octal. */
static void unescape_octal(char *text) {
    char *out = text;
    for (const char *in = text; *in;) {
        if (in[0] == '\\' && strspn(in + 1, "01234567") >= 3) {
            *out++ = (char)((in[1] - '0') << 6 | (in[2] - '0') << 3 | (in[3] - '0'));
            in += 4;
        } else {
            *out++ = *in++;
        }
    }
    *out = '\0';
}

uint64_t cgroup_read_available_bytes(FILE *mounts, const char *memory_path) {
    uint64_t min_available = UINT64_MAX;
    auto_free char *line = nullptr;
    size_t capacity = 0;
    while (getline(&line, &capacity, mounts) > 0) {
        auto_free char *root = nullptr;
        auto_free char *mount_point = nullptr;
        auto_free char *options = nullptr;
        const char *type = strstr(line, " - cgroup");
        if (!type || sscanf(line, "%*s %*s %*s %ms %ms", &root, &mount_point) != 2 ||
            sscanf(type, " - %*s %*s %ms", &options) != 1)
            continue;
        bool v2 = text_starts_with(type, " - cgroup2 ");
        unescape_octal(root);
        unescape_octal(mount_point);

        /* A container often mounts only its own subtree. */
        size_t skipped = strcmp(root, "/") == 0 ? 0 : strlen(root);
        if ((!v2 && !list_contains(options, "memory")) || strncmp(memory_path, root, skipped) != 0)
            continue;
        const char *relative_path = memory_path + skipped;
        if ((*relative_path && *relative_path != '/') || text_starts_with(relative_path, "/.."))
            continue;
        uint64_t available = read_min_available_bytes(mount_point, relative_path, v2 ? &v2_files : &v1_files);
        min_available = MIN_OF(min_available, available);
    }
    return min_available;
}

int cgroup_get_available_memory(pid_t pid, uint64_t *bytes) {
    struct cgroup_identity identity = {0};
    int status = cgroup_identify(pid, &identity);
    if (status < 0)
        return status;
    auto_fclose FILE *mounts = fopen("/proc/self/mountinfo", "re");
    uint64_t min_available = mounts ? cgroup_read_available_bytes(mounts, identity.memory_path) : UINT64_MAX;
    uint64_t available_kib = 0;
    if (read_number("/proc", "meminfo", "MemAvailable:", &available_kib))
        min_available = MIN_OF(min_available, available_kib * KIB);
    if (min_available == UINT64_MAX)
        return -ENODATA;
    *bytes = min_available;
    return 0;
}
