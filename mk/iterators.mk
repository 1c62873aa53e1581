# The BPF objects that are loaded on demand, apart from a trace's main object.

ITERATORS := seccomp thread_trap roots

$(ITERATORS:%=$(BUILD)/bpf/%.bpf.o): $(BUILD)/bpf/%.bpf.o: bpf/%.bpf.c
	$(call print_step,BPF,$<)
	$(Q)mkdir -p $(@D)
	$(Q)$(CLANG) $(BPF_FLAGS) -MD -MP -c -o $@ $<
	$(Q)$(LLVM_STRIP) -g $@

$(ITERATORS:%=$(BUILD)/generated/%.skel.h): $(BUILD)/generated/%.skel.h: $(BUILD)/bpf/%.bpf.o
	$(call print_step,SKELETON,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(BPFTOOL) gen skeleton $< name $*_bpf > $@

$(BUILD)/user/proc/seccomp_copy.o: $(BUILD)/generated/seccomp.skel.h
$(BUILD)/user/proc/thread_trap.o: $(BUILD)/generated/thread_trap.skel.h
$(BUILD)/user/backend/probes/root_reader.o: $(BUILD)/generated/roots.skel.h
