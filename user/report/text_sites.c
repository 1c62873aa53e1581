/* The ranked tables of the text report: sites and, for a heap dump, classes. */
#include <math.h>
#include <string.h>

#include "base/idmap.h"
#include "model/order.h"
#include "report/classes.h"
#include "report/evidence_text.h"
#include "report/text_page.h"

constexpr int DETAIL_INDENT = 6;
constexpr int STACK_INDENT = 8;
constexpr int NAMED_SHARES = 3;

/* Which columns a process's table has. */
struct table {
    const struct page *page;
    const struct process *process;
    struct idmap threads; /* keyed by tid */
    const char *measure;
    bool error, change, oldest;
};

static bool is_estimate(const struct table *table, const struct site *site) {
    return sampling_error_get_margin(site_get_sampling_error(table->process, site)) > 0;
}

static void write_heading(const struct table *table, const char *title) {
    const struct page *page = table->page;
    page_print(page, TEXT_PLAIN, "\n");
    page_print(page, TEXT_DIM, "%4s %11s%s %12s%s%s  %s", "#", table->measure,
               table->error ? "      ERROR" : "", page->timed ? "BLOCKS" : "OBJECTS",
               table->change ? "      CHANGE" : "", table->oldest ? "   OLDEST" : "", title);
    page_print(page, TEXT_PLAIN, "\n");
}

static void write_verdict(const struct page *page, const struct site *site) {
    static const char *const kinds[KIND_COUNT] = {[KIND_MMAP] = "mmap",
                                                  [KIND_SHARED] = "shared mapping",
                                                  [KIND_VM] = "vm: address space added",
                                                  [KIND_FAULTS] = "faults: pages touched"};
    page_print(page, page_get_verdict_style(site->analysis.verdict, site->analysis.suppressed_by), "%s",
               site->analysis.suppressed_by ? "suppressed" : verdict_names[site->analysis.verdict]);
    if (site_is_leaking(site) && site->analysis.verdict < VERDICT_GROWING)
        page_print(page, TEXT_LEAK, ", but part of a leak");
    if (site->analysis.verdict >= VERDICT_GROWING && site->analysis.growth > 0)
        page_print(page, site->analysis.suppressed_by ? TEXT_DIM : TEXT_LEAK, " %s",
                   text_format_growth(page, site->analysis.growth).text);
    if (kinds[site->kind])
        page_print(page, TEXT_LOCATION, "  [%s]", kinds[site->kind]);
    if (site->usage.resident_known)
        page_print(page, TEXT_PLAIN, " %s resident",
                   units_format_size((double)site_get_retained_bytes(site)).text);
}

static void write_site_totals(const struct table *table, const struct site *site) {
    const struct page *page = table->page;
    bool allocated = view_counts_allocated(page->view.scope, site);
    struct allocation_totals totals = allocated ? site->usage.allocated : site->usage.live;
    const char *mark = is_estimate(table, site) ? "~" : "";
    page_print(page, TEXT_DIM, "%4zu", (size_t)(site - table->process->sites) + 1);
    page_print(page, TEXT_BOLD, " %11s",
               text_format("%s%s", mark, units_format_size((double)totals.bytes).text).text);
    if (table->error)
        page_print(page, TEXT_PLAIN, " %10s",
                   *mark && !allocated
                       ? text_format_error(site_get_sampling_error(table->process, site), totals.bytes).text
                       : "");
    page_print(page, TEXT_PLAIN, " %12s",
               text_format("%s%s", mark, units_format_count(totals.blocks).text).text);
    if (table->change && page->view.weight == WEIGHT_BLOCKS && site->usage.change_blocks)
        page_print(page, TEXT_PLAIN, " %11s",
                   text_format("%c%s", site->usage.change_blocks < 0 ? '-' : '+',
                               units_format_count((uint64_t)fabs((double)site->usage.change_blocks)).text)
                       .text);
    else if (table->change)
        page_print(page, TEXT_PLAIN, " %11s",
                   site->usage.change_bytes && page->view.weight == WEIGHT_BYTES
                       ? text_format_change((double)site->usage.change_bytes).text
                       : "0");
    if (table->oldest)
        page_print(page, TEXT_PLAIN, " %8s",
                   isnan(site->usage.oldest_s) ? "-" : units_format_time(site->usage.oldest_s).text);
    page_print(page, TEXT_PLAIN, "  ");
    write_verdict(page, site);
    page_print(page, TEXT_PLAIN, "\n");
}

