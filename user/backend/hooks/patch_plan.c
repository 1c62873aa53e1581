#include "backend/hooks/patch_plan.h"

#include <errno.h>
#include <string.h>

#include "arch/decode.h"
#include "backend/hooks/memory.h"
#include "backend/hooks/return_gadget.h"

constexpr int MAX_FUNCTION_BYTES = 1 << 20;
constexpr int FUNCTION_ALIGNMENT = 16;
constexpr int CHUNK_BYTES = 1 << 18;

static void record_branch(const struct plan *plan, uint64_t target, uint64_t *entered) {
    for (size_t i = 0; target && i < plan->functions.count; i++)
        if (target - plan->functions.items[i].entry < 64)
            entered[i] |= 1ULL << (target - plan->functions.items[i].entry);
}

/*
 * A function's cold section, anywhere in the file, can branch back into its prologue. Decoding at every byte
 * yields only false positives, which are safe.
 */
static int find_far_branches(const struct plan *plan, uint64_t *entered) {
    struct code_segments segments;
    int fd = module_get_fd(plan->module), result = memory_read_code_segments(fd, 0, &segments);
    auto_free uint8_t *chunk = mem_alloc(CHUNK_BYTES + MAX_INSTRUCTION_BYTES, 1);
    for (size_t i = 0; result == 0 && i < segments.count; i++) {
        const Elf64_Phdr *segment = &segments.items[i];
        for (uint64_t done = 0; result == 0 && done < segment->p_filesz; done += CHUNK_BYTES) {
            size_t size = MIN_OF(segment->p_filesz - done, CHUNK_BYTES + MAX_INSTRUCTION_BYTES);
            result = memory_read(fd, segment->p_offset + done, chunk, size);
            for (size_t offset = 0; offset < MIN_OF(size, CHUNK_BYTES); offset++)
                record_branch(
                    plan,
                    decode_direct_target(chunk + offset, size - offset, segment->p_vaddr + done + offset),
                    entered);
        }
    }
    return result;
}

/* Counts the bytes from `end` to the next aligned address that belong to no function. */
static size_t count_padding_bytes(struct module *module, uint64_t end) {
    uint64_t address = end, other_start, other_end;
    while (address % FUNCTION_ALIGNMENT != 0 &&
           module_get_function_range(module, address, &other_start, &other_end) < 0)
        address++;
    return address - end;
}

static int plan_function(const struct plan *plan, const struct planned_function *planned, uint64_t entered,
                         struct patch_plan *patch_plan, struct error *error) {
    struct function_code code = {.entry = planned->entry,
                                 .size = planned->end - planned->entry,
                                 .shape = planned->row->shape,
                                 .jump_targets = entered};
    if (code.size == 0 || code.size > MAX_FUNCTION_BYTES)
        return error_set(error, -ENOTSUP, "invalid function size %zu; expected 1 to %d bytes",
                         (size_t)code.size, MAX_FUNCTION_BYTES);
    code.padding_bytes = code.size < PROLOGUE_MAX_BYTES ? count_padding_bytes(plan->module, planned->end) : 0;
    auto_free uint8_t *bytes = mem_alloc(code.size + code.padding_bytes, 1);
    if (module_read(plan->module, code.entry, bytes, code.size + code.padding_bytes) < 0) {
        code.padding_bytes = 0;
        if (module_read(plan->module, code.entry, bytes, code.size) < 0)
            return error_set(error, -ENOTSUP, "cannot read %zu bytes of code", (size_t)code.size);
    }
    code.bytes = bytes;

    struct prologue prologue;
    int result = prologue_find(&code, &prologue, error);
    if (result < 0)
        return result;
    array_push(&patch_plan->functions,
               (struct patched_function){
                   .name = mem_strdup(planned->name),
                   .entry = code.entry,
                   .shape = code.shape,
                   .may_throw = planned->may_throw,
                   .forwards = planned->forwards || prologue.reenters,
                   .prologue = prologue,
                   .bytes = take_ptr(bytes),
                   .size = MAX_OF(code.size, (size_t)prologue.jump_offset + JUMP_BYTES),
               });
    return 0;
}

int patch_plan_new(const struct plan *plan, struct patch_plan **patch_plan, struct error *error) {
    scoped(patch_plan_free) struct patch_plan *created = mem_new(struct patch_plan);
    created->path = mem_strdup(module_get_path(plan->module));
    auto_free uint64_t *entered = mem_alloc(plan->functions.count + 1, sizeof(*entered));
    if (find_far_branches(plan, entered) < 0)
        return error_set(error, -ENOTSUP, "cannot read the code segments of %s", created->path);
    /* One function may fall through into the next. */
    for (size_t i = 0; i < plan->functions.count; i++)
        record_branch(plan, plan->functions.items[i].entry, entered);

    for (size_t i = 0; i < plan->functions.count; i++) {
        const struct planned_function *planned = &plan->functions.items[i];
        struct error reason;
        if (plan_function(plan, planned, entered[i], created, &reason) < 0)
            return error_set(error, -ENOTSUP, "cannot hook %s in %s: %s", planned->name, created->path,
                             reason.message);
    }
    (void)return_gadget_find(module_get_fd(plan->module), &created->gadget, &created->gadget_shape);
    *patch_plan = take_ptr(created);
    return 0;
}

void patch_plan_free(struct patch_plan *patch_plan) {
    if (!patch_plan)
        return;
    for (size_t i = 0; i < patch_plan->functions.count; i++) {
        free(patch_plan->functions.items[i].name);
        free(patch_plan->functions.items[i].bytes);
    }
    free(patch_plan->functions.items);
    free(patch_plan->path);
    free(patch_plan);
}
