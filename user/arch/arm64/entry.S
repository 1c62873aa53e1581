/*
 * Entry and exit code of the runtime image on arm64. Every register except x16, x17 and the flags is
 * preserved: a compiler that sees an allocator's code may keep values in caller-saved registers across a
 * call. A signal can overwrite anything below the stack pointer.
 */
#include "arch/arm64/entry.h"

#define NEXT 144 /* offset of call_state.next */
#define CALL_STATE_BYTES (NEXT + WRAPPED_BYTES)
#define HOOK_PROBE_FRAME_BYTES 64 /* as in registers.h */
#define SCRUBBED_BYTES 512

.macro grow_stack bytes
    sub sp, sp, #(\bytes)
    .cfi_adjust_cfa_offset \bytes
.endm

.macro shrink_stack bytes
    add sp, sp, #(\bytes)
    .cfi_adjust_cfa_offset -(\bytes)
.endm

.macro each_register operation
    \operation x0, x1, [sp, #8]
    \operation x2, x3, [sp, #24]
    \operation x4, x5, [sp, #40]
    \operation x6, x7, [sp, #56]
    \operation x8, x9, [sp, #72]
    \operation x10, x11, [sp, #88]
    \operation x12, x13, [sp, #104]
    \operation x14, x15, [sp, #120]
.endm

/* Calls a C function with the struct call_state, and sets the zero flag if it returned false. */
.macro call_handler callee
    str x0, [sp]
    each_register stp
    str x29, [sp, #NEXT - 8]
    mov x0, sp
    bl \callee
    tst w0, #0xff
    each_register ldp
    ldr x30, [sp, #CALL_STATE_BYTES - 8]
.endm

    .text
    .globl hook_enter, hook_marked, hook_returned, hook_probe
    .hidden hook_enter, hook_marked, hook_returned, hook_probe
    .type hook_enter, %function
hook_enter:
    .cfi_startproc
    b 1f
    b 2f
    b hook_returned

2:  stp x29, x30, [sp, #-16]!
    .cfi_def_cfa_offset 16
    .cfi_offset x30, -8
    blr x17
hook_marked:
    ldp x29, x30, [sp], #16
    .cfi_def_cfa_offset 0
    .cfi_restore x30
    ret

1:  grow_stack CALL_STATE_BYTES
    stp x17, x30, [sp, #CALL_STATE_BYTES - 16]
    .cfi_offset x30, -8
    call_handler hook_handle_entry
    ldr x17, [sp, #NEXT]
    .cfi_remember_state
    b.ne 3f
    shrink_stack CALL_STATE_BYTES
    .cfi_restore x30
    br x17

3:  .cfi_restore_state
    shrink_stack NEXT
    blr x17
hook_returned:
    grow_stack NEXT
    call_handler hook_handle_return
    shrink_stack (CALL_STATE_BYTES - HOOK_PROBE_FRAME_BYTES)
    b.eq 4f
    /* The kernel emulates a branch, where most instructions would cost a second trap to single-step. */
hook_probe:
    b 5f
5:  ldp x0, x1, [sp, #8]
    ldp x2, x3, [sp, #24]
    ldp x4, x5, [sp, #40]
4:  shrink_stack HOOK_PROBE_FRAME_BYTES
    .cfi_restore x30
    /* Clears the stack: a stale copy of the block's address would look like a reference in a scan. */
    .set depth, 16
    .rept SCRUBBED_BYTES / 16
    stp xzr, xzr, [sp, #-depth]
    .set depth, depth + 16
    .endr
    ret
    .cfi_endproc
    .size hook_enter, . - hook_enter

/* struct gate_directory. Only a function that may throw returns to a gadget, and that is never this one. */
    .section .directory, "a"
    .long hook_enter, hook_marked, hook_probe

    .section .note.GNU-stack, "", %progbits
