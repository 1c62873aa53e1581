# The BPF object, its stack check, and the skeleton that embeds it in the binary.

BUILD_PACKAGES += clang-$(LLVM_VERSION) llvm-$(LLVM_VERSION) bpftool libbpf-dev
BPF_CPPFLAGS := -Iinclude -Iuser -Ivmlinux -D__TARGET_ARCH_$(subst x86_64,x86,$(ARCH))
BPF_FLAGS := -target bpf -mcpu=v3 $(C_STANDARD) -O2 -g $(BPF_CPPFLAGS) -Wall -Wextra -Wconversion -Werror
SKELETON := $(BUILD)/generated/unfreed.skel.h

$(BUILD)/bpf/unfreed.bpf.o: bpf/unfreed.bpf.c scripts/check-bpf-stack.sh
	$(call print_step,BPF,$<)
	$(Q)mkdir -p $(@D)
	$(Q)$(CLANG) $(BPF_FLAGS) -MD -MP -c -o $@ $<
	$(Q)$(LLVM_STRIP) -g $@
	$(Q)$(LLVM_OBJDUMP) -d --no-show-raw-insn --no-print-imm-hex $@ | scripts/check-bpf-stack.sh

$(SKELETON): $(BUILD)/bpf/unfreed.bpf.o
	$(call print_step,SKELETON,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(BPFTOOL) gen skeleton $< name unfreed_bpf > $@

$(BUILD)/user/backend/probes/programs.o: $(SKELETON)
