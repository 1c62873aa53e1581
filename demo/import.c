/* Fragments the heap without leaking: frees 999 of every 1,000 rows. See docs/finding-a-leak.md. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    ROWS = 200000,
    ROW_BYTES = 2000
};

static char *volatile rows[ROWS];

int main(void) {
    for (int i = 0; i < ROWS; i++) {
        char *row = malloc(ROW_BYTES);
        rows[i] = row ? memset(row, 1, ROW_BYTES) : nullptr;
    }
    for (int i = 0; i < ROWS; i++) {
        if (i % 1000 != 999) {
            free(rows[i]);
            rows[i] = nullptr;
        }
    }
    sleep(300);
    return 0;
}
