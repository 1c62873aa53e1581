/* Compares a module's ELF data with the dynamic loader's view of the same file. */
#include <criterion/criterion.h>
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <sqlite3.h>
#include <string.h>

#include "self.h"

static struct self self;
static struct module *library;
static uint64_t address;

static void set_up(void) {
    self = self_open();
    uint64_t location = self_get_location(&self, sqlite3_open);
    library = modules_find(self.modules, location_get_module(location));
    address = location_get_offset(location);
}

static void tear_down(void) {
    module_unref(library);
    self_close(&self);
}

TestSuite(module, .init = set_up, .fini = tear_down);

Test(module, identity_and_sections) {
    cr_expect_str_eq(module_get_soname(library), "libsqlite3.so.0");
    cr_expect(module_is_native(library));
    cr_expect(module_has_section(library, ".text"));
    cr_expect_not(module_has_section(library, ".absent"));
    cr_expect(module_section_contains(library, ".rodata", sqlite3_errstr(SQLITE_FULL)));
    cr_expect_not(module_section_contains(library, ".text", sqlite3_errstr(SQLITE_FULL)));
}

Test(module, code_matches_the_loaded_image) {
    uint8_t code[16];
    cr_assert_eq(module_read(library, address, code, sizeof(code)), 0);
    cr_expect_arr_eq(code, sqlite3_open, sizeof(code));
    cr_expect_eq(module_read(library, 1ULL << 35, code, sizeof(code)), -ERANGE);
    cr_expect_eq(space_get_location(self.space, (uint64_t)sqlite3_open),
                 location_make(module_get_id(library), address) | LOCATION_EXACT);
}

Test(module, function_range_matches_its_symbol) {
    Dl_info info;
    const Elf64_Sym *symbol;
    cr_assert(dladdr1(sqlite3_open, &info, (void **)&symbol, RTLD_DL_SYMENT));
    uint64_t start;
    uint64_t end;
    cr_assert_eq(module_get_function_range(library, address + 1, &start, &end), 0);
    cr_expect_eq(start, symbol->st_value);
    cr_expect_eq(end, symbol->st_value + symbol->st_size);
}
