/* Snapshots for the service's tests. */
#pragma once

#include "model/snapshot.h"

/* PIDs start at 100. Site N of each process has N + 1 MiB live; only site 0 grows, at 2 KiB/s. */
struct snapshot *example_snapshot_new(size_t process_count, size_t site_count);
