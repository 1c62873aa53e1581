/* The thread that symbolizes, classifies and delivers snapshots, so that this never delays the trace. */
#pragma once

#include "session/session.h"
#include "symbols/names.h"

struct reporter;

/* Each step of a snapshot between reports is followed by an idle period this many times as long. */
constexpr int SAMPLE_IDLE_FACTOR = 40;

[[nodiscard]] int reporter_new(const struct session_options *options, struct names *names,
                               struct reporter **reporter, struct error *error);
void reporter_free(struct reporter *reporter);

/* Takes ownership of snapshot; unless for_report, only classifies it. The reporter must not be busy. */
void reporter_submit_snapshot(struct reporter *reporter, struct snapshot *snapshot, bool for_report);
bool reporter_is_busy(const struct reporter *reporter);
/* Readable once the submitted snapshot has been processed. */
[[nodiscard]] int reporter_get_fd(const struct reporter *reporter);
/* Waits for the current snapshot, if any. Returns the first error from on_report. */
[[nodiscard]] int reporter_wait(struct reporter *reporter, struct error *error);
/* Returns the delay from the last snapshot to the next, given the classifier's needs and CPU cost. */
uint64_t reporter_get_sample_delay_ns(const struct reporter *reporter);
