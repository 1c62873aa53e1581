/* Schema migrations. An older file is never rewritten: each report is upgraded as it is read. */
#pragma once

#include "model/snapshot.h"

/* On entry, fields that have no column in this version are zero, or have site_make_empty()'s values. */
void upgrade_snapshot(struct snapshot *snapshot, int64_t version);
void upgrade_frame(struct frame *frame, int64_t version);
