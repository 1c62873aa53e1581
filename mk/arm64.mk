# arm64 from another machine: `make ARCH=arm64` builds into build/arm64, against Debian's arm64 packages, which
# are unpacked and not installed.
#     make test-vm-arm64 [SUITES='TOPIC[:FILTER[:OPTION,...]] ...']      or test-vm-arm64-GUEST, for one guest

# Debian has no GCC 16 for arm64, so the cross compiler is clang.
ARM64_TOOLS := binutils-aarch64-linux-gnu libc6-dev-arm64-cross
TEST_PACKAGES += $(if $(filter arm64,$(HOST_ARCH)),,$(ARM64_TOOLS)) qemu-system-arm
ARM64_GUESTS := 6.12 service 6.1 debian-13
ARM64_GOALS := test-vm-arm64 test-vm-arm64-core $(ARM64_GUESTS:%=test-vm-arm64-%)
SUITE_TARGETS += $(addprefix vm-arm64-,core $(ARM64_GUESTS))
CHECK_STAGES += test-vm-arm64-core

ARM64_LIBRARIES = $(sort $(filter lib%-dev zlib%-dev,$(BUILD_PACKAGES)) libcriterion-dev libjansson-dev libjemalloc-dev \
	libseccomp-dev libstdc++-12-dev)
ARM64_PROGRAMS := bash dash coreutils util-linux mount grep sed busybox-static binutils python3 systemd
# The programs that are traced in every guest but `core`.
ARM64_TARGETS := curl libc6-dbg libpython3-dev ruby default-jre-headless nodejs
# A recipe that makes $(1) a link to the unpacked packages $(3) of the release $(2).
unpack_arm64 = mkdir -p $(dir $(1)) && root=$$(scripts/unpack $(MATRIX_CACHE) debian $(2)/arm64 $(3)) && \
	ln -sfn "$$root" $(1)

ifeq ($(ARCH)-$(HOST_ARCH),arm64-x86_64)
BUILD_PACKAGES += $(ARM64_TOOLS)
SYSROOT := $(abspath $(BUILD))/sysroot
CROSS := aarch64-linux-gnu-
CC := $(CLANG) --target=aarch64-linux-gnu --sysroot=$(SYSROOT) --gcc-toolchain=$(SYSROOT)/usr -Qunused-arguments
CXX := $(CC) --driver-mode=g++
AR := $(CROSS)ar
PKG_CONFIG := PKG_CONFIG_SYSROOT_DIR=$(SYSROOT) \
	PKG_CONFIG_LIBDIR=$(SYSROOT)/usr/lib/aarch64-linux-gnu/pkgconfig:$(SYSROOT)/usr/share/pkgconfig pkg-config

# Make brings an included file up to date before anything else.
ifneq ($(MAKECMDGOALS),clean)
include $(BUILD)/sysroot.mk
endif
$(BUILD)/sysroot.mk: mk/packages.mk mk/arm64.mk
	$(Q)$(call unpack_arm64,$(SYSROOT),bookworm,$(ARM64_LIBRARIES)) && touch $@
endif

ARM64_TIDY := $(addprefix $(BUILD)/lint/,user/arch/arm64/%.tidy tests/integration/arm64_guest.c.tidy)
$(ARM64_TIDY): TIDY_FLAGS += --target=aarch64-linux-gnu -idirafter /usr/include \
	-idirafter /usr/include/x86_64-linux-gnu
LINT_PACKAGES += $(if $(filter arm64,$(HOST_ARCH)),,$(ARM64_TOOLS))
LINT_GOALS += lint-arm64-bpf
.PHONY: lint-arm64-bpf
lint-arm64-bpf:
	$(Q)$(CLANG_TIDY) --quiet bpf/unfreed.bpf.c -- -target bpf $(C_STANDARD) $(subst ARCH_x86,ARCH_arm64,$(BPF_CPPFLAGS)) \
		-Xclang -analyzer-config -Xclang max-nodes=4000

.PHONY: $(ARM64_GOALS)
ifneq ($(ARCH),arm64)
$(ARM64_GOALS): $(BUILD)/unfreed
	+$(Q)$(PARALLEL_MAKE) ARCH=arm64 BUILD=$(BUILD)/arm64 HOST_UNFREED=$< $@
else
HOST_UNFREED ?= $(if $(CROSS),build,$(BUILD))/unfreed
link_jemalloc += -mbranch-protection=standard
ARM64_VARIANTS := glibc jemalloc

# By default, a guest has Debian 12's packages and Linux 6.1.
arm64_release_debian-13 := trixie
arm64_boot_6.12 := --kernel 6.12
arm64_boot_debian-13 := --kernel 6.12
arm64_boot_service := --systemd --icount
# A package's scripts, which would put java on the PATH, are not run.
arm64_prefix_6.1 := env PATH=/usr/lib/jvm/default-java/bin:/usr/sbin:/usr/bin
arm64_prefix_debian-13 := $(arm64_prefix_6.1)

# The Debian package is not built across architectures, so its files are copied into the guest.
arm64_prefix_service := sh -ec 'cp -r $(BUILD)/installed/. /; systemctl daemon-reload; exec "$$@"' sh
test-vm-arm64-service: $(BUILD)/installed
$(BUILD)/installed: $(BUILD)/unfreed $(wildcard packaging/*)
	$(Q)rm -rf $@
	+$(Q)$(SERIAL_MAKE) install DESTDIR='$(abspath $@)' PREFIX=/usr >/dev/null

get_arm64_suites = $(call get_suites,vm-arm64-$(1))
get_arm64_prerequisites = $(BUILD)/unfreed $(WORKLOAD_DIR)/glibc_static/basic \
	$(foreach topic,$(call get_topics,$(call get_arm64_suites,$(1))), \
	$(BUILD)/tests/integration-$(topic) \
	$(filter $(foreach variant,$(ARM64_VARIANTS) java,$(WORKLOAD_DIR)/$(variant)/%), \
		$(filter-out %/go_cgo %/go_pure,$(call get_declared_workloads,tests/integration/$(topic).c))))

test-vm-arm64: $(ARM64_GUESTS:%=test-vm-arm64-%) ## run the tests of arm64, in QEMU guests

# The host's report of the recording from arm64_guest must equal the guest's report.
$(filter-out test-vm-arm64,$(ARM64_GOALS)): test-vm-arm64-%: $$(call get_arm64_prerequisites,$$*)
	$(Q)$(call unpack_arm64,$(BUILD)/roots/$*,$(or $(arm64_release_$*),bookworm), \
		$(ARM64_PROGRAMS) $(ARM64_LIBRARIES) $(if $(filter-out core,$*),$(ARM64_TARGETS)))
	$(Q)rm -rf $(BUILD)/artifacts-$*
	$(Q)GUEST_ARTIFACTS=$(BUILD)/artifacts-$* tests/vm/run --kernel 6.1 $(arm64_boot_$*) --arm64 $(BUILD)/roots/$* \
		--timeout 3600 $(arm64_prefix_$*) scripts/run-suites $(BUILD) 1 $(call quote_words,$(call get_arm64_suites,$*))
	$(Q)$(if $(filter arm64_guest arm64_guest:*,$(call get_arm64_suites,$*)),$(HOST_UNFREED) report $(BUILD)/artifacts-$*/trace.db \
		--every -f json | cmp - $(BUILD)/artifacts-$*/trace.json)
endif
