#include "support/harness.h"

/* Compiles source for BPF and runs check-bpf-stack.sh on its disassembly. */
static struct child *run_stack_check(const char *source) {
    const char *path = get_temp_path("function.c");
    write_file(path, source);
    const char *script = "clang-22 -target bpf -O2 -c -o \"$1.o\" \"$1\" && "
                         "llvm-objdump-22 -d --no-show-raw-insn --no-print-imm-hex \"$1.o\" | \"$2\"";
    return child_run(ARGS("sh", "-c", script, "sh", path, get_source_path("scripts/check-bpf-stack.sh")),
                     nullptr);
}

Test(stack_check, accepts_48_bytes_and_rejects_more) {
    const char *const forms[] = {
        "void use(long *); int probe(void) { long words[%d]; use(words); return 0; }",
        "int probe(void) { volatile long words[%d]; for (int i = 0; i < sizeof(words) / 8; i++) words[i] = "
        "1; return 0; }",
    };
    for (size_t i = 0; i < 2; i++) {
        const char *placeholder = strstr(forms[i], "%d");
        for (int words = 6; words <= 7; words++) {
            struct child *checker = run_stack_check(
                format_string("%.*s%d%s", (int)(placeholder - forms[i]), forms[i], words, placeholder + 2));
            cr_expect_eq(checker->status, words > 6, "%s", checker->err.text);
            if (words > 6)
                expect_contains(checker->err.text, "56 bytes");
        }
    }
}

Test(stack_check, fails_on_empty_input) {
    cr_expect_eq(run_stack_check("int data;")->status, 1);
}
