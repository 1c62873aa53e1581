#include "backend/hooks/return_gadget.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <errno.h>
#include <gelf.h>
#include <string.h>

#include "base/cleanup.h"
#include "symbols/elf_file.h"

constexpr int MAX_FUNCTION_BYTES = 2048;
constexpr int DWARF_REGISTERS = 96;
constexpr int SIGN_STATE = 34; /* not a register on arm64, and never saved on x86-64 */

struct search {
    int fd;
    Elf *elf;
    Dwarf_CFI *cfi;
    struct gadget_shape *shape;
};

/* Returns false unless the CFA is SP-relative and every saved register fits in a struct rule. */
static bool read_frame(Dwarf_CFI *cfi, uint64_t address, struct rule *rule) {
    auto_free Dwarf_Frame *frame = nullptr;
    Dwarf_Op *ops, scratch[3];
    size_t length;
    if (dwarf_cfi_addrframe(cfi, address, &frame) != 0 || dwarf_frame_cfa(frame, &ops, &length) != 0 ||
        length != 1 || ops->atom != DW_OP_bregx || ops->number != REGISTER_SP || ops->number2 > INT32_MAX)
        return false;
    *rule =
        (struct rule){.kind = RULE_OFFSETS, .cfa_register = REGISTER_SP, .cfa_offset = (int32_t)ops->number2};
    for (int number = 0; number < DWARF_REGISTERS; number++) {
        if (dwarf_frame_register(frame, number, scratch, &ops, &length) != 0)
            return false;
        if (length == 0 || number == REGISTER_SP || number == SIGN_STATE)
            continue;
        if (number >= REGISTER_COUNT || length != 2 || ops[1].atom != DW_OP_plus_uconst ||
            ops[1].number % sizeof(uint64_t) || -ops[1].number > (uint64_t)rule->cfa_offset)
            return false;
        rule->saved[number] = (int32_t)ops[1].number;
    }
    /* The outermost function of a thread has no return address. */
    return rule->saved[REGISTER_RETURN] != 0;
}

static bool read_code(const struct search *search, uint64_t address, uint8_t *bytes, size_t size) {
    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(search->elf, i, &segment); i++)
        if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X) && address >= segment.p_vaddr &&
            address - segment.p_vaddr + size <= segment.p_filesz)
            return pread(search->fd, bytes, size, (off_t)(address - segment.p_vaddr + segment.p_offset)) ==
                   (ssize_t)size;
    return false;
}

static bool search_function(const struct search *search, uint64_t start, size_t size, uint64_t *address) {
    uint8_t bytes[MAX_FUNCTION_BYTES];
    if (size > sizeof(bytes) || !read_code(search, start, bytes, size))
        return false;
    for (size_t i = 1; i < size; i++) {
        struct rule ret_rule;
        if (!code_is_gadget(bytes, size, i) ||
            !read_frame(search->cfi, start + i - 1, &search->shape->frame) ||
            !read_frame(search->cfi, start + i, &ret_rule))
            continue;
        search->shape->frame_bytes = ret_rule.cfa_offset;
        if (gadget_is_usable(bytes, size, i, search->shape)) {
            *address = start + i;
            return true;
        }
    }
    return false;
}

/* No personality routine, no handler table, no signal frame, and the usual encoding of addresses. */
static bool is_simple_cie(const Dwarf_CIE *cie) {
    return strcmp(cie->augmentation, "zR") == 0 && cie->augmentation_data_size == 1 &&
           cie->augmentation_data[0] == (DW_EH_PE_pcrel | DW_EH_PE_sdata4);
}

static int search_table(const struct search *search, Elf_Data *table, uint64_t table_address,
                        uint64_t *address) {
    const unsigned char *ident = (const unsigned char *)elf_getident(search->elf, nullptr);
    Dwarf_CFI_Entry entry, common;
    for (Dwarf_Off offset = 0, next, unused; dwarf_next_cfi(ident, table, true, offset, &next, &entry) == 0;
         offset = next) {
        int32_t range[2];
        if (dwarf_cfi_cie_p(&entry) || entry.fde.end - entry.fde.start < (ptrdiff_t)sizeof(range) ||
            dwarf_next_cfi(ident, table, true, entry.fde.CIE_pointer, &unused, &common) != 0 ||
            !dwarf_cfi_cie_p(&common) || !is_simple_cie(&common.cie))
            continue;
        memcpy(range, entry.fde.start, sizeof(range));
        uint64_t field = table_address + (uint64_t)(entry.fde.start - (const uint8_t *)table->d_buf);
        if (search_function(search, field + (uint64_t)(int64_t)range[0], (uint32_t)range[1], address))
            return 0;
    }
    return -ENOENT;
}

int return_gadget_find(int fd, uint64_t *address, struct gadget_shape *shape) {
    scoped(elf_end) Elf *elf = elf_file_open(fd);
    GElf_Shdr header;
    Elf_Data *table = elf ? elf_file_get_data(elf_file_find_section(elf, ".eh_frame", &header)) : nullptr;
    if (!table)
        return -ENOENT;
    struct search search = {fd, elf, dwarf_getcfi_elf(elf), shape};
    int result = search.cfi ? search_table(&search, table, header.sh_addr, address) : -ENOENT;
    (void)dwarf_cfi_end(search.cfi);
    return result;
}
