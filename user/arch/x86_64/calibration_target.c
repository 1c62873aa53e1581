#include "arch/calibration_target.h"

#define FUNCTION(name, start)                                                                                \
    __asm__(".pushsection .text\n.globl " #name "\n.type " #name ", @function\n" #name ":\n" start           \
            "\nmov %rdi, %rax\n.globl " #name "_exit\n" #name "_exit:\nret\n.size " #name ", . - " #name     \
            "\n.popsection")

FUNCTION(calibration_emulated, "push %rbx\npop %rbx");
FUNCTION(calibration_stepped, "test %rdi, %rdi");
FUNCTION(calibration_returning, "push %rbx\npop %rbx");
