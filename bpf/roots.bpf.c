/*
 * Collects the user-space pointers that the kernel holds for a process, for the reachability scan. It takes
 * no lock, so every access is a probe read, and every loop is bounded. User space runs it from one thread.
 */
#include "vmlinux.h"

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "root_sources.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct list_head___own {
    struct list_head___own *next;
};

struct hlist_node___own {
    struct hlist_node___own *next;
};

struct hlist_head___own {
    struct hlist_node___own *first;
};

struct sigpending___own {
    struct list_head___own list;
};

struct kernel_siginfo___own {};

struct sigqueue___own {
    struct list_head___own list;
    struct kernel_siginfo___own info;
};

struct signal_struct___own {
    struct sigpending___own shared_pending;
};

struct kioctx___own {
    struct list_head___own active_reqs;
};

struct kioctx_table___own {
    unsigned int nr;
    struct kioctx___own *table[];
};

struct aio_kiocb___own {
    struct {
        __u64 data, obj;
    } ki_res;
    struct list_head___own ki_list;
};

struct mm_struct___own {
    struct kioctx_table___own *ioctx_table;
};

struct task_struct___own {
    int *clear_child_tid;
    struct sigpending___own pending;
};

struct file___own {
    void *private_data;
};

struct sk_buff___own {
    unsigned char *data;
};

struct sigevent___own {};

struct mqueue_inode_info___own {
    struct inode vfs_inode;
    struct sigevent___own notify;
    struct pid *notify_owner;
    struct sk_buff___own *notify_cookie;
};

struct io_hash_bucket___own {
    struct hlist_head___own list;
};

struct io_hash_table___own {
    struct io_hash_bucket___own *hbs;
    unsigned int hash_bits;
};

struct io_ring_ctx___own {
    struct io_hash_table___own cancel_table, cancel_table_locked;
    struct list_head___own timeout_list, ltimeout_list;
    struct hlist_head___own waitid_list, futex_list;
};

struct io_kiocb___own {
    struct {
        __u64 user_data;
    } cqe;
    struct hlist_node___own hash_node;
    struct io_kiocb___own *link;
};

struct io_timeout___own {
    struct list_head___own list;
};

#pragma clang attribute pop

enum {
    WORD = 8,
    MAX_ROOTS = 1 << 18,
    MAX_ITERATIONS = 1 << 20, /* of one loop */
    MAX_STEPS = 1 << 23,      /* of all loops together */
    MIN_ADDRESS = 4096,
    SIGINFO_VALUE_OFFSET = 24,
    MQUEUE_MAGIC = 0x19800202,
    NOTIFY_COOKIE_WORDS = 4,
    IO_COMMAND_WORDS = 8, /* the start of an io_kiocb, which has its operation's arguments */
};

/* Maps a pointer to its enum root_source. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, MAX_ROOTS);
    __type(key, __u64);
    __type(value, __u32);
} roots SEC(".maps");

/* User space zeroes all globals before each process. The cursors are global to keep the stack small. */
__u64 dropped_count;
__u64 step_count;
__u64 visited_files, visited_mm, visited_signal; /* shared by threads, so visited once */
__u64 descriptor_array, bucket_array, aio_context_array;
__u64 list_head, list_node, list_member_offset, linked_request;
volatile __u64 current_task;
__u32 current_source;

#define get_field_address(address, type, field) ((__u64)(address) + bpf_core_field_offset(type, field))

static __always_inline __u64 read_word(__u64 address) {
    __u64 word; /* a failed read stores 0 */
    bpf_probe_read_kernel(&word, sizeof(word), (const void *)address);
    return word;
}

static __always_inline bool consume_step(void) {
    if (++step_count <= MAX_STEPS)
        return true;
    dropped_count++;
    return false;
}

/* Adds the word at kernel address `location`, unless it is a kernel pointer or a small integer. */
__noinline int add_root(__u64 location) {
    __u64 value = read_word(location);
    if (value >= MIN_ADDRESS && value >> 56 != 0xff &&
        bpf_map_update_elem(&roots, &value, &current_source, BPF_ANY))
        dropped_count++;
    return 0;
}

