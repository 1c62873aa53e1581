/* Measures probe costs on this kernel, and their safety under seccomp, in a child process. */
#pragma once

#include "backend/calibration.h"
#include "backend/probes/closer.h"

[[nodiscard]] int calibrate_probes(struct event_source *source, struct closer *closer,
                                   struct calibration *calibration, struct error *error);
