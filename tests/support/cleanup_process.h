/* A helper process that kills a test's processes and deletes its files when the test exits or crashes. */
#pragma once

#include <sys/types.h>

/* Kills pid, and its group if it still leads one, at test exit. pid must have been started by the test. */
void cleanup_process_add_pid(pid_t pid);
/* Returns the test's temporary directory. It is world-readable, so that tests can drop privileges. */
const char *get_temp_directory(void);
