#include "symbols/cfi.h"

#include <dwarf.h>

#include "base/sorted.h"
#include "symbols/elf_file.h"

constexpr int MAX_FUNCTIONS = 4 << 20;
constexpr int MAX_CIE_BYTES = 4096;
constexpr int ENCODING_FORMAT = 0x0f;
constexpr int ENCODING_BASE = 0x70;

/* Does not add the encoding's base. Linkers do not use variable-length formats for addresses. */
static uint64_t read_encoded(struct bytes *bytes, uint64_t encoding) {
    switch (encoding & ENCODING_FORMAT) {
    case DW_EH_PE_udata4:
        return bytes_read_unsigned(bytes, 4);
    case DW_EH_PE_sdata4:
        return bytes_read_signed(bytes, 4);
    case DW_EH_PE_absptr:
    case DW_EH_PE_udata8:
    case DW_EH_PE_sdata8:
        return bytes_read_unsigned(bytes, 8);
    default:
        bytes->failed = true;
        return 0;
    }
}

static uint64_t get_address_encoding(const Dwarf_CIE *cie) {
    if (cie->augmentation[0] != 'z' || !cie->augmentation_data)
        return DW_EH_PE_absptr;
    struct bytes data = {cie->augmentation_data, cie->initial_instructions, false};
    for (const char *letter = cie->augmentation + 1; *letter; letter++) {
        if (*letter == 'R')
            return bytes_read_unsigned(&data, 1);
        if (*letter == 'P')
            (void)read_encoded(&data, bytes_read_unsigned(&data, 1));
        else if (*letter == 'L')
            (void)bytes_read_slice(&data, 1);
    }
    return DW_EH_PE_absptr;
}

static bool read_entry(const struct cfi_table *table, uint64_t offset, Dwarf_Off *next,
                       Dwarf_CFI_Entry *entry) {
    static const unsigned char ident[EI_NIDENT] = {[EI_CLASS] = ELFCLASS64, [EI_DATA] = ELFDATA2LSB};
    Elf_Data data = table->data;
    return offset < data.d_size && dwarf_next_cfi(ident, &data, table->is_eh_frame, offset, next, entry) == 0;
}

static bool read_cie(const struct cfi_table *table, uint64_t offset, Dwarf_CIE *cie) {
    Dwarf_CFI_Entry entry;
    Dwarf_Off next;
    if (!read_entry(table, offset, &next, &entry) || !dwarf_cfi_cie_p(&entry) ||
        next - offset > MAX_CIE_BYTES || entry.cie.return_address_register != REGISTER_RETURN)
        return false;
    *cie = entry.cie;
    return true;
}

/* Reads the FDE's address range into function, and returns the instructions that follow. */
static struct bytes read_function(const struct cfi_table *table, const Dwarf_FDE *entry, const Dwarf_CIE *cie,
                                  struct cfi_function *function) {
    struct bytes bytes = {entry->start, entry->end, false};
    uint64_t encoding = get_address_encoding(cie);
    function->start = read_encoded(&bytes, encoding);
    if ((encoding & ENCODING_BASE) == DW_EH_PE_pcrel)
        function->start += table->address + (uint64_t)(entry->start - (const uint8_t *)table->data.d_buf);
    function->end = function->start + read_encoded(&bytes, encoding);
    if (cie->augmentation[0] == 'z')
        (void)bytes_read_slice(&bytes, bytes_read_uleb(&bytes));
    return bytes;
}

