/* Formats a process's memory breakdown for the journal, for growth that no call stack explains. */
#pragma once

#include "watch/config.h"

/*
 * Returns lines without a trailing newline, which the caller frees, or nullptr if the process is unreadable.
 * Reads the whole heap. Includes the holders only if config->max_pause_ns allows a pause.
 */
char *breakdown_text_create(pid_t pid, const struct config *config, uint64_t max_memory);
