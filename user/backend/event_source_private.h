/* event_source.c merges the BPF ring buffer with the hooks' channels; probes/programs.c has the process
 * table. */
#pragma once

#include <stdatomic.h>

#include "backend/event_source.h"
#include "backend/hooks/reader.h"

struct event_source {
    struct programs *programs;
    struct ring *ring;
    struct hook_readers readers;

    uint64_t kernel_blocks;             /* approximate number of entries in the BPF block set */
    _Atomic uint64_t garbage_blocks;    /* entries that belong to no traced heap */
    _Atomic size_t garbage_image_count; /* for reading without pausing the reader */
    struct idmap garbage_images;        /* set of the ids of images with garbage blocks */
};