static void index_table(struct cfi_table *table, const Elf_Data *data) {
    table->data.d_size = data->d_size;
    table->data.d_buf = memcpy(mem_alloc(data->d_size, 1), data->d_buf, data->d_size);
    Dwarf_CFI_Entry entry;
    Dwarf_Off offset = 0;
    for (Dwarf_Off next; table->functions.count < MAX_FUNCTIONS && read_entry(table, offset, &next, &entry);
         offset = next) {
        Dwarf_CIE cie;
        if (dwarf_cfi_cie_p(&entry))
            continue;
        if (!read_cie(table, entry.fde.CIE_pointer, &cie))
            break;
        struct cfi_function function = {.entry = offset};
        /* Linkers relocate discarded code to address 0. */
        if (!read_function(table, &entry.fde, &cie, &function).failed && function.start &&
            function.end > function.start)
            array_push(&table->functions, function);
    }
    struct bytes rest = {data->d_buf, (const uint8_t *)data->d_buf + data->d_size, false};
    (void)bytes_read_slice(&rest, offset);
    table->is_corrupt = bytes_read_unsigned(&rest, 4) != 0;
    array_sort(&table->functions, start);
}

/* Without section headers, .eh_frame_hdr gives the table's start, and a zero length marks its end. */
static Elf_Data *find_eh_frame_by_segment(Elf *elf, uint64_t *address) {
    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(elf, i, &segment); i++) {
        Elf_Data *header = segment.p_type == PT_GNU_EH_FRAME
                               ? elf_file_read_segment(elf, segment.p_vaddr, 8, ELF_T_BYTE)
                               : nullptr;
        if (!header)
            continue;
        struct bytes bytes = {header->d_buf, (const uint8_t *)header->d_buf + header->d_size, false};
        uint64_t encoding = bytes_read_unsigned(&bytes, 4) >> 8 & 0xff;
        *address = segment.p_vaddr + 4 + read_encoded(&bytes, encoding);
        bool usable = !bytes.failed && (encoding & ENCODING_BASE) == DW_EH_PE_pcrel;
        return usable ? elf_file_read_segment(elf, *address, ELF_MAX_TABLE, ELF_T_BYTE) : nullptr;
    }
    return nullptr;
}

void cfi_read_eh_frame(Elf *elf, struct cfi_table *table) {
    GElf_Shdr header;
    Elf_Data *data = elf_file_get_data(elf_file_find_section(elf, ".eh_frame", &header));
    *table = (struct cfi_table){.address = data ? header.sh_addr : 0, .is_eh_frame = true};
    if (!data)
        data = find_eh_frame_by_segment(elf, &table->address);
    if (data)
        index_table(table, data);
}

void cfi_read_debug_frame(Elf *elf, struct cfi_table *table) {
    *table = (struct cfi_table){0};
    scoped(arena_free) struct arena *arena = arena_new();
    Elf_Data *data = elf_file_get_debug_data(elf, "frame", arena);
    if (data)
        index_table(table, data);
}

void cfi_clear(struct cfi_table *table) {
    free(table->functions.items);
    free(table->data.d_buf);
    *table = (struct cfi_table){0};
}

size_t cfi_get_rank(const struct cfi_table *table, uint64_t address) {
    return array_upper_bound(&table->functions, start, address);
}

const struct cfi_function *cfi_find_function(const struct cfi_table *table, uint64_t address) {
    size_t rank = cfi_get_rank(table, address);
    return rank && address < table->functions.items[rank - 1].end ? &table->functions.items[rank - 1]
                                                                  : nullptr;
}

bool cfi_get_program(const struct cfi_table *table, const struct cfi_function *function,
                     struct cfi_program *program) {
    Dwarf_CFI_Entry entry;
    Dwarf_CIE cie;
    Dwarf_Off next;
    if (!read_entry(table, function->entry, &next, &entry) || !read_cie(table, entry.fde.CIE_pointer, &cie))
        return false;
    struct cfi_function range;
    *program = (struct cfi_program){
        .initial = {cie.initial_instructions, cie.initial_instructions_end, false},
        .body = read_function(table, &entry.fde, &cie, &range),
        .start = function->start,
        .code_factor = cie.code_alignment_factor,
        .data_factor = (uint64_t)cie.data_alignment_factor,
        .is_signal = strchr(cie.augmentation, 'S') != nullptr,
    };
    return true;
}
