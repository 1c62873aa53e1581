# clang-tidy leaves a stamp for each file, so a second run reads only what changed.
#     make tidy FILES='user/base/text.c ...'
# A source that needs flags of its own gets them with: $(BUILD)/lint/PATH.tidy: TIDY_FLAGS += ...

LINT_PACKAGES += clang-format-$(LLVM_VERSION) clang-tidy-$(LLVM_VERSION) python3 shellcheck
LINT_GOALS += lint-format lint-design lint-vocabulary lint-shell tidy

LINT_DIRECTORIES := $(wildcard bpf demo include packaging tests user vmlinux)
LINT_CODE = $(shell find $(LINT_DIRECTORIES) -name '*.[ch]' -o -name '*.cc')
SHELL_SCRIPTS = $(shell grep -rlIE '^.(!/.*[/ ](ba)?sh$$| shellcheck shell=)' .ci scripts tests packaging)
TIDY_FLAGS = $(C_STANDARD) $(PROJECT_CPPFLAGS) -Itests $(SUPPORT_CPPFLAGS)

$(BUILD)/lint/%.cc.tidy: TIDY_FLAGS = $(CXX_STANDARD) -fsized-deallocation
$(BUILD)/lint/bpf/%.tidy: TIDY_FLAGS = -target bpf $(C_STANDARD) $(BPF_CPPFLAGS)

# Path analysis is nearly all of clang-tidy's time, and each Criterion assertion multiplies the paths. This
# bounds it for each function; ANALYZER_NODES=225000 gives clang's own, ten times slower, depth.
ANALYZER_NODES = $(if $(filter tests/%,$<),4000,30000)

# Building the archive makes the generated headers. Another make may read a list of dependencies at any moment.
$(BUILD)/lint/%.tidy: % .clang-tidy | $(ARCHIVE)
	$(call print_step,TIDY,$<)
	$(Q)mkdir -p $(@D)
	$(Q)$(CLANG) $(TIDY_FLAGS) -MM -MP -MT $@ -MF $@.new $< && mv $@.new $@.d
	$(Q)$(CLANG_TIDY) --quiet $< -- $(TIDY_FLAGS) -Xclang -analyzer-config -Xclang max-nodes=$(ANALYZER_NODES) \
		>$@ 2>&1 || { cat $@; false; }

.PHONY: lint lint-format lint-design lint-includes lint-backend lint-lock lint-arch lint-cycles lint-vocabulary lint-shell tidy
lint: ## check formatting, clang-tidy, shellcheck, ESLint, vocabulary and the design rules
	$(Q)scripts/packages missing $(LINT_PACKAGES) | { ! sed -n 's/^./lint needs the packages: &/p' | grep .; }
	+$(Q)$(PARALLEL_MAKE) -k $(LINT_GOALS)

lint-format:
	$(Q)$(CLANG_FORMAT) --dry-run --Werror $(LINT_CODE)

lint-design: lint-includes lint-backend lint-lock lint-arch lint-cycles

lint-includes lint-backend lint-lock: lint-%:
	$(Q)scripts/check-$* $(filter user/%,$(LINT_CODE))

lint-arch:
	$(Q)scripts/check-arch $(shell find bpf include user -name '*.[chS]' -o -name '*.lds')

lint-cycles: $(OBJECTS)
	$(Q)scripts/check-cycles $^

lint-vocabulary:
	$(Q)scripts/check-vocabulary Makefile $$(find $(LINT_DIRECTORIES) .ci mk scripts -type f)

lint-shell:
	$(Q)shellcheck $(SHELL_SCRIPTS)

tidy: $$(addprefix $(BUILD)/lint/,$$(addsuffix .tidy,$$(filter-out %.h,$$(or $$(FILES),$$(LINT_CODE)))))
