#include "store/archive.h"

#include <fnmatch.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "support/harness.h"

static bool has_temp_file(const char *name) {
    return access(get_temp_path(name), F_OK) == 0;
}

Test(archive, prunes_oldest_recording_and_ignores_other_files) {
    static const char *const names[] = {"20250101T000000Z-in-use.db", "20250102T000000Z-a.db",
                                        "20250102T000000Z-a.db-wal",  "20250103T000000Z-b.db",
                                        "20250104T000000Z-c.db",      "1-mine.db"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        write_file(get_temp_path(names[i]), "0123456789");
    const char *in_use = get_temp_path(names[0]);
    archive_prune(get_temp_directory(), 40, &in_use, 1);
    cr_expect(has_temp_file(names[1]));
    archive_prune(get_temp_directory(), 39, &in_use, 1);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        cr_expect_eq(has_temp_file(names[i]), i != 1 && i != 2, "%s", names[i]);
}

Test(archive, paths_are_sanitized_unique_and_prunable) {
    const char *directory = get_temp_path("state");
    auto_free char *first = nullptr;
    auto_free char *second = nullptr;
    cr_assert_eq(archive_new_path(directory, "../a b\n-7", &first, nullptr), 0);
    cr_expect_eq(fnmatch("/*Z-___a_b_-7.db", first + strlen(directory), FNM_PATHNAME), 0, "%s", first);
    write_file(first, "x");
    cr_assert_eq(archive_new_path(directory, "../a b\n-7", &second, nullptr), 0);
    cr_expect_str_neq(first, second);
    archive_prune(directory, 0, nullptr, 0);
    cr_expect_neq(access(first, F_OK), 0);
}
