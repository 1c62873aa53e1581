#include "backend/probes/ring.h"

#include <errno.h>
#include <linux/bpf.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include "arch/arch.h"
#include "base/memory.h"

struct ring {
    __u32 *is_asleep;
    uint64_t size;
    uint64_t *consumer;
    /* Maps the producer page, the data, and the start of the data again, so that no event wraps. */
    const uint64_t *producer;
    int epoll, interrupt;
};

static size_t get_producer_mapping_size(const struct ring *ring) {
    const size_t max_event_bytes = sizeof(struct stack_event) + (size_t)EVENT_STACK_PAGES * MIN_PAGE_BYTES;
    return get_page_bytes() + ring->size + max_event_bytes;
}

/* Edge-triggered: level triggering would wake the reader for every event of a busy target. */
static bool add_to_epoll(const struct ring *ring, int fd) {
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    return epoll_ctl(ring->epoll, EPOLL_CTL_ADD, fd, &event) == 0;
}

int ring_new(int fd, uint64_t size, __u32 *is_asleep, struct ring **result, struct error *error) {
    struct ring *ring = mem_new(struct ring);
    *ring = (struct ring){.is_asleep = is_asleep, .size = size};
    ring->consumer = mmap(nullptr, get_page_bytes(), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    ring->producer =
        mmap(nullptr, get_producer_mapping_size(ring), PROT_READ, MAP_SHARED, fd, (off_t)get_page_bytes());
    ring->epoll = epoll_create1(EPOLL_CLOEXEC);
    ring->interrupt = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (ring->consumer == MAP_FAILED || ring->producer == MAP_FAILED || !add_to_epoll(ring, fd) ||
        !add_to_epoll(ring, ring->interrupt)) {
        int status = error_set(error, -errno, "cannot map the %zu-byte ring buffer: %s; lower --ring-size",
                               (size_t)ring->size, strerror(errno));
        ring_free(ring);
        return status;
    }
    /* Avoids copying the mapping's page tables on fork. */
    (void)madvise((void *)ring->producer, get_producer_mapping_size(ring), MADV_DONTFORK);
    *result = ring;
    return 0;
}

void ring_free(struct ring *ring) {
    if (!ring)
        return;
    if (ring->consumer != MAP_FAILED)
        (void)munmap(ring->consumer, get_page_bytes());
    if (ring->producer != MAP_FAILED)
        (void)munmap((void *)ring->producer, get_producer_mapping_size(ring));
    close_scoped(&ring->epoll);
    close_scoped(&ring->interrupt);
    free(ring);
}

size_t ring_read(struct ring *ring, size_t max_events, event_visitor *visit, void *context) {
    const uint8_t *data = (const uint8_t *)ring->producer + get_page_bytes();
    uint64_t end = __atomic_load_n(ring->producer, __ATOMIC_ACQUIRE);
    uint64_t position = *ring->consumer;
    size_t count = 0;
    for (; position < end && count < max_events; count++) {
        const uint8_t *record = data + (position & (ring->size - 1));
        uint32_t length = __atomic_load_n((const uint32_t *)(const void *)record, __ATOMIC_ACQUIRE);
        if (length & BPF_RINGBUF_BUSY_BIT)
            break;
        position += ((length & ~(uint32_t)BPF_RINGBUF_DISCARD_BIT) + BPF_RINGBUF_HDR_SZ + 7) & ~7U;
        __builtin_prefetch(data + (position & (ring->size - 1)));
        if (!(length & BPF_RINGBUF_DISCARD_BIT))
            visit(context, (const struct event_header *)(const void *)(record + BPF_RINGBUF_HDR_SZ));
    }
    /* Store once per batch, because every probe reads this cache line. */
    if (count)
        __atomic_store_n(ring->consumer, position, __ATOMIC_RELEASE);
    return count;
}

void ring_drain(struct ring *ring, event_visitor *visit, void *context) {
    constexpr int BATCH = 256;
    constexpr int PREEMPTED_WRITER_WAIT_US = 100;
    uint64_t end = __atomic_load_n(ring->producer, __ATOMIC_ACQUIRE);
    while (*ring->consumer < end)
        if (ring_read(ring, BATCH, visit, context) == 0)
            (void)usleep(PREEMPTED_WRITER_WAIT_US);
}

void ring_wait(struct ring *ring, int timeout_ms) {
    struct epoll_event events[2];
    __atomic_store_n(ring->is_asleep, 1, __ATOMIC_SEQ_CST);
    (void)epoll_wait(ring->epoll, events, COUNT_OF(events), timeout_ms);
}

void ring_interrupt(struct ring *ring) {
    (void)eventfd_write(ring->interrupt, 1);
}
