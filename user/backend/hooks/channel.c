#include "backend/hooks/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

#include "backend/hooks/injected/short_lived.h"
#include "backend/hooks/runtime_image.h"
#include "base/idmap.h"

/* Masks counters written by the target, so that they stay within the range of a report. */
#define MAX_COUNT ((1ULL << 48) - 1)

constexpr int RECORDS_PER_TAIL_UPDATE = 4096;
constexpr int MAX_FRAME_BYTES = (1 << 28) - 1;

struct cached_thread {
    int number;
    uint64_t blocks, bytes, frames, changes; /* as last read */
};

struct channel {
    struct channel_view view;
    size_t size;
    uint32_t thread_bits;
    uint64_t bounds; /* the address of the target's struct walk_bounds */
    atomic_uint references;

    pthread_mutex_t write_lock; /* protects the next two fields */
    int process_memory;
    bool is_retired;

    pthread_mutex_t lock;
    uint64_t sampling, sampling_version;
    struct channel_usage published;
    _Atomic uint64_t means[SAMPLER_INACTIVE + 1]; /* indexed by mean code */

    /* Accessed only by the reader thread. */
    uint64_t tail, round_head, round_probed, progress, lost_releases;
    ARRAY(uint32_t) aged; /* slot indices in the short-lived table */
    bool short_lived_used[SHORT_LIVED_PARTITIONS];
    ARRAY(struct cached_thread) threads;
    struct idmap thread_slots; /* set of the thread numbers in use */
    struct channel_usage usage;
};

int channel_new(int fd, int process_memory, const struct hook_layout *layout, struct channel **result) {
    size_t size = layout->channel.end - layout->channel.start;
    auto_close int memory_copy = fcntl(process_memory, F_DUPFD_CLOEXEC, 0);
    void *memory =
        memory_copy < 0 ? MAP_FAILED : mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        return -errno;
    (void)madvise(memory, size, MADV_DONTFORK);
    memory_release_pages(memory, size); /* populated if the target uses MCL_FUTURE */
    struct channel *channel = mem_new(struct channel);
    channel->view = hook_layout_get_channel(layout, (uint64_t)memory);
    channel->size = size;
    channel->thread_bits = layout->tables.thread_bits;
    channel->process_memory = take_fd(&memory_copy);
    channel->bounds = layout->image + HOOK_STATE_OFFSET(bounds);
    pthread_mutex_init(&channel->lock, nullptr);
    pthread_mutex_init(&channel->write_lock, nullptr);
    *result = channel_ref(channel);
    return 0;
}

struct channel *channel_ref(struct channel *channel) {
    channel->references++;
    return channel;
}

void channel_unref(struct channel *channel) {
    if (!channel || --channel->references)
        return;
    if (channel->is_retired)
        memory_release_pages(channel->view.memory, channel->size);
    (void)munmap(channel->view.memory, channel->size);
    close_scoped(&channel->process_memory);
    idmap_clear(&channel->thread_slots);
    free(channel->aged.items);
    free(channel->threads.items);
    free(channel);
}

void channel_retire(struct channel *channel) {
    pthread_mutex_lock(&channel->write_lock);
    channel->is_retired = true;
    pthread_mutex_unlock(&channel->write_lock);
}

static void set_sampling(struct channel *channel, uint64_t sampling) {
    channel->sampling = sampling;
    channel->sampling_version++;
    __atomic_store_n(&channel->view.memory->sampling, sampling, __ATOMIC_SEQ_CST);
}

void channel_set_sample_interval(struct channel *channel, uint64_t sample_bytes) {
    uint64_t mean = sample_bytes > 1 ? MIN_OF(sample_bytes, UINT64_MAX >> SAMPLING_MEAN_SHIFT) : 0;
    unsigned code = mean != 0;
    while (code < SAMPLER_INACTIVE && channel->means[code] && channel->means[code] != mean)
        code++;
    if (code == SAMPLER_INACTIVE)
        return;
    channel->means[code] = mean;
    pthread_mutex_lock(&channel->lock);
    set_sampling(channel,
                 mean ? mean << SAMPLING_MEAN_SHIFT | (channel->sampling & SAMPLING_CHECK_ALL_FREES) | code
                      : SAMPLING_CHECK_ALL_FREES);
    pthread_mutex_unlock(&channel->lock);
}

