#include <criterion/criterion.h>
#include <string.h>
#include <sys/mman.h>

#include "base/cleanup.h"
#include "symbols/perf_map.h"

constexpr int MAX_ADDRESSES = 100;

static char found[MAX_ADDRESSES][32];

static void store_name(void *context, size_t index, const char *name) {
    (void)context;
    (void)snprintf(found[index], sizeof(found[index]), "%.31s", name);
}

static int create_map_file(void) {
    memset(found, 0, sizeof(found));
    return memfd_create("map", MFD_CLOEXEC);
}

Test(perf_map, parses_each_runtimes_line_format) {
    auto_close int fd = create_map_file();
    dprintf(fd, "0x00007f0000001000 0x0000000000000040 void Leak.hoard(int)\n"
                "7f0000002000 1A JS:*grow /app.js:3\r\n"
                "\n"
                "7f0000003000\t10\ttabs\n"
                "7f0000004000 10 still being writ");
    const uint64_t addresses[] = {0x7f0000000fff, 0x7f0000001000, 0x7f0000001040,
                                  0x7f0000002019, 0x7f0000003000, 0x7f0000004000};
    const char *const names[] = {"", "void Leak.hoard(int)", "", "JS:*grow /app.js:3", "tabs", ""};
    cr_expect_eq(perf_map_read(fd, addresses, COUNT_OF(addresses), store_name, nullptr).malformed_lines, 0);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        cr_expect_str_eq(found[i], names[i]);
}

Test(perf_map, malformed_lines_are_counted_and_skipped) {
    auto_close int fd = create_map_file();
    dprintf(fd,
            "root:x:0:0\n10\n10 10\n-10 100 negative\n10 ffffffffffffffff wraps\n"
            "11111111111111111 1 overflows\n10 10 %0200000d\n20 10 good\n",
            0);
    const uint64_t addresses[] = {0x10, 0x20};
    cr_expect_eq(perf_map_read(fd, addresses, 2, store_name, nullptr).malformed_lines, 7);
    cr_expect_str_eq(found[0], "");
    cr_expect_str_eq(found[1], "good");
}

Test(perf_map, last_matching_line_takes_precedence) {
    unsigned short seed[3] = {4, 5, 6};
    for (size_t count = 1; count <= MAX_ADDRESSES; count += 9) {
        auto_close int fd = create_map_file();
        uint64_t addresses[MAX_ADDRESSES];
        int last[MAX_ADDRESSES] = {0};
        for (size_t i = 0; i < count; i++)
            addresses[i] = 2000 * i + (uint64_t)nrand48(seed) % 2000;
        for (int line = 1; line < 5000; line++) {
            uint64_t start = (uint64_t)nrand48(seed) % 200000;
            uint64_t size = (uint64_t)nrand48(seed) % (line % 500 ? 50 : 30000);
            dprintf(fd, "%lx %lx %d named after its line\n", start, size, line);
            for (size_t i = 0; i < count; i++)
                last[i] = addresses[i] - start < size ? line : last[i];
        }
        cr_expect_eq(perf_map_read(fd, addresses, count, store_name, nullptr).malformed_lines, 0);
        for (size_t i = 0; i < count; i++)
            cr_assert_eq(strtol(found[i], nullptr, 10), last[i]);
    }
}
