#include "symbols/perf_map.h"

#include <string.h>

#include "base/cleanup.h"
#include "fuzz.h"

static const uint64_t addresses[] = {0, 1, 0x10, 0x11, 0x1000, 0x7f0000001000, UINT64_MAX};

static void check_name(void *context, size_t index, const char *name) {
    (void)context;
    if (index >= COUNT_OF(addresses) || !name[0] || strchr(name, '\n'))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    auto_close int fd = create_input_file(data, size);
    (void)perf_map_read(fd, addresses, COUNT_OF(addresses), check_name, nullptr);
    return 0;
}