struct channel_usage channel_get_usage(struct channel *channel) {
    pthread_mutex_lock(&channel->lock);
    struct channel_usage usage = channel->published;
    pthread_mutex_unlock(&channel->lock);
    for (size_t i = 0; i < UNMATCHED_FREE_STRIPES; i++)
        usage.unmatched_frees += shared_load(&channel->view.memory->unmatched_frees[i].count) & MAX_COUNT;
    return usage;
}

static void add_call_estimate(struct channel *channel, uint64_t size, uint64_t mean) {
    double weight = mean ? -1 / expm1(-(double)MAX_OF(size, 1) / (double)mean) : 1;
    channel->usage.calls += weight;
    channel->usage.bytes += weight * (double)size;
}

static void deliver_record(struct channel *channel, union record record,
                           const struct channel_visitor *visitor) {
    uint64_t address = ~record.head & RECORD_ADDRESS_MASK;
    /* Same encoding as in BPF, so that the real address stays recoverable. */
    uint64_t pending =
        REALLOC_PENDING_BIT | (uint64_t)table_get_slot(record.body, 15, 0) << REALLOC_THREAD_SHIFT | address;
    uint64_t size = record.body >> RECORD_SIZE_SHIFT, mean = channel->means[(uint8_t)record.body];
    switch (record.head >> RECORD_KIND_SHIFT) {
    case RECORD_ALLOCATE:
        if (mean)
            add_call_estimate(channel, size, mean);
        channel->usage.sampled += mean != 0;
        visitor->allocate(visitor->context, record_get_stack(record.body), address, size, mean);
        break;
    case RECORD_RESIZE_BEGIN:
        allocations_move_block(visitor->image->allocations, address, pending);
        break;
    case RECORD_RESIZE_FAILED:
        allocations_move_block(visitor->image->allocations, pending, address);
        break;
    default:
        image_release_block(visitor->image,
                            record.head >> RECORD_KIND_SHIFT == RECORD_RESIZE_DONE ? pending : address);
    }
}

static void publish_progress(struct channel *channel) {
    shared_store(&channel->view.memory->log_tail, channel->tail);
    shared_store(&channel->view.memory->progress, ++channel->progress);
}

static size_t read_log(struct channel *channel, uint64_t end, const struct channel_visitor *visitor) {
    size_t count = 0;
    for (; channel->tail < end && count < log_get_capacity(&channel->view); count++) {
        union record *slot = log_get_record(&channel->view, channel->tail), record;
        record.head = shared_load(&slot->head);
        if (!record.head)
            break;
        record.body = shared_load(&slot->body);
        shared_store(&slot->body, (channel->tail >> channel->view.log_bits) + 1);
        shared_store(&slot->head, 0);
        if (++channel->tail % RECORDS_PER_TAIL_UPDATE == 0)
            publish_progress(channel);
        deliver_record(channel, record, visitor);
    }
    if (count)
        publish_progress(channel);
    channel->usage.records += count;
    return count;
}

void channel_begin_round(struct channel *channel) {
    channel->round_head = log_find_head(&channel->view, channel->tail);
    channel->round_probed = shared_load(&channel->view.memory->probed);
}

void channel_set_call_budget(struct channel *channel, uint64_t count) {
    if (shared_load(&channel->view.memory->probed_limit) == channel->round_probed + count)
        return;
    shared_store(&channel->view.memory->probed_limit, channel->round_probed + count);
    publish_progress(channel);
}

