#include "collect/collector_private.h"

#include "proc/pagemap.h"

/* A sanitizer's shadow memory spans terabytes, and reading pagemap takes a few milliseconds per GiB. */
constexpr uint64_t MAX_MEASURED_BYTES = 64 * GIB;

bool measure_resident_bytes(pid_t pid, struct extent *ranges, size_t count) {
    scoped(maps_free) struct maps *maps = nullptr;
    if (maps_read(pid, &maps) < 0)
        return false;
    auto_close int pagemap = pagemap_open(maps->task);
    const struct mapping *first = maps->list.items;
    const struct mapping *last = first + maps->list.count;
    uint64_t measured = 0;
    for (struct extent *range = ranges; range < ranges + count; range++) {
        uint64_t range_end = range->address + range->size;
        struct page_counts pages = {0};
        while (first < last && first->end <= range->address)
            first++;
        for (const struct mapping *mapping = first; mapping < last && mapping->start < range_end; mapping++) {
            /* Runtimes reserve many GiB as PROT_NONE. */
            if (!mapping->readable && !mapping->writable && !mapping->executable)
                continue;
            uint64_t start = MAX_OF(mapping->start, range->address);
            uint64_t end = MIN_OF(mapping->end, range_end);
            measured += end - start;
            if (measured > MAX_MEASURED_BYTES || !pagemap_count_pages(pagemap, start, end, &pages))
                return false;
        }
        range->size = pages.swapped + pages.shared + pages.exclusive + pages.other;
    }
    return true;
}
