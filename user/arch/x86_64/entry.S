/*
 * Entry and exit code of the runtime image on x86-64. Every register except the flags is preserved: a
 * compiler that sees an allocator's code may keep values in caller-saved registers across a call. Signals do
 * not overwrite the 128-byte red zone.
 */
#include "arch/injected.h"

/* In a struct call_state, `next` and `frame` lie between the registers and the return address. */
#define CALL_STATE_TAIL (8 + WRAP_FRAME_BYTES)
#define SCRUBBED_WORDS 44

.macro function name
    .globl \name
    .hidden \name
    .type \name, @function
\name:
    .cfi_startproc
.endm

.macro end name
    .cfi_endproc
    .size \name, . - \name
.endm

/* Adjusts the stack pointer without changing the flags. */
.macro grow_stack bytes
    lea -(\bytes)(%rsp), %rsp
    .cfi_adjust_cfa_offset \bytes
.endm

/* Calls a C function with the struct call_state, and sets the zero flag if it returned false. */
.macro call_handler callee
    .irp register, rbp, r11, r10, r9, r8, rcx, rdx, rsi, rdi, rax
    push %\register
    .cfi_adjust_cfa_offset 8
    .endr
    mov %rsp, %rdi
    call \callee
    test %al, %al
    .irp register, rax, rdi, rsi, rdx, rcx, r8, r9, r10, r11, rbp
    pop %\register
    .cfi_adjust_cfa_offset -8
    .endr
.endm

    .text

function hook_enter
    .cfi_def_cfa_offset 16
    grow_stack (CALL_STATE_TAIL - 8)
    call_handler hook_handle_entry
    .cfi_remember_state
    jnz hook_wrap
    grow_stack -CALL_STATE_TAIL
    jmp *-CALL_STATE_TAIL(%rsp)

    /* The calls write the continuation, so that only the return to the gadget is mispredicted. */
1:  .cfi_def_cfa_offset WRAP_FRAME_BYTES
    call 2f
    int3
2:  .cfi_adjust_cfa_offset 8
    grow_stack -8
    push 8(%rsp)
    .cfi_adjust_cfa_offset 8
    jmp *-8(%rsp)
hook_wrap:
    .cfi_restore_state
    grow_stack -24
    call 1b
    /* The gadget has just returned here, which took the frame's first two words off the stack. */
    grow_stack 24
    call_handler hook_handle_return
    grow_stack -CALL_STATE_TAIL
    jz 1f
    /* The kernel emulates a one-byte nop, where most instructions would cost a second trap to single-step. */
    .globl hook_probe
    .hidden hook_probe
hook_probe:
    nop
    mov -48(%rsp), %rdi
    mov -40(%rsp), %rsi
    mov -32(%rsp), %rdx
    mov -24(%rsp), %rcx
    mov -16(%rsp), %r8
    mov -8(%rsp), %r9
    /* Clears the stack: a stale copy of the block's address would look like a reference in a scan. */
1:  .rept SCRUBBED_WORDS
    push $0
    .cfi_adjust_cfa_offset 8
    .endr
    grow_stack (-8 * SCRUBBED_WORDS)
    ret
end hook_enter

function hook_gadget_frame
    .cfi_def_cfa_offset 16
    add $8, %rsp
    .cfi_def_cfa_offset 8
hook_gadget:
    ret
end hook_gadget_frame

/* struct gate_directory */
    .section .directory, "a"
    .long hook_enter, hook_gadget, hook_probe

    .section .note.GNU-stack, "", @progbits
