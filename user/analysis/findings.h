/* Groups sites with a common cause into findings, and ranks them. See docs/findings.md. */
#pragma once

#include "model/finding.h"

constexpr int FINDINGS_MAX_NON_LEAKING = 10; /* non-leaking findings listed when max_count is 0 */

/*
 * Assigns a finding to each site that has none, using cohorts and histories where present and otherwise the
 * site's verdict, then lists the findings. snapshot must be classified, have its suppressions applied, and
 * not be shared yet.
 */
void findings_add(struct snapshot *snapshot);
/*
 * Sums and ranks the findings of the snapshot's current sites, without modifying any site. Lists max_count
 * findings; for 0, all leaking ones and FINDINGS_MAX_NON_LEAKING more.
 */
void findings_rank(struct snapshot *snapshot, size_t max_count);
