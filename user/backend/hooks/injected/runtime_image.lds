/* One position-independent segment, linked at 0. It stays an ELF file so that debuggers can unwind it. */
#include "backend/hooks/injected/layout.h"

ENTRY(hook_enter)

PHDRS {
    code PT_LOAD FILEHDR PHDRS FLAGS(5);
    unwind PT_GNU_EH_FRAME;
}

SECTIONS {
    .directory HOOK_DIRECTORY_OFFSET : { *(.directory) } :code
    .tables HOOK_TABLES_OFFSET : { hook_tables = .; BYTE(0); . = HOOK_TABLES_BYTES; }
    .text : { *(.text .text.*) *(.rodata .rodata.*) }
    .eh_frame_hdr : { *(.eh_frame_hdr) } :code :unwind
    .eh_frame : { *(.eh_frame) } :code
    ASSERT(. <= HOOK_CODE_BYTES, "the runtime image's code has outgrown GATE_CODE_BYTES")
    hook_state = HOOK_CODE_BYTES;
    /DISCARD/ : { *(.comment .note.* .data .data.* .bss .bss.*) }
}
