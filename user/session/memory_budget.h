/* How --max-memory is divided. */
#pragma once

#include "session/session.h"

struct memory_budget {
    uint64_t ring_bytes; /* a power of two */
    uint64_t tracker_bytes, history_bytes, scan_bytes;
    /* Memory per site outside the tracker, for symbolizing, classifying, recording and writing it. */
    uint32_t report_bytes_per_site, report_bytes_per_frame;
};

struct memory_budget memory_budget_compute(const struct session_options *options);
