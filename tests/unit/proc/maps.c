#include "proc/maps.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>

#include "support/environment.h"

Test(maps, describes_a_deleted_file_with_spaces_in_its_name) {
    const char *path = get_temp_path("a b  c.so");
    auto_close int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    cr_assert_eq(ftruncate(fd, 16384), 0);
    uintptr_t start = (uintptr_t)mmap(nullptr, 8192, PROT_READ, MAP_SHARED, fd, 4096);
    cr_assert_eq(unlink(path), 0);

    scoped(maps_free) struct maps *maps = nullptr;
    cr_assert_eq(maps_read(getpid(), &maps), 0);
    const struct mapping *mapping = maps_find(maps, start + 8191);
    cr_assert_not_null(mapping);
    cr_expect(mapping->start == start && mapping->end == start + 8192 && mapping->offset == 4096);
    cr_expect(mapping->readable && !mapping->writable && !mapping->executable);
    cr_expect(mapping->shared && mapping->deleted && mapping->inode != 0);
    cr_expect_str_eq(mapping->path, path);
}

Test(maps, finds_each_mapping_by_its_first_and_last_byte) {
    scoped(maps_free) struct maps *maps = nullptr;
    cr_assert_eq(maps_read(getpid(), &maps), 0);
    for (size_t i = 0; i < maps->list.count; i++) {
        const struct mapping *mapping = &maps->list.items[i];
        cr_expect_eq(maps_find(maps, mapping->start), mapping);
        cr_expect_eq(maps_find(maps, mapping->end - 1), mapping);
        cr_expect_neq(maps_find(maps, mapping->end), mapping);
    }
    cr_expect_null(maps_find(maps, 0));
    cr_expect(maps_find(maps, (uintptr_t)maps_read)->executable);
}

Test(maps, anonymous_memory_has_no_file) {
    uintptr_t start =
        (uintptr_t)mmap(nullptr, 4096, PROT_WRITE | PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    scoped(maps_free) struct maps *maps = nullptr;
    cr_assert_eq(maps_read(getpid(), &maps), 0);
    const struct mapping *mapping = maps_find(maps, start);
    cr_assert_not_null(mapping);
    cr_expect(mapping->inode == 0 && mapping->writable && !mapping->shared);
    cr_expect_str_empty(mapping->path);
}

Test(maps, no_such_process) {
    struct maps *maps = nullptr;
    cr_expect_eq(maps_read(INT32_MAX, &maps), -ESRCH);
    cr_expect_null(maps);
}
