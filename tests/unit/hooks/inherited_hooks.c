#include <criterion/criterion.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "backend/hooks/inherited_hooks.h"
#include "backend/hooks/runtime_image.h"

Test(inherited_hooks, entry_is_retained_while_a_process_maps_the_image) {
    auto_close int image = memfd_create(HOOK_FILE_NAME, MFD_CLOEXEC);
    struct stat file;
    cr_assert(image >= 0 && ftruncate(image, 4096) == 0 && fstat(image, &file) == 0);
    cr_assert_neq(mmap(nullptr, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, image, 0), MAP_FAILED);

    const uint64_t first_unmapped = 1ULL << 60, count = 2000;
    scoped(inherited_hooks_free) struct inherited_hooks *inherited = inherited_hooks_new();
    inherited_hooks_add(inherited, getpid(), file.st_ino);
    for (uint64_t i = 0; i < count; i++)
        inherited_hooks_add(inherited, getpid(), first_unmapped + i);
    cr_expect(inherited_hooks_contain(inherited, file.st_ino));
    cr_expect(inherited_hooks_contain(inherited, first_unmapped + count - 1));
    cr_expect_not(inherited_hooks_contain(inherited, first_unmapped));
}
