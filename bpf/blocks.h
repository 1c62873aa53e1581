/*
 * The set of tracked blocks. A block is inserted just before its allocation event is sent, and removed when
 * it is freed or that event is dropped. The set starts as one table; once user space adds a larger one, new
 * blocks are inserted there.
 */
#pragma once

#include "state.h"

struct block_table {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(struct block_key));
    __uint(value_size, sizeof(__u8));
} blocks SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
    __uint(max_entries, 1);
    __type(key, __u32);
    __array(values, struct block_table);
} more_blocks SEC(".maps");

static __always_inline void *get_larger_table(void) {
    __u32 slot = 0;
    return bpf_map_lookup_elem(&more_blocks, &slot);
}

/* Keys are on the stack, because Linux 6.1 rejects a key passed in a global function's argument. */
static __noinline bool track_block(const struct thread_state *thread, __u64 address) {
    enum {
        E2BIG = 7
    };
    struct block_key key = {address, thread->event.header.instance};
    __u8 value = 0;
    void *larger = get_larger_table();
    int status;
    if (larger) {
        status = (int)bpf_map_update_elem(larger, &key, &value, BPF_ANY);
        barrier_var(status); /* stops clang merging the two calls, which the kernel could not optimize */
    } else {
        status = (int)bpf_map_update_elem(&blocks, &key, &value, BPF_ANY);
    }
    if (status)
        __sync_fetch_and_add(status == -E2BIG ? &losses.table_full : &losses.no_state, 1);
    return !status;
}

/* Looks up first, because a lookup is lock-free and a deletion is not. */
static __always_inline bool remove_key(void *table, const struct block_key *key) {
    if (!bpf_map_lookup_elem(table, key))
        return false;
    bpf_map_delete_elem(table, key);
    return true;
}

/* Returns false if the block was not tracked, which is the common case under sampling. */
static __noinline bool untrack_block(__u32 instance, __u64 address) {
    struct block_key key = {address, instance};
    if (!address)
        return false;
    bool found = remove_key(&blocks, &key);
    void *larger = get_larger_table();
    return (larger && remove_key(larger, &key)) || found;
}
