# The code of the inline hooks that runs inside a target. It takes none of the user's or the sanitizers' flags.

TEST_PACKAGES += libseccomp-dev

HOOK_BUILD := $(BUILD)/user/backend/hooks/injected
HOOK_HEADERS := $(wildcard user/backend/hooks/injected/*.h) $(wildcard include/*.h user/arch/*.h user/arch/$(ARCH)/*.h)
HOOK_FLAGS_x86_64 := -mcx16 -fcf-protection=none
HOOK_FLAGS_arm64 := -mno-outline-atomics -mbranch-protection=none -ffixed-x18
HOOK_FLAGS := -Iuser -Iinclude $(C_STANDARD) -O2 -fpie -ffreestanding -mgeneral-regs-only -fno-stack-protector \
	-fno-jump-tables -fasynchronous-unwind-tables $(HOOK_FLAGS_$(ARCH)) $(WARNINGS)

$(HOOK_BUILD)/runtime_image.lds: user/backend/hooks/injected/runtime_image.lds $(HOOK_HEADERS)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) -Iuser -E -P -x assembler-with-cpp -o $@ $<

$(HOOK_BUILD)/runtime_image.elf: $(HOOK_BUILD)/runtime_image.lds user/arch/$(ARCH)/entry.S user/backend/hooks/injected/handlers.c $(HOOK_HEADERS)
	$(call print_step,CC,$@)
	$(Q)$(CC) $(HOOK_FLAGS) -nostdlib -static -no-pie -Wl,-T,$<,--eh-frame-hdr,--build-id=none -o $@ \
		$(filter %.S %.c,$^)

$(BUILD)/user/backend/hooks/runtime_image.o: $(HOOK_BUILD)/runtime_image.elf
PROJECT_CPPFLAGS += --embed-dir=$(HOOK_BUILD)

$(BUILD)/tests/unit-proc: LDLIBS += -lseccomp
