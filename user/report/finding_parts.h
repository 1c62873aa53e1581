/* A finding's processes, threads and relevant frames, shared by all output formats. */
#pragma once

#include "model/finding.h"

typedef ARRAY(struct member) member_list;

/* Returns the largest site in each process, largest first. The caller frees items, here and below. */
member_list finding_list_processes(const struct finding *finding);

struct thread_part {
    const struct process *process;
    struct thread thread; /* thread.live is the thread's share of the finding */
    double growth;
};
typedef ARRAY(struct thread_part) thread_part_list;

/* Returns the threads that hold blocks of finding, largest first. */
thread_part_list finding_list_threads(const struct finding *finding);

/* The index of a frame to show, and the number of frames folded on its callee side. */
struct folded_frame {
    size_t index;
    size_t folded;
};
typedef ARRAY(struct folded_frame) folded_stack;

/* Selects at most max_frames of finding->frames, around the culprit. */
folded_stack finding_fold_frames(const struct finding *finding, size_t max_frames);
