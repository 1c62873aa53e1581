/*
 * Constants of the target architecture. BPF may include this too. Each architecture defines:
 *
 * REGISTER_SP, REGISTER_FP, REGISTER_IP: DWARF numbers of the stack, frame and instruction pointers
 * REGISTER_RETURN: the return address column of unwind tables
 * REGISTER_COUNT: number of registers that describe a frame; at most 64
 * ALL_REGISTERS, CALLEE_SAVED_REGISTERS: bit masks of those registers
 * CALL_PUSH_BYTES: bytes that a call pushes; 0 with a link register
 * RED_ZONE_BYTES: bytes below the stack pointer that a function may use
 * MIN_PAGE_BYTES, MAX_PAGE_BYTES: bounds of get_page_bytes()
 * CACHE_LINE_BYTES, MAX_INSTRUCTION_BYTES, ELF_MACHINE
 * USER_ADDRESS_BITS: width of a kernel-chosen user address
 * TLS_BELOW_THREAD_POINTER: 1 if static TLS is below the thread pointer, 0 if above
 * TLS_VECTOR_OFFSET: offset of glibc's DTV pointer from the thread pointer
 * THREAD_DESCRIPTOR_BYTES: maximum distance of pthread_self() below the thread pointer
 * CODE_ADDRESS_TAG: an address bit that a call ignores, or 0
 * HOTSPOT_BYTECODE_WORD: words from an interpreted frame's pointer down to its bytecode pointer
 * HOTSPOT_CALL_PUSH: an instruction that pushes two words just before a call, or 0
 * BREAKPOINT_INSTRUCTION, BREAKPOINT_BYTES: the instruction that a uprobe writes
 * HOOK_PROBE_FRAME_BYTES: stack bytes that a hook still uses at its probe
 * JUMP_BYTES, JUMP_REACH_MIB: size and range of a patch's jump
 * STUB_BYTES, SIGNAL_CONTEXT_WORDS: see thread.h
 * OTHER_SCRATCH_REGISTERS, ARCH_INJECTED_HEADER: see injected.h
 */
#pragma once

#if defined(__x86_64__) || defined(__TARGET_ARCH_x86)
#include "arch/x86_64/registers.h"
#elif defined(__aarch64__) || defined(__TARGET_ARCH_arm64)
#include "arch/arm64/registers.h"
#else
#error "user/arch has no directory for this architecture"
#endif
