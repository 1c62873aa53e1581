/* The reason that a process of a COMMAND's tree is held in a ptrace stop. */
#pragma once

enum hold_reason {
    HOLD_FORK,        /* a new process, before its first instruction */
    HOLD_EXEC,        /* a new image, before its first instruction */
    HOLD_LIBRARY,     /* the process has just mapped code */
    HOLD_THREAD_EXIT, /* one thread is about to exit, and its process continues */
    HOLD_EXIT, /* the process is about to exit (once per process); memory is intact except after SIGKILL */
};
