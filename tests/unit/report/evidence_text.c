#include "report/evidence_text.h"

#include <criterion/criterion.h>
#include <math.h>

Test(evidence_text, qualifiers_follow_the_wait) {
    scoped(arena_free) struct arena *arena = arena_new();
    struct evidence *pending = EVIDENCE(arena, EVIDENCE_SHORT_RUN, 4096, 5);
    pending->wait_s = 4;
    cr_expect_str_eq(evidence_format(arena, EVIDENCE_APPEND(arena, pending, EVIDENCE_LARGEST_SITE)),
                     "growth observed for 5.0s, too short to exclude a warm-up; wait 4.0s more; "
                     "measured at its largest site");
    pending->wait_s = INFINITY;
    cr_expect_str_eq(evidence_format(arena, pending),
                     "growth observed for 5.0s, too short to exclude a warm-up; the process has ended");
}

Test(evidence_text, recorded_text_is_not_a_template) {
    scoped(arena_free) struct arena *arena = arena_new();
    cr_expect_str_eq(evidence_format(arena, EVIDENCE(arena, EVIDENCE_RECORDED, "{9} %s; x")), "{9} %s; x");
}
