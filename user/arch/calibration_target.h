/* Functions with known instructions that calibration probes. Each returns its argument. */
#pragma once

#include <stdint.h>

uint64_t calibration_emulated(uint64_t value);
uint64_t calibration_stepped(uint64_t value);
uint64_t calibration_returning(uint64_t value);
/* The return instruction of calibration_returning(). Only its address is used. */
uint64_t calibration_returning_exit(uint64_t value);
