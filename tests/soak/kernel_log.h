/* Fails the test on any kernel message of level KERN_WARNING or more severe. */
#pragma once

/* Returns a descriptor of /dev/kmsg that skips the existing messages. */
int kernel_log_open(void);
/* Prints the new warnings in log_fd, then fails the test if there were any. Does not block. */
void kernel_log_check(int log_fd);
