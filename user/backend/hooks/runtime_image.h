/* The tracer's access to the runtime image: the embedded file, and the layout of its mapping. */
#pragma once

#include "arch/patch.h"
#include "backend/hooks/injected/layout.h"
#include "backend/hooks/memory.h"

/* The names of the hooks' memory files. Every later release must recognise them. */
#define HOOK_PATH_PREFIX "/memfd:unfreed-"
#define HOOK_FILE_NAME "unfreed-gate"
#define CHANNEL_FILE_NAME "unfreed-channel"
#define TRAMPOLINE_FILE_NAME "unfreed-ramp"

#define HOOK_STATE_OFFSET(member) (HOOK_CODE_BYTES + offsetof(struct hook_state, member))

/* Each step of the scale halves the large tables. Scale 0 is the full size. */
constexpr unsigned HOOK_MAX_SCALE = 4;
constexpr int GROWSDOWN_PAGE_COUNT = 3;

struct hook_layout {
    uint64_t image; /* the address of the code */
    unsigned scale;
    struct address_range state, channel;
    /*
     * A signal handler may fork while its thread is inside the hook, and the child then continues without a
     * channel. So a private MAP_GROWSDOWN page follows each half of the channel, and the kernel resolves such
     * an access with a zero page, as for a stack. Each half is below the default RLIMIT_STACK. One more such
     * page precedes the channel, which exempts the first half from the stack guard gap.
     */
    uint64_t growsdown_pages[GROWSDOWN_PAGE_COUNT];
    uint64_t end;
    struct hook_tables tables;
};

/* `image` is the page-aligned address of the code. With 0, `end` is the hook's total size. */
struct hook_layout hook_layout_compute(uint64_t image, unsigned scale);
/* Returns the view of the channel for another mapping of it, at `address`. */
struct channel_view hook_layout_get_channel(const struct hook_layout *layout, uint64_t address);

/* Returns the contents of the runtime image's file for `layout`. The caller frees them. */
NEVER_NULL uint8_t *runtime_image_build(const struct hook_layout *layout, size_t *size);
/* Returns false unless `bytes` are this version's runtime image for the address `image`. */
bool runtime_image_parse(const uint8_t *bytes, size_t size, uint64_t image, struct hook_layout *layout);
struct hook_directory hook_get_directory(void);
/* Returns the addresses that a trampoline needs, with the fallback gadget. */
struct trampoline_addresses runtime_image_get_addresses(const struct hook_layout *layout);
