/*
 * Nearly every frame can be unwound from SP or FP alone, so the fast path tracks only those two. A stack with
 * any other kind of frame is unwound again with all registers.
 */
#include "symbols/space_private.h"

#include "base/hash.h"
#include "symbols/location.h"
#include "symbols/machine.h"

constexpr int INNER_FRAMES_BYTES = 1024;
constexpr int FIRST_STEP_CAPACITY = 64;
/* Bounds the cache, since discarded JIT code leaves stale addresses in it. */
constexpr int MAX_STEP_CAPACITY = 1 << 18;

static struct step *find_slot(const struct space *space, uint64_t key) {
    size_t mask = space->step_capacity - 1;
    size_t index = hash_word(key) & mask;
    while (space->steps[index].key != key && space->steps[index].key)
        index = (index + 1) & mask;
    return &space->steps[index];
}

static void reserve_step(struct space *space) {
    if (2 * space->step_count < space->step_capacity)
        return;
    auto_free struct step *old = space->steps;
    size_t kept_capacity = space->step_capacity < MAX_STEP_CAPACITY ? space->step_capacity : 0;
    space->step_capacity = MAX_OF(2 * kept_capacity, FIRST_STEP_CAPACITY);
    space->steps = mem_alloc(space->step_capacity, sizeof(*space->steps));
    space->step_count = kept_capacity ? space->step_count : 0;
    for (size_t i = 0; i < kept_capacity; i++)
        if (old[i].key)
            *find_slot(space, old[i].key) = old[i];
}

static enum step_kind get_step_kind(const struct rule *rule) {
    if (rule->kind == RULE_FIRST_FRAME)
        return STEP_LAST;
    if (rule->kind == RULE_FRAME_POINTER && CALL_PUSH_BYTES)
        return STEP_GUESSED_FP;
    if (rule->kind != RULE_OFFSETS || rule->saved[REGISTER_RETURN] != -8 ||
        rule->saved[REGISTER_FP] != (int16_t)rule->saved[REGISTER_FP])
        return STEP_GENERAL;
    return rule->cfa_register == REGISTER_SP   ? STEP_FROM_SP
           : rule->cfa_register == REGISTER_FP ? STEP_FROM_FP
                                               : STEP_GENERAL;
}

static uint64_t make_location(const struct mapped_code *range, uint64_t address) {
    return range && range->module ? location_make(module_get_id(range->module), address - range->bias)
                                  : address & (LOCATION_IN_SOURCE - 1);
}

static struct step make_step(const struct mapped_code *range, uint64_t address, bool exact) {
    struct module *module = range ? range->module : nullptr;
    const struct rule *rule = module_get_rule(module, module ? address - range->bias : 0, exact);
    return (struct step){
        .key = address | (exact ? LOCATION_EXACT : 0),
        .location = make_location(range, address) | (exact || rule->synthetic ? LOCATION_EXACT : 0),
        .rule = rule,
        .cfa_offset = rule->cfa_offset,
        .fp_offset = (int16_t)rule->saved[REGISTER_FP],
        .kind = (uint8_t)get_step_kind(rule),
    };
}

__attribute__((noinline)) static const struct step *cache_step(struct space *space, uint64_t address,
                                                               bool exact) {
    const struct mapped_code *range = space_find_code(space, address - !exact);
    if (!range)
        return nullptr;
    struct step step = make_step(range, address, exact);
    reserve_step(space);
    space->step_count++;
    struct step *slot = find_slot(space, step.key);
    *slot = step;
    return slot;
}

/*
 * Returns nullptr if address is not code. Such a word is stack data, which may be secret, so it never becomes
 * a location. The step is valid until the next call.
 */
static inline const struct step *find_step(struct space *space, uint64_t address, bool exact) {
    if (address >= LOCATION_IN_SOURCE)
        return nullptr;
    if (space->steps) {
        const struct step *step = find_slot(space, address | (exact ? LOCATION_EXACT : 0));
        if (step->key)
            return step;
    }
    return cache_step(space, address, exact);
}

uint64_t space_get_location(struct space *space, uint64_t address) {
    return make_location(space_find_code(space, address), address) | LOCATION_EXACT;
}

const struct rule *space_get_rule(struct space *space, uint64_t address) {
    const struct step *step = find_step(space, address, false);
    return step && location_get_module(step->location) ? step->rule : nullptr;
}

struct walk {
    uint64_t *locations;
    size_t count;
    bool complete;
};

