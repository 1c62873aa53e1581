#include <criterion/criterion.h>

#include "support/environment.h"
#include "support/snapshot_builder.h"

static void expect_folded(struct snapshot *snapshot, struct view view, const char *expected) {
    auto_free char *text = read_file(builder_write_file(&format_folded, view, &snapshot, 1));
    cr_expect_str_eq(text, expected);
}

Test(folded, applies_view_scope_and_weight) {
    expect_folded(builder_new_server(5), (struct view){.scope = VIEW_LIVE, .weight = WEIGHT_BYTES},
                  "server (100);main;serve;remember;malloc 204800\n"
                  "server (100);main;serve;cache_fill;malloc 102400\n");
    expect_folded(builder_new_server(5), (struct view){.scope = VIEW_LEAKS, .weight = WEIGHT_BLOCKS},
                  "server (100);main;serve;remember;malloc 200\n");
    expect_folded(builder_new_server(5), (struct view){.scope = VIEW_ALLOCATED, .weight = WEIGHT_BLOCKS},
                  "server (100);main;serve;remember;malloc 400\n"
                  "server (100);main;serve;cache_fill;malloc 4\n"
                  "server (100);main;warm_up;malloc 1200\n");
}

Test(folded, merges_equal_stacks_unless_kind_or_truncation_differs) {
    struct snapshot *snapshot = builder_new_snapshot(1);
    builder_add_process(snapshot, 7, "p", 4);
    builder_add_blocks(snapshot, builder_add_site(snapshot, "f"), 7, 1, 1);
    builder_add_blocks(snapshot, builder_add_site(snapshot, "f"), 7, 20, 1)->kind = KIND_FAULTS;
    builder_add_blocks(snapshot, builder_add_site(snapshot, "f"), 7, 300, 1)->stack.complete = false;
    builder_add_blocks(snapshot, builder_add_site(snapshot, "f"), 7, 4000, 1);
    expect_folded(snapshot, (struct view){0}, "p (7);f 4001\np (7);[faults];f 40\np (7);[truncated];f 300\n");
}

Test(folded, names_cannot_add_frames_counts_or_comments) {
    struct snapshot *snapshot = builder_new_snapshot(1);
    builder_add_process(snapshot, 7, "# a;b", 1);
    builder_add_blocks(snapshot, builder_add_site(snapshot, "<[u8; 4] as Debug>::fmt|stub 12.5"), 7, 8, 1);
    expect_folded(snapshot, (struct view){0}, "_ a:b (7);<[u8: 4] as Debug>::fmt;stub_12.5 8\n");
}

Test(folded, unnamed_frames_use_module_offset_or_file) {
    struct snapshot *snapshot = builder_new_snapshot(1);
    builder_add_process(snapshot, 0, nullptr, 1);
    struct site *site = builder_add_blocks(snapshot, builder_add_site(snapshot, "a|b|c|d|e"), 0, 8, 1);
    site->stack.frames[4] = &(struct frame){.function = "new", .file = "app.rb", .line = 9};
    site->stack.frames[3] = &(struct frame){.module = "/lib/libx.so", .offset = 0x10};
    site->stack.frames[2] = &(struct frame){.offset = 0x7f00};
    site->stack.frames[1] = &(struct frame){.file = "app.rb", .line = 3};
    site->stack.frames[0] = &(struct frame){0};
    expect_folded(snapshot, (struct view){0},
                  "[unknown];new (app.rb:9);libx.so+0x10;0x7f00;app.rb:3;[unknown] 8\n");
}

Test(folded, a_difference_has_the_count_before_and_after) {
    struct snapshot *snapshot = builder_new_server(5);
    snapshot->difference = true;
    snapshot->processes[0].sites[0].usage.change_bytes = 204800;
    snapshot->processes[0].sites[2].usage.change_bytes = -500;
    expect_folded(snapshot, (struct view){0},
                  "server (100);main;serve;remember;malloc 0 204800\n"
                  "server (100);main;serve;cache_fill;malloc 102400 102400\n"
                  "server (100);main;warm_up;malloc 500 0\n");
}

Test(folded, omits_interpreter_frames_only_in_stacks_with_script_frames) {
    struct snapshot *snapshot = builder_new_snapshot(1);
    builder_add_process(snapshot, 7, "p", 2);
    const struct frame interpreter = {.function = "eval", .module = "/bin/python3", .interpreter = true};
    struct site *scripted =
        builder_add_blocks(snapshot, builder_add_site(snapshot, "main|x|y|malloc"), 7, 20, 1);
    scripted->stack.frames[1] = &interpreter;
    scripted->stack.frames[2] =
        &(struct frame){.function = "keep", .file = "app.py", .line = 3, .language = LANGUAGE_PYTHON};
    builder_add_blocks(snapshot, builder_add_site(snapshot, "main|y|malloc"), 7, 10, 1)->stack.frames[1] =
        &interpreter;
    expect_folded(snapshot, (struct view){0},
                  "p (7);main;keep (app.py:3);malloc 20\np (7);main;eval;malloc 10\n");
}
