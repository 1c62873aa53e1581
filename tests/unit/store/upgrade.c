#include "store/upgrade.h"

#include <criterion/criterion.h>

static bool is_interpreter_after_upgrade(const char *module, int64_t version) {
    struct frame frame = {.module = module};
    upgrade_frame(&frame, version);
    return frame.interpreter;
}

Test(upgrade, only_format_1_identifies_runtime_frames_by_file_name) {
    cr_expect(is_interpreter_after_upgrade("/usr/bin/python3.11", 1));
    cr_expect(is_interpreter_after_upgrade("/usr/bin/node", 1));
    cr_expect_not(is_interpreter_after_upgrade("/usr/bin/node", 2));
    cr_expect_not(is_interpreter_after_upgrade("/usr/bin/server", 1));
    cr_expect_not(is_interpreter_after_upgrade(nullptr, 1));
}