/* Returns false if the stack needs unwind_general(). */
static bool unwind_fast(struct space *space, const struct stack_copy *copy, const struct step *step,
                        struct walk *walk) {
    uint64_t sp = copy->registers[REGISTER_SP];
    uint64_t fp = copy->registers[REGISTER_FP];
    uint64_t saved_fp = 0; /* address of a newer fp; loaded lazily, as it is rarely needed */
    size_t count = 0;
    for (;;) {
        walk->locations[count++] = step->location;
        walk->count = count;
        walk->complete = step->kind == STEP_LAST;
        if (walk->complete || count == STACK_MAX_FRAMES)
            return true;
        if (step->kind == STEP_GENERAL || (step->kind == STEP_GUESSED_FP && copy->step_generated))
            return false;
        if (step->kind != STEP_FROM_SP && saved_fp && !stack_read_word(copy, saved_fp, &fp))
            return false;
        if (step->kind == STEP_GUESSED_FP && (fp % 8 != 0 || fp < sp))
            return true;

        uint64_t cfa = (step->kind == STEP_FROM_SP ? sp : fp) + (uint64_t)step->cfa_offset;
        uint64_t ip;
        if (cfa <= sp || !stack_read_word(copy, cfa - 8, &ip))
            return true;
        if (step->fp_offset)
            saved_fp = cfa + (uint64_t)step->fp_offset;
        space->last_slots[count - 1] = (uint32_t)(copy->size - (cfa - 8 - copy->registers[REGISTER_SP]));
        space->last_slot_count = count;
        sp = cfa;
        step = find_step(space, strip_return_address(ip), false);
        if (!step)
            return true;
    }
}

static bool step_generated(struct machine *machine, uint64_t location, struct walk *walk) {
    const struct stack_copy *copy = machine->copy;
    struct stack_walk frame = {copy,
                               machine->registers[REGISTER_IP],
                               machine->registers[REGISTER_SP],
                               .location = location,
                               .locations = walk->locations,
                               .count = walk->count};
    (void)machine_get_register(machine, REGISTER_FP, &frame.fp);
    if (!copy->step_generated || !copy->step_generated(copy->context, &frame))
        return false;
    walk->count = frame.count;
    bool has_caller = frame.sp > machine->registers[REGISTER_SP] && frame.count < STACK_MAX_FRAMES;
    machine->registers[REGISTER_IP] = has_caller ? frame.ip : 0;
    machine->registers[REGISTER_SP] = frame.sp;
    machine->registers[REGISTER_FP] = frame.fp;
    machine->valid_mask = 1ULL << REGISTER_IP | 1ULL << REGISTER_SP | 1ULL << REGISTER_FP;
    machine->exact = false;
    machine->guessed = true;
    return true;
}

static void unwind_general(struct space *space, const struct stack_copy *copy, const struct step *step,
                           struct walk *walk) {
    struct machine machine = {.copy = copy, .valid_mask = ALL_REGISTERS, .exact = copy->exact_ip};
    memcpy(machine.registers, copy->registers, sizeof(machine.registers));
    walk->count = 0;
    for (; step; step = find_step(space, machine.registers[REGISTER_IP], machine.exact)) {
        if (step->rule->kind == RULE_FRAME_POINTER && step_generated(&machine, step->location, walk))
            continue;
        walk->locations[walk->count++] = step->location;
        walk->complete = step->kind == STEP_LAST;
        struct machine caller;
        if (walk->complete || walk->count == STACK_MAX_FRAMES || !machine_step(&machine, step->rule, &caller))
            return;
        machine = caller;
    }
}

/*
 * Another CPU wrote the copy, and each frame depends on the previous one, so unwinding would incur one cache
 * miss per frame. Outer frames usually have the same offsets as last time, so prefetch them all.
 */
static void prefetch_frames(const struct space *space, const struct stack_copy *copy) {
    for (size_t offset = 0; offset < MIN_OF(copy->size, INNER_FRAMES_BYTES); offset += CACHE_LINE_BYTES)
        __builtin_prefetch(copy->bytes + offset);
    for (size_t i = 0; i < space->last_slot_count; i++)
        if (space->last_slots[i] + INNER_FRAMES_BYTES <= copy->size)
            __builtin_prefetch(copy->bytes + (copy->size - space->last_slots[i]));
}

size_t space_unwind(struct space *space, const struct stack_copy *copy, uint64_t *locations, bool *complete) {
    prefetch_frames(space, copy);
    uint64_t ip = copy->registers[REGISTER_IP];
    const struct step *known = find_step(space, ip, copy->exact_ip);
    struct step first = known ? *known : make_step(nullptr, ip, copy->exact_ip);
    struct walk walk = {.locations = locations};
    if (!unwind_fast(space, copy, &first, &walk))
        unwind_general(space, copy, &first, &walk);
    *complete = walk.complete;
    if (!walk.count)
        locations[walk.count++] = first.location;
    return walk.count;
}