/* The hook never sets the aged bit, so a slot that still has it holds the same block. */
static void promote_aged_blocks(struct channel *channel, const struct channel_visitor *visitor) {
    for (size_t i = 0; i < channel->aged.count; i++) {
        uint64_t *slot = &channel->view.memory->short_lived[channel->aged.items[i]], word = shared_load(slot);
        if (!(word & SHORT_LIVED_AGED))
            continue;
        uint64_t address = short_lived_decode_address(channel->aged.items[i], word);
        filter_add(&channel->view.filter, address);
        if (__sync_bool_compare_and_swap(slot, word, 0))
            deliver_record(channel,
                           (union record){.head = record_encode_head(RECORD_ALLOCATE, address),
                                          .body = short_lived_decode_body(word)},
                           visitor);
    }
    channel->aged.count = 0;
}

/* Marks the partition's blocks as aged, and returns whether it has any. */
static bool age_partition(struct channel *channel, uint32_t partition) {
    bool used = false;
    for (uint32_t i = partition * SHORT_LIVED_PARTITION_SLOTS;
         i < (partition + 1) * SHORT_LIVED_PARTITION_SLOTS; i++) {
        uint64_t *slot = &channel->view.memory->short_lived[i],
                 word = __atomic_load_n(slot, __ATOMIC_SEQ_CST);
        used |= word != 0;
        if (word && __sync_bool_compare_and_swap(slot, word, word | SHORT_LIVED_AGED))
            array_push(&channel->aged, i);
    }
    return used;
}

/* Once sampling is on and the short-lived table is empty, most frees need only the filter check. */
static void update_short_lived_table(struct channel *channel, const struct channel_visitor *visitor) {
    promote_aged_blocks(channel, visitor);
    pthread_mutex_lock(&channel->lock);
    uint64_t version = channel->sampling_version;
    bool closing = (uint8_t)channel->sampling != 0 && channel->sampling & SAMPLING_CHECK_ALL_FREES;
    pthread_mutex_unlock(&channel->lock);
    bool is_empty = true;
    for (uint32_t partition = 0; partition < SHORT_LIVED_PARTITIONS; partition++) {
        uint8_t *flag = &channel->view.memory->short_lived_used[partition];
        bool *used = &channel->short_lived_used[partition];
        *used |= __atomic_load_n(flag, __ATOMIC_SEQ_CST) && __atomic_exchange_n(flag, 0, __ATOMIC_SEQ_CST);
        *used = *used && age_partition(channel, partition);
        is_empty &= !*used;
    }
    pthread_mutex_lock(&channel->lock);
    if (closing && is_empty && version == channel->sampling_version)
        set_sampling(channel, channel->sampling & ~SAMPLING_CHECK_ALL_FREES);
    pthread_mutex_unlock(&channel->lock);
}

static void update_thread_usage(struct channel *channel, struct cached_thread *cached) {
    const struct thread_usage *thread = &channel->view.memory->threads[cached->number];
    struct cached_thread now = {cached->number, shared_load(&thread->blocks), shared_load(&thread->bytes),
                                shared_load(&thread->frames), shared_load(&thread->changes)};
    channel->usage.exact += now.blocks - cached->blocks;
    channel->usage.calls += (double)(now.blocks - cached->blocks);
    channel->usage.bytes += (double)(now.bytes - cached->bytes);
    channel->usage.frames += now.frames - cached->frames;
    channel->usage.changes += now.changes - cached->changes;
    *cached = now;
}

/*
 * A recorded call causes two records: its allocation and its free. The rest are frees of older blocks and
 * false positives of the filter, which depend on the number of tracked blocks and not on the sample interval.
 */
static void count_fixed_records(struct channel_usage *usage, const struct channel_usage *previous) {
    uint64_t call_count = usage->exact - previous->exact + usage->sampled - previous->sampled;
    uint64_t record_count = usage->records - previous->records;
    usage->fixed_records += record_count - MIN_OF(record_count, 2 * call_count);
}

