/*
 * Reads the BPF ring buffer. libbpf's reader does not expose its position, and a report must include every
 * event sent before it was requested. One thread at a time may read; any may wait or interrupt.
 */
#pragma once

#include "backend/event_source.h"

struct ring;

/* `fd` is a map of `size` bytes. BPF wakes the reader after a batch only while *is_asleep is set. */
[[nodiscard]] int ring_new(int fd, uint64_t size, __u32 *is_asleep, struct ring **ring, struct error *error);
void ring_free(struct ring *ring);

/* Reads up to `max_events` events, and returns the number read. */
size_t ring_read(struct ring *ring, size_t max_events, event_visitor *visit, void *context);
/* Reads every event reserved so far, waiting for those that are not yet committed. */
void ring_drain(struct ring *ring, event_visitor *visit, void *context);

/* Waits for a batch, an urgent event, `timeout_ms` or ring_interrupt(). */
void ring_wait(struct ring *ring, int timeout_ms);
void ring_interrupt(struct ring *ring);
