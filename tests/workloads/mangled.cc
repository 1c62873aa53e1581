/* C++ and Rust symbols on one stack. */
#include <vector>

#include "workload.h"

namespace shop {
template <typename Item> class Basket {
    std::vector<Item> *items = nullptr;

  public:
    __attribute__((always_inline)) void resize_items(size_t count) {
        items = new std::vector<Item>(count);
    }
    FRAME void fill(long count) {
        resize_items(static_cast<size_t>(count));
        keep(items);
    }
};
} // namespace shop

FRAME void rust_legacy(long count) __asm__("_ZN4shop6basket4fill17h0123456789abcdefE");
void rust_legacy(long count) {
    shop::Basket<int>().fill(count);
}

FRAME void rust_v0(long count) __asm__("_RNvNtCs1234_4shop8checkout3pay");
void rust_v0(long count) {
    rust_legacy(count);
}

STEP(leak) {
    rust_v0(arg[0]);
    return 0;
}

int main() {
    return workload_serve();
}