static long visit_linked_request(__u32 index [[maybe_unused]], void *context [[maybe_unused]]) {
    __u64 request = linked_request;
    if (!request || !consume_step())
        return 1;
    add_root(get_field_address(request, struct io_kiocb___own, cqe.user_data));
    for (int i = 0; i < IO_COMMAND_WORDS; i++)
        add_root(request + (__u64)i * WORD);
    linked_request = read_word(get_field_address(request, struct io_kiocb___own, link));
    return 0;
}

static long visit_list_node(__u32 index [[maybe_unused]], void *context [[maybe_unused]]) {
    list_node = read_word(list_node);
    if (!list_node || list_node == list_head || !consume_step())
        return 1;
    __u64 object = list_node - list_member_offset;
    if (current_source == ROOT_PENDING_SIGNAL) {
        add_root(get_field_address(object, struct sigqueue___own, info) + SIGINFO_VALUE_OFFSET);
    } else if (current_source == ROOT_AIO && bpf_core_type_exists(struct aio_kiocb___own)) {
        add_root(get_field_address(object, struct aio_kiocb___own, ki_res.data));
        add_root(get_field_address(object, struct aio_kiocb___own, ki_res.obj));
    } else if (bpf_core_field_exists(struct io_kiocb___own, cqe.user_data)) {
        linked_request = object;
        bpf_loop(MAX_ITERATIONS, visit_linked_request, nullptr, 0);
    }
    return 0;
}

/* Visits a list_head or an hlist_head of objects of current_source, each linked at `member_offset`. */
__noinline int visit_list(__u64 head, __u64 member_offset) {
    list_head = list_node = head;
    list_member_offset = member_offset;
    bpf_loop(MAX_ITERATIONS, visit_list_node, nullptr, 0);
    return 0;
}

static long visit_bucket(__u32 index, void *context [[maybe_unused]]) {
    __u64 bucket = bucket_array + (__u64)index * bpf_core_type_size(struct io_hash_bucket___own);
    visit_list(get_field_address(bucket, struct io_hash_bucket___own, list),
               bpf_core_field_offset(struct io_kiocb___own, hash_node));
    return !consume_step();
}

static __always_inline void visit_hash_table(__u64 address) {
    struct io_hash_table___own *table = (struct io_hash_table___own *)address;
    bucket_array = (__u64)BPF_CORE_READ(table, hbs);
    bpf_loop(1U << (BPF_CORE_READ(table, hash_bits) & 15), visit_bucket, nullptr, 0);
}

#define visit_ring_list(ring, list, node_type, node)                                                         \
    if (bpf_core_field_exists(struct io_ring_ctx___own, list))                                               \
    visit_list(get_field_address(ring, struct io_ring_ctx___own, list),                                      \
               bpf_core_field_offset(node_type, node))

/* Visits the requests that wait for an event, and those that are linked behind them. */
static __noinline void visit_io_uring(__u64 ring) {
    if (!bpf_core_field_exists(struct io_ring_ctx___own, cancel_table))
        return;
    current_source = ROOT_IO_URING;
    visit_hash_table(get_field_address(ring, struct io_ring_ctx___own, cancel_table));
    if (bpf_core_field_exists(struct io_ring_ctx___own, cancel_table_locked))
        visit_hash_table(get_field_address(ring, struct io_ring_ctx___own, cancel_table_locked));
    visit_ring_list(ring, timeout_list, struct io_timeout___own, list);
    visit_ring_list(ring, ltimeout_list, struct io_timeout___own, list);
    visit_ring_list(ring, waitid_list, struct io_kiocb___own, hash_node);
    visit_ring_list(ring, futex_list, struct io_kiocb___own, hash_node);
}

static __noinline void visit_message_queue(__u64 inode) {
    if (!bpf_core_type_exists(struct mqueue_inode_info___own))
        return;
    struct mqueue_inode_info___own *queue =
        (void *)(inode - bpf_core_field_offset(struct mqueue_inode_info___own, vfs_inode));
    if (!BPF_CORE_READ(queue, notify_owner))
        return;
    current_source = ROOT_MESSAGE_QUEUE;
    add_root(get_field_address(queue, struct mqueue_inode_info___own, notify)); /* sigev_value is first */
    /* For SIGEV_THREAD, the C library passes the value in a cookie. */
    __u64 cookie = (__u64)BPF_CORE_READ(queue, notify_cookie, data);
    for (int i = 0; cookie && i < NOTIFY_COOKIE_WORDS; i++)
        add_root(cookie + (__u64)i * WORD);
}

