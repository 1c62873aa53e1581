# libFuzzer on the readers of untrusted input, outside CI. Each file of tests/fuzz is a target.
#     make fuzz[-NAME] [FUZZ_SECONDS=60]
# $(BUILD)/fuzz holds the corpus and the failing inputs.

FUZZ_SECONDS ?= 60
FUZZ_DIR := $(BUILD)/fuzz
FUZZ_OPTIONS_core := -max_len=16384 -len_control=0
FUZZERS := $(basename $(notdir $(wildcard tests/fuzz/*.c)))
FUZZ_FLAGS := $(C_STANDARD) -g -O1 -pthread -fsanitize=address,undefined -fno-sanitize-recover=all
FUZZ_SOURCES := $(filter $(addprefix user/,$(addsuffix /%,base model arch proc symbols allocator runtime heap report)),$(SOURCES))
FUZZ_ARCHIVE := $(FUZZ_DIR)/libunfreed.a

# The words that the walkers compare are not in the input, so tracing that would only cost a third of the time.
$(FUZZ_DIR)/user/heap/%.o $(FUZZ_DIR)/user/allocator/%.o $(FUZZ_DIR)/user/runtime/python/pools.o: \
	FUZZ_COVERAGE := -fno-sanitize-coverage=trace-cmp

$(FUZZ_DIR)/%.o: %.c
	$(call print_step,CLANG,$<)
	$(Q)mkdir -p $(@D)
	$(Q)$(CLANG) $(PROJECT_CPPFLAGS) $(FUZZ_FLAGS) -fsanitize=fuzzer-no-link $(FUZZ_COVERAGE) -MD -MP -c -o $@ $<

$(FUZZ_ARCHIVE): $(FUZZ_SOURCES:%.c=$(FUZZ_DIR)/%.o)
	$(call print_step,AR,$@)
	$(Q)rm -f $@ && $(AR) rcsT $@ $^

$(FUZZERS:%=$(FUZZ_DIR)/%): $(FUZZ_DIR)/%: $(FUZZ_DIR)/tests/fuzz/%.o $(FUZZ_ARCHIVE)
	$(call print_step,LINK,$@)
	$(Q)$(CLANG) $(FUZZ_FLAGS) -fsanitize=fuzzer -o $@ $^ $(PROJECT_LDLIBS)

# One library in several forms: with DWARF, with .debug_frame, with no tables, and with no section headers.
$(FUZZ_DIR)/elf.corpus:
	$(Q)mkdir -p $@
	$(Q)set -e; build() { $(CC) -O2 -shared -fPIC -Wl,-z,noseparate-code tests/workloads/libalpha.c "$$@"; }; \
		build -g -o $@/dwarf; \
		build -gdwarf-4 -gz -fno-asynchronous-unwind-tables -o $@/debug_frame; \
		build -s -fno-asynchronous-unwind-tables -o $@/no_tables; \
		head -c 4500 $@/dwarf >$@/truncated

$(FUZZ_DIR)/perf_map.corpus:
	$(Q)mkdir -p $@
	$(Q)printf '10 20 first\n0x7f0000001000 0x40 second one\n' >$@/map

$(FUZZ_DIR)/demangle.corpus:
	$(Q)mkdir -p $@
	$(Q)for name in _ZNSt6vectorIiSaIiEE9push_backERKi.cold _ZN1a1b17h0123456789abcdefE _RNvNtCs1_1a1b1c; \
		do printf %s $$name >$@/$$name; done

# The input is a list of mutations of a core file. Compressed data distributes them uniformly.
$(FUZZ_DIR)/core.corpus: | $(FUZZ_DIR)/core.seeds
	$(Q)mkdir -p $@
	$(Q)gzip <$|/python | head -c 160K | split -b 4K - $@/

# Small cores of glibc, jemalloc and CPython. Each is dumped as it exits.
$(FUZZ_DIR)/core.seeds: $$(WORKLOAD_DIR)/glibc/heap_graphs $$(WORKLOAD_DIR)/jemalloc/heap_graphs
	$(Q)mkdir -p $@
	$(Q)set -e; dump() { name=$$1; steps=$$2; shift 2; printf "$$steps" | \
			MALLOC_CONF=retain:false gdb -q -batch -ex 'set exec-wrapper prlimit --stack=131072' \
			-ex 'catch syscall exit_group' -ex run \
			-ex "gcore $@/$$name" --args "$$@" >/dev/null 2>&1; }; \
		for variant in glibc jemalloc; do \
			dump $$variant 'add_sessions 80 50\nadd_tickets 80 1\nlose 9 9\nadd_mixed_blocks 300\nhold_on_stack 9\nexclude_reservations\n' \
				$(WORKLOAD_DIR)/$$variant/heap_graphs; \
		done; \
		dump python '' /usr/bin/python3 -S -c 'import os; os._exit(0)'

.PHONY: fuzz $(FUZZERS:%=fuzz-%)
$(FUZZERS:%=fuzz-%): fuzz-%: $(FUZZ_DIR)/% $(FUZZ_DIR)/%.corpus
	$(Q)DEBUGINFOD_URLS= $< -max_total_time=$(FUZZ_SECONDS) -timeout=10 -verbosity=0 $(FUZZ_OPTIONS_$*) -print_final_stats=1 \
		-artifact_prefix=$<- $<.corpus

fuzz: ## install what is missing, and fuzz the readers of untrusted input (root)
	$(call install_build_and_run,libclang-rt-$(LLVM_VERSION)-dev gdb,$(FUZZERS:%=$(FUZZ_DIR)/%),$(SERIAL_MAKE) -k $(FUZZERS:%=fuzz-%))
