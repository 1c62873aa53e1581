#include "proc/pagemap.h"

#include <fcntl.h>

#include "arch/arch.h"
#include "base/cleanup.h"
#include "base/macros.h"
#include "base/memory.h"

#define PRESENT (1ULL << 63)
#define SWAPPED (1ULL << 62)
#define FILE_OR_SHARED (1ULL << 61)
#define EXCLUSIVE (1ULL << 56)

int pagemap_open(pid_t tid) {
    auto_free char *path = mem_printf("/proc/%d/pagemap", tid);
    return open(path, O_RDONLY | O_CLOEXEC);
}

bool pagemap_count_pages(int pagemap, uint64_t start, uint64_t end, struct page_counts *counts) {
    uint64_t entries[4096];
    uint64_t page_size = get_page_bytes();
    for (uint64_t page = start / page_size, last = end / page_size; page < last;) {
        size_t size = MIN_OF(last - page, COUNT_OF(entries)) * sizeof(*entries);
        if (pread(pagemap, entries, size, (off_t)(page * sizeof(*entries))) != (ssize_t)size)
            return false;
        for (size_t i = 0; i < size / sizeof(*entries); i++, page++) {
            if (entries[i] & SWAPPED)
                counts->swapped += page_size;
            else if (entries[i] & FILE_OR_SHARED)
                counts->shared += page_size;
            else if (entries[i] & EXCLUSIVE)
                counts->exclusive += page_size;
            else if (entries[i] & PRESENT)
                counts->other += page_size;
        }
    }
    return true;
}
