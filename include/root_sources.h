/* The kernel objects in which bpf/roots.bpf.c finds user-space pointers. */
#pragma once

enum root_source {
    ROOT_SIGNAL_STACK,
    ROOT_TID_ADDRESS,
    ROOT_PENDING_SIGNAL,
    ROOT_MESSAGE_QUEUE,
    ROOT_AIO,
    ROOT_IO_URING,
    ROOT_SOURCE_COUNT
};
