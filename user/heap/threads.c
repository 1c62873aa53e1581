#include "heap/threads.h"

#include <string.h>
#include <sys/syscall.h>

#include "proc/tracee.h"

/* The libc thread descriptor lies between the thread pointer and the end of the stack. */
constexpr int DESCRIPTOR_SIZE = 4 * KIB;
constexpr int MAX_COPY = MIB;
constexpr int MAX_COPY_OF_UNKNOWN_STACK = 32 * KIB;

static bool may_be_allocating(long call) {
    static const long allocator_syscalls[] = {SYS_futex,  SYS_brk,     SYS_mmap,    SYS_mremap,
                                              SYS_munmap, SYS_madvise, SYS_mprotect};
    for (size_t i = 0; i < COUNT_OF(allocator_syscalls); i++)
        if (call == allocator_syscalls[i])
            return true;
    return call < 0;
}

void thread_list_add(void *threads, pid_t tid, const struct registers *registers) {
    struct scan_thread thread = {.tid = tid,
                                 .thread_pointer = registers->thread_pointer,
                                 .exiting = registers->exiting,
                                 .in_allocator = may_be_allocating(registers->call),
                                 .running = registers->call < 0};
    memcpy(thread.frame, registers->frame, sizeof(thread.frame));
    for (size_t i = 0; i < registers->other_count; i++)
        if (registers->others[i])
            array_push(&thread.other_registers, registers->others[i]);
    array_push((thread_list *)threads, thread);
}

int thread_list_read(thread_list *threads, const struct pause *pause) {
    struct registers registers;
    for (size_t i = 0; i < pause_get_thread_count(pause); i++) {
        int status = pause_read_registers(pause, i, &registers);
        if (status < 0)
            return status;
        thread_list_add(threads, pause_get_tid(pause, i), &registers);
    }
    return 0;
}

void thread_list_clear(thread_list *threads) {
    for (size_t i = 0; i < threads->count; i++) {
        free(threads->items[i].other_registers.items);
        free(threads->items[i].copy);
        free(threads->items[i].frames.items);
    }
    free(threads->items);
    *threads = (thread_list){0};
}

uint64_t thread_get_stack_word(const struct scan_thread *thread, size_t index) {
    uint64_t word = 0;
    if (index < thread->copy_size / WORD)
        memcpy(&word, thread->copy + index * WORD, WORD);
    return word;
}

struct range thread_get_tls_range(const struct scan_thread *thread, const struct maps *maps, uint64_t size) {
    uint64_t pointer = thread->thread_pointer;
    const struct mapping *mapping = maps_find(maps, pointer);
    if (!mapping)
        return (struct range){0, 0};
    return (struct range){
        pointer - MIN_OF(pointer - mapping->start, TLS_BELOW_THREAD_POINTER ? size : DESCRIPTOR_SIZE),
        pointer + MIN_OF(mapping->end - pointer, TLS_BELOW_THREAD_POINTER ? DESCRIPTOR_SIZE : size)};
}

/* Where static TLS is above the thread pointer, it separates the descriptor from the stack's end. */
#define DESCRIPTOR_TO_END (DESCRIPTOR_SIZE + (TLS_BELOW_THREAD_POINTER ? 0 : 16 * KIB))

/*
 * A descriptor, or a list in it, starts with a self pointer. In glibc and musl it holds the stack's start and
 * size.
 */
static struct range get_descriptor_stack(struct memory *memory, uint64_t descriptor) {
    if (memory_read_word(memory, descriptor) != descriptor)
        return (struct range){0, 0};
    for (uint64_t field = descriptor + WORD; field < descriptor + DESCRIPTOR_SIZE; field += WORD) {
        uint64_t start = memory_read_word(memory, field);
        uint64_t size = memory_read_word(memory, field + WORD);
        if (start && start < descriptor && size < start && start + size - field <= DESCRIPTOR_TO_END &&
            maps_find(memory_get_maps(memory), start))
            return (struct range){start, start + size};
    }
    return (struct range){0, 0};
}

struct range thread_find_stack_by_end(struct memory *memory, uint64_t end, uint64_t *descriptor) {
    for (uint64_t address = end - DESCRIPTOR_TO_END; address < end; address += WORD) {
        struct range stack = get_descriptor_stack(memory, address);
        if (stack.end == end && stack.start % get_page_bytes() == 0) {
            *descriptor = address;
            return stack;
        }
    }
    return (struct range){0, 0};
}

/* The descriptor starts or ends at the thread pointer, depending on the architecture. */
static struct range get_thread_stack(struct memory *memory, uint64_t pointer) {
    struct range stack = get_descriptor_stack(memory, pointer);
    for (uint64_t below = WORD; !TLS_BELOW_THREAD_POINTER && !stack.end && below <= DESCRIPTOR_SIZE;
         below += WORD)
        stack = get_descriptor_stack(memory, pointer - below);
    return stack;
}

static void copy_stack(struct scan_thread *thread, struct memory *memory) {
    uint64_t pointer = thread->frame[REGISTER_SP];
    const struct mapping *mapping = maps_find(memory_get_maps(memory), pointer);
    if (!mapping)
        return;
    struct range own = strcmp(mapping->path, "[stack]") == 0
                           ? (struct range){mapping->start, mapping->end}
                           : get_thread_stack(memory, thread->thread_pointer);
    if (range_has_address(own, pointer))
        thread->stack = (struct range){MAX_OF(own.start, mapping->start), MIN_OF(own.end, mapping->end)};
    else
        thread->stack.end = MIN_OF(mapping->end, pointer + MAX_COPY_OF_UNKNOWN_STACK);
    thread->copy_size = (uint32_t)MIN_OF(thread->stack.end - pointer, MAX_COPY);
    thread->copy = mem_resize(nullptr, thread->copy_size, 1);
    memory_read_bytes(memory, pointer, thread->copy, thread->copy_size);
}

void thread_list_copy_stacks(thread_list *threads, struct memory *memory) {
    for (size_t i = 0; i < threads->count; i++)
        copy_stack(&threads->items[i], memory);
}