struct thread_totals {
    int32_t tid;
    struct allocation_totals totals;
};

static int compare_shares(const void *left, const void *right) {
    const struct thread_totals *a = left;
    const struct thread_totals *b = right;
    return compare_thread_totals(a->totals, a->tid, b->totals, b->tid);
}

static void write_shares(const struct table *table, const struct site *site) {
    const struct page *page = table->page;
    auto_free struct thread_totals *shares = mem_alloc(site->usage.share_count, sizeof(*shares));
    size_t count = 0;
    for (size_t i = 0; i < site->usage.share_count; i++) {
        const struct share *share = &site->usage.shares[i];
        shares[count] = (struct thread_totals){
            share->tid, view_counts_allocated(page->view.scope, site) ? share->allocated : share->live};
        count += shares[count].totals.blocks > 0;
    }
    /* The process summary already names a single thread. */
    if (count == 0 || (table->process->thread_count <= 1 && table->process->mode != MODE_FAULTS))
        return;
    qsort(shares, count, sizeof(*shares), compare_shares);
    page_print(page, TEXT_PLAIN, "%*s%s", DETAIL_INDENT, "", count == 1 ? "thread" : "threads");
    for (size_t i = 0; i < MIN_OF(count, NAMED_SHARES); i++) {
        const struct thread *thread = idmap_get(&table->threads, (uint32_t)shares[i].tid);
        page_print(page, TEXT_PLAIN, "%s", i ? ", " : " ");
        page_print(
            page, TEXT_PLAIN, "%s",
            text_format_thread(table->process, thread ? thread : &(struct thread){.tid = shares[i].tid})
                .text);
        if (count > 1)
            page_print(page, TEXT_PLAIN, " %s", units_format_size((double)shares[i].totals.bytes).text);
    }
    if (count > NAMED_SHARES)
        page_print(page, TEXT_PLAIN, ", and %s more", units_format_count(count - NAMED_SHARES).text);
    page_print(page, TEXT_PLAIN, "\n");
}

static bool is_same_text(const char *a, const char *b) {
    return a && b && strcmp(a, b) == 0;
}

static void write_site(const struct table *table, const struct site *site) {
    const struct page *page = table->page;
    bool first = site == table->process->sites;
    if (!first)
        page_print(page, TEXT_PLAIN, "\n");
    write_site_totals(table, site);
    /* Early in a trace all sites are unknown for the same reason, so repeated evidence is omitted. */
    const char *evidence = evidence_format(page->arena, site->analysis.evidence);
    bool repeated = !first && site->analysis.verdict == VERDICT_UNKNOWN &&
                    is_same_text(evidence, evidence_format(page->arena, site[-1].analysis.evidence));
    if (site->analysis.suppressed_by) {
        page_print(page, TEXT_DIM, "%*smatches %s\n", DETAIL_INDENT, "", site->analysis.suppressed_by);
    } else if (evidence && !repeated) {
        page_print(page, TEXT_PLAIN, "%*s", DETAIL_INDENT, "");
        page_print_wrapped(page, site_is_leaking(site) ? TEXT_PLAIN : TEXT_DIM, DETAIL_INDENT, evidence);
    }
    write_shares(table, site);
    text_write_stack(page, site, STACK_INDENT);
}