size_t channel_end_round(struct channel *channel, enum round_scope scope,
                         const struct channel_visitor *visitor) {
    const struct channel_memory *memory = channel->view.memory;
    size_t count = read_log(channel, channel->round_head, visitor);
    if (scope == ROUND_LOG)
        return count;
    if (scope == ROUND_SHORT_LIVED)
        update_short_lived_table(channel, visitor);
    for (size_t i = 0; i < channel->threads.count; i++)
        update_thread_usage(channel, &channel->threads.items[i]);
    channel->usage.lost =
        (shared_load(&memory->lost_allocations) + shared_load(&memory->lost_releases)) & MAX_COUNT;
    pthread_mutex_lock(&channel->lock);
    count_fixed_records(&channel->usage, &channel->published);
    channel->published = channel->usage;
    pthread_mutex_unlock(&channel->lock);
    return count;
}

struct hook_call channel_read_call(struct channel *channel, const struct stack_event *event,
                                   const struct channel_visitor *visitor) {
    (void)read_log(channel, event->registers[get_argument_register(HOOK_LOG_POSITION)], visitor);
    uint64_t word = event->registers[get_argument_register(HOOK_STACK_AND_MEAN)];
    struct hook_call call = {.defines_stack = word >> 8 < NO_STACK,
                             .stack = record_get_stack(word),
                             .sample_bytes = channel->means[(uint8_t)word],
                             .thread_pointer = event->registers[get_argument_register(HOOK_THREAD_POINTER)]};
    add_call_estimate(channel, event->size, call.sample_bytes);
    return call;
}

void channel_track_block(struct channel *channel, uint64_t address) {
    filter_add(&channel->view.filter, address);
}

struct allocation_totals channel_get_stack_total(const struct channel *channel, uint32_t stack) {
    const struct shared_stack *shared = channel_get_stack(&channel->view, stack);
    return (struct allocation_totals){.bytes = shared_load(&shared->bytes),
                                      .blocks = shared_load(&shared->blocks)};
}

void channel_evict_stack(struct channel *channel, uint32_t stack) {
    struct shared_stack *shared = channel_get_stack(&channel->view, stack);
    shared_store(&shared->blocks, 0);
    shared_store(&shared->bytes, 0);
    shared_store(&shared->key, 0);
}

uint64_t *channel_take_lost(struct channel *channel) {
    struct channel_memory *memory = channel->view.memory;
    uint64_t count = shared_load(&memory->lost_releases);
    if (count == channel->lost_releases)
        return nullptr;
    channel->lost_releases = count;
    uint64_t *lost = mem_alloc(COUNT_OF(memory->lost), sizeof(*lost));
    for (size_t i = 0; i < COUNT_OF(memory->lost); i++)
        lost[i] = __atomic_exchange_n(&memory->lost[i], 0, __ATOMIC_ACQUIRE);
    return lost;
}

bool channel_is_lost(const uint64_t *lost, uint64_t address) {
    uint32_t bit = table_get_slot(
        address & REALLOC_PENDING_BIT ? address & ((1ULL << REALLOC_THREAD_SHIFT) - 1) : address, LOST_BITS,
        0);
    return lost[bit / 64] >> bit % 64 & 1;
}

static bool is_slot_offset(int32_t offset) {
    return offset % 8 == 0 && offset <= 0 && offset / 8 >= INT16_MIN;
}