static __always_inline bool is_io_uring(struct file *file) {
    static const char expected[] = "[io_uring]";
    char name[sizeof(expected) + 1];
    return bpf_probe_read_kernel_str(name, sizeof(name), BPF_CORE_READ(file, f_path.dentry, d_name.name)) ==
               sizeof(expected) &&
           bpf_strncmp(name, sizeof(expected), expected) == 0;
}

static long visit_descriptor(__u32 index, void *context [[maybe_unused]]) {
    enum {
        ANON_INODE_MAGIC = 0x09041934
    };
    struct file *file = (struct file *)read_word(descriptor_array + (__u64)index * WORD);
    __u64 magic = file ? BPF_CORE_READ(file, f_inode, i_sb, s_magic) : 0;
    if (magic == MQUEUE_MAGIC)
        visit_message_queue((__u64)BPF_CORE_READ(file, f_inode));
    else if (magic == ANON_INODE_MAGIC && is_io_uring(file))
        visit_io_uring(read_word(get_field_address(file, struct file___own, private_data)));
    return !consume_step();
}

static long visit_aio_context(__u32 index, void *context [[maybe_unused]]) {
    __u64 aio_context = read_word(aio_context_array + (__u64)index * WORD);
    if (aio_context)
        visit_list(get_field_address(aio_context, struct kioctx___own, active_reqs),
                   bpf_core_field_offset(struct aio_kiocb___own, ki_list));
    return !consume_step();
}

static __always_inline void visit_aio(struct mm_struct___own *mm) {
    if (!bpf_core_field_exists(mm->ioctx_table))
        return;
    struct kioctx_table___own *table = BPF_CORE_READ(mm, ioctx_table);
    current_source = ROOT_AIO;
    aio_context_array = get_field_address(table, struct kioctx_table___own, table);
    bpf_loop(BPF_CORE_READ(table, nr), visit_aio_context, nullptr, 0);
}

static __always_inline void visit_pending_signals(__u64 head) {
    current_source = ROOT_PENDING_SIGNAL;
    visit_list(head, bpf_core_field_offset(struct sigqueue___own, list));
}

/* Stores `object` in *visited. Returns false if it is null or was there already. */
static __always_inline bool mark_visited(__u64 *visited, const void *object) {
    if (!object || *visited == (__u64)object)
        return false;
    *visited = (__u64)object;
    return true;
}

SEC("iter/task")
int find_roots(struct bpf_iter__task *context) {
    /* Passes through memory, so that the verifier treats the pointer as a scalar. */
    current_task = (__u64)context->task;
    struct task_struct *task = (struct task_struct *)current_task;
    if (!task)
        return 0;
    current_source = ROOT_SIGNAL_STACK;
    if (BPF_CORE_READ(task, sas_ss_size))
        add_root(get_field_address(task, struct task_struct, sas_ss_sp));
    current_source = ROOT_TID_ADDRESS;
    add_root(get_field_address(task, struct task_struct___own, clear_child_tid));

    visit_pending_signals(get_field_address(task, struct task_struct___own, pending.list));
    if (mark_visited(&visited_signal, BPF_CORE_READ(task, signal)))
        visit_pending_signals(
            get_field_address(visited_signal, struct signal_struct___own, shared_pending.list));
    if (mark_visited(&visited_mm, BPF_CORE_READ(task, mm)))
        visit_aio((struct mm_struct___own *)visited_mm);
    if (mark_visited(&visited_files, BPF_CORE_READ(task, files))) {
        struct fdtable *table = BPF_CORE_READ(task, files, fdt);
        descriptor_array = (__u64)BPF_CORE_READ(table, fd);
        bpf_loop(BPF_CORE_READ(table, max_fds), visit_descriptor, nullptr, 0);
    }
    return 0;
}
