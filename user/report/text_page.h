/* Helpers shared by the text report's files: colour, line wrapping and quantity formatting. */
#pragma once

#include <stdio.h>

#include "base/units.h"
#include "model/sampling_error.h"
#include "model/view.h"

constexpr int PAGE_WIDTH = 100;

enum text_style {
    TEXT_PLAIN,
    TEXT_BOLD,
    TEXT_DIM,
    TEXT_LEAK,
    TEXT_WARNING,
    TEXT_GOOD,
    TEXT_LOCATION
};

struct page {
    FILE *file;
    const struct snapshot *snapshot;
    struct view view;
    bool colour;
    bool timed;          /* true for a trace, false for a heap dump */
    struct arena *arena; /* freed after this report */
};

/* Returned by value, as struct units_text is. */
struct formatted_text {
    char text[96];
};

void page_print(const struct page *page, enum text_style style, const char *format, ...) PRINTF_LIKE(3);
/* Finishes a line that is at column with text. Continuation lines are indented to column. */
void page_print_wrapped(const struct page *page, enum text_style style, int column, const char *text);
/* Returns the display width of UTF-8 text, assuming no wide characters. */
[[nodiscard]] int page_measure_width(const char *text);
enum text_style page_get_verdict_style(enum verdict verdict, const char *suppressed_by);
/* Returns the process's comm, or its title if another process has the same comm. */
const char *page_get_process_title(const struct page *page, const struct process *process);

struct formatted_text text_format(const char *format, ...) PRINTF_LIKE(1);
struct formatted_text text_format_count(uint64_t count, const char *singular,
                                        const char *plural); /* 2 sites */
struct formatted_text text_format_totals(const struct page *page, struct allocation_totals,
                                         bool estimate);                          /* ~3 KiB in ~9 blocks */
struct formatted_text text_format_change(double bytes);                           /* +600 B */
struct formatted_text text_format_growth(const struct page *page, double growth); /* +600 B/s */
struct formatted_text text_format_error(struct sampling_error error, uint64_t bytes); /* +/-4% or <2.00 MiB */
struct formatted_text text_format_thread(const struct process *, const struct thread *); /* worker-0 (4243) */

/* The report sections, implemented in text_*.c. */
void text_write_findings(const struct page *page);
/* Writes one line for each top leak after the first, which the conclusion already names. */
void text_write_leaks_briefly(const struct page *page);
void text_write_sites(const struct page *page, const struct process *process);
void text_write_classes(const struct page *page, const struct process *process);
void text_write_stack(const struct page *page, const struct site *site, int indent);
void text_write_summary(const struct page *page, const struct process *process);
void text_write_warnings(const struct page *page, const struct warnings *warnings, int indent);
/* Writes the process's totals on one line. */
void text_write_process_briefly(const struct page *page, const struct process *process);
