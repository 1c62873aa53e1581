#pragma once

#include "heap/heap.h"

void glibc_walk_heap(struct heap *heap);