int channel_publish_rule(struct channel *channel, uint64_t return_address, const struct rule *rule,
                         struct code_traits traits) {
    union frame_step step = {.kind = SHARED_RULE_LAST,
                             .is_interpreter = traits.is_interpreter,
                             .is_allocator = traits.is_allocator};
    if (rule->kind != RULE_FIRST_FRAME) {
        if (rule->kind != RULE_OFFSETS ||
            (rule->cfa_register != REGISTER_SP && rule->cfa_register != REGISTER_FP) ||
            rule->cfa_offset <= 0 || rule->cfa_offset > MAX_FRAME_BYTES || !rule->saved[REGISTER_RETURN] ||
            !is_slot_offset(rule->saved[REGISTER_RETURN]) || !is_slot_offset(rule->saved[REGISTER_FP]))
            return -1;
        step.kind = rule->cfa_register == REGISTER_SP ? SHARED_RULE_FROM_SP : SHARED_RULE_FROM_FP;
        step.cfa_offset = (uint32_t)rule->cfa_offset & MAX_FRAME_BYTES;
        step.return_slot = (int16_t)(rule->saved[REGISTER_RETURN] / 8);
        step.fp_slot = (int16_t)(rule->saved[REGISTER_FP] / 8);
    }
    for (unsigned probe = 0; probe < TABLE_PROBES; probe++) {
        struct shared_rule *slot = &channel->view.memory->rules[get_rule_slot(return_address, probe)];
        uint64_t existing = shared_load(&slot->return_address);
        if (!existing) {
            shared_store(&slot->step.word, step.word);
            shared_store(&slot->return_address, return_address);
        }
        if (!existing || existing == return_address)
            return !existing;
    }
    return -1;
}

/* The write fails only if the process has exited. After retirement, the target may reuse the address. */
static void write_bounds(struct channel *channel, size_t offset, const void *bytes, size_t size) {
    pthread_mutex_lock(&channel->write_lock);
    if (!channel->is_retired)
        (void)memory_write(channel->process_memory, channel->bounds + offset, bytes, size);
    pthread_mutex_unlock(&channel->write_lock);
}

#define write_word(channel, member, value)                                                                   \
    write_bounds(channel, offsetof(struct walk_bounds, member), &(uint64_t){value}, sizeof(uint64_t))

void channel_publish_chain(struct channel *channel, int number, const struct frame_chain *chain,
                           struct chain_state state) {
    write_bounds(channel, offsetof(struct walk_bounds, chain), chain, sizeof(*chain));
    write_word(channel, threads[number].state.tls_offset, (uint64_t)state.tls_offset);
    write_word(channel, threads[number].state.address, state.address);
}

void channel_clear_rules(struct channel *channel) {
    struct channel_memory *memory = channel->view.memory;
    for (size_t i = 0; i < channel->threads.count; i++)
        write_word(channel, threads[channel->threads.items[i].number].state.address, 0);
    for (size_t i = 0; i < COUNT_OF(memory->rules); i++)
        if (shared_load(&memory->rules[i].return_address))
            shared_store(&memory->rules[i].return_address, 0);
    __atomic_fetch_add(&memory->generation, 0x9e3779b97f4a7c15ULL, __ATOMIC_RELEASE);
}

int channel_publish_thread(struct channel *channel, const struct channel_thread *thread) {
    for (unsigned probe = 0; probe < TABLE_PROBES; probe++) {
        uint32_t slot = table_get_slot(thread->pointer, channel->thread_bits, probe);
        if (idmap_get(&channel->thread_slots, slot))
            continue;
        const struct known_thread known = {thread->id_offset, thread->id, thread->stack_low,
                                           thread->stack_top, {0},        0};
        channel->view.memory->threads[slot] = (struct thread_usage){0};
        write_bounds(channel, offsetof(struct walk_bounds, threads[slot]), &known, sizeof(known));
        write_word(channel, threads[slot].pointer, thread->pointer);
        idmap_put(&channel->thread_slots, slot, channel);
        array_push(&channel->threads, (struct cached_thread){.number = (int)slot});
        return (int)slot;
    }
    return -1;
}

void channel_extend_stack(struct channel *channel, int number, uint64_t stack_low) {
    write_word(channel, threads[number].stack_low, stack_low);
}

void channel_evict_thread(struct channel *channel, int number) {
    write_word(channel, threads[number].pointer, 0);
    (void)idmap_remove(&channel->thread_slots, (uint64_t)number);
    for (size_t i = channel->threads.count; i-- > 0;) {
        if (channel->threads.items[i].number == number) {
            update_thread_usage(channel, &channel->threads.items[i]);
            channel->threads.items[i] = channel->threads.items[--channel->threads.count];
        }
    }
}
