/* Closes links concurrently in background threads, since each close blocks in the kernel. Thread-safe. */
#pragma once

#include "backend/probes/links.h"

struct closer;

NEVER_NULL struct closer *closer_new(void);
/* Waits for all pending closes. */
void closer_free(struct closer *closer);

/* Takes ownership of `links`, which may be nullptr. Blocks while the queue is full. */
void closer_enqueue(struct closer *closer, struct links *links);
void closer_wait(struct closer *closer);
