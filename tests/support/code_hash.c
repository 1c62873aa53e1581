#include "support/code_hash.h"

#include <fcntl.h>

#include "base/hash.h"
#include "proc/maps.h"
#include "support/environment.h"

uint64_t hash_process_code(pid_t pid) {
    scoped(maps_free) struct maps *maps = nullptr;
    if (maps_read(pid, &maps) < 0)
        fail_test("process %d has exited", pid);
    auto_close int memory = open(format_string("/proc/%d/mem", maps->task), O_RDONLY | O_CLOEXEC);
    uint64_t digest = 0;
    for (size_t i = 0; i < maps->list.count; i++) {
        const struct mapping *mapping = &maps->list.items[i];
        if (!mapping->executable || !mapping->inode || mapping->deleted)
            continue;
        size_t size = mapping->end - mapping->start;
        auto_free char *code = mem_alloc(size, 1);
        if (pread(memory, code, size, (off_t)mapping->start) != (ssize_t)size)
            fail_test("cannot read %s in process %d", mapping->path, pid);
        digest = hash_bytes(code, size, digest);
    }
    return digest;
}
