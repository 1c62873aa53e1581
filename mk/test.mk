# Integration tests and benchmarks: one program for each file of tests/integration and tests/bench.
#     make test-integration-TOPIC [FILTER='suite/name*']
#     make bench-NAME [CASES='case ...']
# Another makefile adds prerequisites to needs-integration-TOPIC or needs-bench-NAME. For workloads, see workloads.mk.

TEST_PACKAGES += libcriterion-dev valgrind sqlite3 python3 redis-server
BENCH_PACKAGES += bpfcc-tools linux-headers-amd64 heaptrack default-jdk-headless

SUPPORT := $(BUILD)/tests/libsupport.a
SUPPORT_SOURCES := $(filter-out tests/support/outcome_%,$(wildcard tests/support/*.c))
TEST_SUPPORT := $(BUILD)/tests/support/outcome_test.o $(SUPPORT)
BENCH_SUPPORT := $(BUILD)/tests/support/outcome_bench.o $(SUPPORT)
SUPPORT_CPPFLAGS := -DBUILD_DIRECTORY='"$(abspath $(BUILD))"' -DSOURCE_DIRECTORY='"$(CURDIR)"'
CRITERION_FLAGS = $(if $(FILTER),--filter '$(FILTER)')

BENCHMARKS := $(basename $(notdir $(wildcard tests/bench/*.c)))

$(BUILD)/tests/%.o: PROJECT_CPPFLAGS += -Itests
# Optimizing Criterion's macros takes longer than running them.
$(BUILD)/tests/unit/%.o: PROJECT_CFLAGS += -O0
$(BUILD)/tests/integration/%.o: PROJECT_CFLAGS += -O0
$(BUILD)/tests/support/environment.o: PROJECT_CPPFLAGS += $(SUPPORT_CPPFLAGS)

$(SUPPORT): $(SUPPORT_SOURCES:%.c=$(BUILD)/%.o)
	$(call print_step,AR,$@)
	$(Q)rm -f $@ && $(AR) rcsT $@ $^

$(TOPICS:%=$(BUILD)/tests/integration-%): $(BUILD)/tests/integration-%: $(BUILD)/tests/integration/%.o \
		$(TEST_SUPPORT) $(ARCHIVE)
	$(call print_step,LINK,$@)
	$(Q)$(CC) $(PROJECT_CFLAGS) $(LDFLAGS) -o $@ $(filter %.o,$^) $(filter %.a,$^) $(PROJECT_LDLIBS) -lcriterion

$(BENCHMARKS:%=$(BUILD)/tests/bench-%): $(BUILD)/tests/bench-%: $(BUILD)/tests/bench/%.o $(BENCH_SUPPORT) $(ARCHIVE)
	$(call print_step,LINK,$@)
	$(Q)$(CC) $(PROJECT_CFLAGS) $(LDFLAGS) -o $@ $(filter %.o,$^) $(filter %.a,$^) $(PROJECT_LDLIBS)

.PHONY: $(foreach goal,needs test,$(TOPICS:%=$(goal)-integration-%))
.PHONY: $(BENCHMARKS:%=needs-bench-%) $(BENCHMARKS:%=bench-%)

$(TOPICS:%=needs-integration-%): needs-integration-%: check-suites-% $(BUILD)/unfreed \
	$$(call get_declared_workloads,tests/integration/$$*.c)

$(TOPICS:%=test-integration-%): test-integration-%: needs-integration-%
	$(Q)$(BUILD)/tests/integration-$* $(CRITERION_FLAGS)

$(BENCHMARKS:%=needs-bench-%): needs-bench-%: $(BUILD)/tests/bench-% $(BUILD)/unfreed \
	$$(call get_declared_workloads,tests/bench/$$*.c)

$(BENCHMARKS:%=bench-%): bench-%: needs-bench-%
	$(Q)$(BUILD)/tests/bench-$* $(CASES)

SUITE_TARGETS += integration
HOST_SUITES := $(or $(SUITES),$(filter-out %_guest,$(TOPICS)) $(call get_table_suites,integration))

.PHONY: test-integration test-programs test check bench
test-programs: $(TOPICS:%=needs-integration-%) $$(UNIT_PROGRAMS) workloads $(BENCHMARKS:%=$(BUILD)/tests/bench-%)

test-integration: $(call get_suite_prerequisites,$(HOST_SUITES)) ## run the integration tests (root)
	$(Q)scripts/run-suites $(BUILD) 2 $(call quote_words,$(HOST_SUITES))

# The targets that `test` runs, longest first. Other makefiles add short ones to SHORT_STAGES, or to CHECK_STAGES
# if they need more than Debian 12's packages.
LONG_STAGES := test-vm-icount-6.12 test-integration test-vm-plain-6.1 test-vm-plain-6.12 test-asan \
	test-vm-icount-6.1 test-tsan
SHORT_STAGES += test-unit
run_stages = scripts/summarize-results scripts/run-stages $(BUILD)/logs '$(SERIAL_MAKE)' '$(1)' $(LONG_STAGES) $(2) $(SHORT_STAGES)

test: ## install what is missing, and run every test that needs only Debian 12's packages (root)
	$(call install_build_and_run,$(TEST_PACKAGES),test-programs,$(call run_stages))

check: ## install what is missing, lint, and run every test (root, micromamba)
	$(call install_build_and_run,$(TEST_PACKAGES) $(LINT_PACKAGES),test-programs needs-matrix, \
		$(call run_stages,lint,$(CHECK_STAGES)))

bench: ## install what is missing, and run every benchmark (root)
	$(call install_build_and_run,$(TEST_PACKAGES) $(BENCH_PACKAGES),$(BENCHMARKS:%=needs-bench-%), \
		$(SERIAL_MAKE) -k $(BENCHMARKS:%=bench-%))
