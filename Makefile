# unfreed. `make help` lists the targets; each area's rules are in mk/.

HOST_ARCH := $(subst aarch64,arm64,$(shell uname -m))
ARCH := $(HOST_ARCH)
BUILD ?= build$(if $(filter-out $(HOST_ARCH),$(ARCH)),/$(ARCH))
PKG_CONFIG ?= pkg-config
PREFIX ?= /usr/local
CFLAGS ?= -O2 -g

Q := $(if $(V),,@)
print_step = $(if $(V),,@printf '  %-8s %s\n' '$(1)' '$(2)')

LIBRARIES := libbpf libdw libelf zlib liblzma libxxhash inih sqlite3 ncursesw libmicrohttpd libsystemd
WARNINGS := -Wall -Wextra -Wconversion -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes -Werror
PROJECT_CPPFLAGS = -D_GNU_SOURCE -Iuser -Iinclude -isystem $(BUILD)/generated $(CPPFLAGS)
PROJECT_CFLAGS = $(C_STANDARD) -pthread $(WARNINGS) $(if $(SANITIZE),-fsanitize=$(SANITIZE) \
	-fno-sanitize-recover=all -fno-omit-frame-pointer) $(CFLAGS)
PROJECT_LDLIBS = -Wl,--as-needed,--build-id $(shell $(PKG_CONFIG) --libs $(LIBRARIES)) $(if $(filter x86_64,$(ARCH)),-lZydis) \
	-liberty -lm $(LDLIBS)

SOURCES := $(wildcard user/*/*.c user/allocator/*/*.c user/backend/*/*.c user/runtime/*/*.c user/arch/$(ARCH)/*.c)
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)
MAIN := $(BUILD)/user/cli/main.o
ARCHIVE := $(BUILD)/libunfreed.a

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:
.SECONDEXPANSION:
.PHONY: all clean help

FIRST_MAKEFILES := mk/toolchain.mk mk/suites.mk
include $(FIRST_MAKEFILES) $(filter-out $(FIRST_MAKEFILES) mk/matrix.mk,$(sort $(wildcard mk/*.mk))) mk/matrix.mk

ifeq ($(filter-out all install,$(MAKECMDGOALS))$(filter no,$(CHECK_PACKAGES)),)
MISSING := $(shell scripts/packages missing $(BUILD_PACKAGES))
$(if $(MISSING),$(error packages are missing; run `sudo apt-get install $(MISSING)`, \
	or pass CHECK_PACKAGES=no if you have them from elsewhere))
endif

all: $(BUILD)/unfreed ## build build/unfreed

$(BUILD)/unfreed: $(MAIN) $(ARCHIVE)
	$(call print_step,LINK,$@)
	$(Q)$(CC) $(PROJECT_CFLAGS) $(LDFLAGS) -o $@ $^ $(PROJECT_LDLIBS)

$(ARCHIVE): $(filter-out $(MAIN),$(OBJECTS))
	$(call print_step,AR,$@)
	$(Q)rm -f $@ && $(AR) rcsT $@ $^

$(BUILD)/%.o: %.c
	$(call print_step,CC,$<)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) $(PROJECT_CPPFLAGS) $(PROJECT_CFLAGS) -MD -MP -c -o $@ $<

clean: ## remove the build directory
	$(Q)rm -rf $(BUILD)

help: ## list the targets
	@sed -n 's/^\([a-z-]*\):.* ## \(.*\)/\1\t\2/p' Makefile mk/*.mk | sort | expand -t 22

# These hold downloads, or belong to a sub-make that may be writing its dependency files concurrently.
EXCLUDED_DIRECTORIES := $(addprefix $(BUILD)/,arm64 sysroot guest-root asan tsan portable downloads go-cache)
-include $(shell find $(BUILD) $(EXCLUDED_DIRECTORIES:%=-path % -prune -o) -name '*.d' -type f -print 2>/dev/null)
