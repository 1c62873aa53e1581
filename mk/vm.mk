# Suites that run in QEMU guests, under systemd and one test at a time.

TEST_PACKAGES += qemu-system-x86 busybox-static cpio kmod xz-utils zstd systemd

GUEST_KERNELS := 6.1 6.12
# Counting instructions slows emulation, so the topics that need it get a separate boot.
GUEST_BOOTS := $(GUEST_KERNELS:%=plain-%) $(GUEST_KERNELS:%=icount-%)
SUITE_TARGETS += $(GUEST_BOOTS:%=vm-%)

# A suite in SUITES goes to the kind of boot that the table uses for its topic.
ICOUNT_TOPICS := $(call get_topics,$(foreach kernel,$(GUEST_KERNELS),$(call get_table_suites,vm-icount-$(kernel))))
ICOUNT_SUITES := $(filter $(ICOUNT_TOPICS) $(addsuffix :%,$(ICOUNT_TOPICS)),$(SUITES))
get_boot_suites = $(strip $(if $(SUITES),$(if $(filter icount-%,$(1)),$(ICOUNT_SUITES), \
	$(filter-out $(ICOUNT_SUITES),$(SUITES))),$(call get_table_suites,vm-$(1))))

.PHONY: test-vm $(GUEST_KERNELS:%=test-vm-%) $(GUEST_BOOTS:%=test-vm-%)
test-vm: ## run the tests that depend on the kernel, in QEMU guests
	+$(Q)$(PARALLEL_MAKE) -k --output-sync=target $(GUEST_BOOTS:%=test-vm-%)

$(GUEST_KERNELS:%=test-vm-%): test-vm-%: test-vm-plain-% test-vm-icount-%

$(GUEST_BOOTS:%=test-vm-%): test-vm-%: $$(call get_suite_prerequisites,$$(call get_boot_suites,$$*))
	$(Q)$(if $(call get_boot_suites,$*),tests/vm/run --kernel $(lastword $(subst -, ,$*)) --systemd --timeout 1800 \
		$(if $(filter icount-%,$*),--icount) \
		scripts/run-suites $(BUILD) 1 $(call quote_words,$(call get_boot_suites,$*)))
