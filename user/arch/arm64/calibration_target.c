#include "arch/calibration_target.h"

/* These functions are only called directly, so they need no landing pad. */
#define FUNCTION(name, start)                                                                                \
    __asm__(".pushsection .text\n.balign 4\n.globl " #name "\n.type " #name ", %function\n" #name            \
            ":\n" start "\n.globl " #name "_exit\n" #name "_exit:\nret\n.size " #name ", . - " #name         \
            "\n.popsection")

FUNCTION(calibration_emulated, "adr x1, .");
FUNCTION(calibration_stepped, "cmp x0, #0");
FUNCTION(calibration_returning, "adr x1, .");
