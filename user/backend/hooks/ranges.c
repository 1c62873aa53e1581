#include "backend/image.h"

#include "symbols/location.h"

bool image_is_hidden_address(const struct image *image, uint64_t address) {
    for (size_t i = 0; i < image->hidden_ranges.count; i++)
        if (address - image->hidden_ranges.items[i].address < image->hidden_ranges.items[i].size)
            return true;
    return false;
}

size_t image_remove_hidden_frames(const struct image *image, uint64_t *locations, size_t count) {
    for (size_t i = 0; i < image->hidden_ranges.count; i++) {
        struct extent range = image->hidden_ranges.items[i];
        uint64_t first = space_get_location(image->space, range.address);
        size_t kept = 1;
        for (size_t frame = 1; frame < count; frame++)
            if ((locations[frame] | LOCATION_EXACT) - first >= range.size)
                locations[kept++] = locations[frame];
        count = kept;
    }
    return count;
}
