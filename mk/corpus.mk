# Measures whether the first finding identifies a known leak: see tests/bench/corpus.c.
#     make bench-corpus [CASES='case ...'] [CORPUS_OUTPUT=DIRECTORY] [CORPUS_OPTIONS='--fast ...'] [CORPUS_JOBS=14]

# The -common packages have the units, which scripts/packages disables.
BENCH_PACKAGES += postgresql postgresql-common nginx nginx-common redis-server python3 ruby rustc \
	default-jdk-headless

CORPUS_FLAGS := -O2 -g -pthread -D_GNU_SOURCE -Wall -Wextra -Wconversion -Werror
CORPUS_COMPILED := $(wildcard $(addprefix tests/corpus/*.,c cc rs))

needs-bench-corpus: $(patsubst tests/%,$(BUILD)/%,$(basename $(CORPUS_COMPILED))) $(BUILD)/corpus/Exporter.class

$(BUILD)/corpus/%: tests/corpus/%.c tests/corpus/load.h
	$(call print_step,CC,$@)
	$(Q)mkdir -p $(@D) && $(CC) $(C_STANDARD) $(CORPUS_FLAGS) -o $@ $< -Wl,--as-needed -lsqlite3

$(BUILD)/corpus/%: tests/corpus/%.cc tests/corpus/load.h
	$(call print_step,CXX,$@)
	$(Q)mkdir -p $(@D) && $(CXX) $(CXX_STANDARD) $(CORPUS_FLAGS) -o $@ $<

$(BUILD)/corpus/%: tests/corpus/%.rs
	$(call print_step,RUSTC,$@)
	$(Q)mkdir -p $(@D) && rustc --edition 2021 -O -g -D warnings -o $@ $<

$(BUILD)/corpus/%.class: tests/corpus/%.java
	$(call print_step,JAVAC,$@)
	$(Q)javac -g -Xlint:all -Werror -d $(@D) $<

LINT_GOALS += lint-corpus
.PHONY: lint-corpus
lint-corpus: node_modules/.package-lock.json
	$(Q)node_modules/.bin/prettier --log-level warn --check tests/corpus/*.mjs
	$(Q)node_modules/.bin/eslint --max-warnings 0 tests/corpus/*.mjs
