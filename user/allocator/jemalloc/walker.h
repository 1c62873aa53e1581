#pragma once

#include "heap/heap.h"

void jemalloc_walk_heap(struct heap *heap);