static void write_unlisted_sites(const struct page *page, const struct process *process) {
    page_print(page, TEXT_PLAIN, "\n  and %s",
               text_format_count(process->unlisted_sites, "more site", "more sites").text);
    page_print(page, TEXT_PLAIN, " with %s",
               page->view.weight == WEIGHT_BYTES
                   ? units_format_size((double)process->unlisted_measure).text
                   : text_format_count(process->unlisted_measure, "block", "blocks").text);
    if (process->unlisted_leaks)
        page_print(page, TEXT_LEAK, ", %s of them leaking", units_format_count(process->unlisted_leaks).text);
    page_print(page, TEXT_PLAIN, "; --top all lists them\n");
}

static const char *describe_empty_table(const struct page *page, const struct process *process) {
    if (page->snapshot->difference)
        return "No site has changed.";
    if (page->snapshot->filter)
        return "No site matches the filters.";
    if (page->view.scope == VIEW_LEAKS)
        return "No site has a confirmed leak. --view live shows each site's verdict so far.";
    if (warnings_contain(&process->warnings, WARNING_RSS_UNEXPLAINED))
        return "RSS is growing, but no traced allocation accounts for it.";
    if (page->view.scope == VIEW_LIVE)
        return process_was_sampled(process) ? "No sampled allocation is still live."
                                            : "No allocation from the trace is still live.";
    return "No allocation to list.";
}

void text_write_sites(const struct page *page, const struct process *process) {
    if (process->site_count == 0) {
        page_print(page, TEXT_PLAIN, "\n  %s\n", describe_empty_table(page, process));
        return;
    }
    bool live = page->view.scope != VIEW_ALLOCATED;
    size_t live_sites = 0;
    for (size_t i = 0; i < process->site_count; i++)
        live_sites += !view_counts_allocated(page->view.scope, &process->sites[i]);
    struct table table = {
        .page = page,
        .process = process,
        .measure = live_sites == process->site_count ? "LIVE"
                   : live_sites                      ? "SIZE"
                                                     : "ALLOCATED",
        .error = live_sites && process_was_sampled(process),
        .change = page->snapshot->difference || (live && page->timed),
        .oldest = live_sites && page->timed,
    };
    for (size_t i = 0; i < process->thread_count; i++)
        idmap_put(&table.threads, (uint32_t)process->threads[i].tid, &process->threads[i]);
    write_heading(&table, page->timed ? "VERDICT" : "BY LOCATION");
    for (size_t i = 0; i < process->site_count; i++)
        write_site(&table, &process->sites[i]);
    if (process->unlisted_sites)
        write_unlisted_sites(page, process);
    idmap_clear(&table.threads);
}

void text_write_classes(const struct page *page, const struct process *process) {
    class_list classes = classes_sum_sites(page->snapshot, process, page->view);
    size_t shown = process->unlisted_sites ? MIN_OF(classes.count, process->site_count) : classes.count;
    struct table table = {.page = page, .measure = "LIVE", .change = page->snapshot->difference};
    if (shown)
        write_heading(&table, "BY CLASS");
    for (size_t i = 0; i < shown; i++) {
        const struct class_total *total = &classes.items[i];
        page_print(page, TEXT_DIM, "%4zu", i + 1);
        page_print(page, TEXT_BOLD, " %11s", units_format_size((double)total->live.bytes).text);
        page_print(page, TEXT_PLAIN, " %12s", units_format_count(total->live.blocks).text);
        if (table.change)
            page_print(page, TEXT_PLAIN, " %11s", text_format_change((double)total->change_bytes).text);
        page_print(page, TEXT_PLAIN, "  %s", total->name);
        if (total->leaking)
            page_print(page, TEXT_LEAK, "  growing %s", text_format_growth(page, total->growth).text);
        page_print(page, TEXT_PLAIN, "\n");
    }
    if (shown < classes.count)
        page_print(page, TEXT_PLAIN, "\n  and %s\n",
                   text_format_count(classes.count - shown, "more class", "more classes").text);
    free(classes.items);
}
