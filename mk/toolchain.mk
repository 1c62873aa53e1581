# The compilers and the language standards. This makefile is read first.

GCC_VERSION := 16
LLVM_VERSION := 22
C_STANDARD := -std=gnu23
CXX_STANDARD := -std=gnu++23

CLANG ?= clang-$(LLVM_VERSION)
CLANG_FORMAT ?= clang-format-$(LLVM_VERSION)
CLANG_TIDY ?= clang-tidy-$(LLVM_VERSION)
LLVM_OBJDUMP ?= llvm-objdump-$(LLVM_VERSION)
LLVM_STRIP ?= llvm-strip-$(LLVM_VERSION)
BPFTOOL ?= $(or $(shell command -v bpftool),/usr/sbin/bpftool)

# A cross build uses $(CLANG) in place of $(CC): see arm64.mk.
ifeq ($(ARCH),$(HOST_ARCH))
ifneq ($(filter-out clean help uninstall,$(or $(MAKECMDGOALS),all)),)
ifneq ($(shell printf '#if __GNUC__ >= $(GCC_VERSION)\nsupported\n#endif\n' | $(CC) -E -P - 2>/dev/null),supported)
$(error unfreed needs GCC $(GCC_VERSION) or later, but CC=$(CC) is \
	$(or $(shell $(CC) --version 2>/dev/null | sed -n 1p),not installed); put it first in PATH, or set CC and CXX)
endif
endif
endif
