# The soak tests: make soak [MINUTES=30] and make soak-vm [MINUTES=30] [SEED=N]. Neither is part of make test.

MINUTES ?= 30
SEED ?= $$(date +%s)

$(BUILD)/tests/soak/concurrency: $(BUILD)/tests/soak/kernel_log.o
$(BUILD)/tests/soak/soak $(BUILD)/tests/soak/concurrency: %: %.o $$(BENCH_SUPPORT) $(ARCHIVE)
	$(call print_step,LINK,$@)
	$(Q)$(CC) $(PROJECT_CFLAGS) $(LDFLAGS) -o $@ $(filter %.o,$^) $(filter %.a,$^) $(PROJECT_LDLIBS)

.PHONY: soak needs-soak soak-vm needs-soak-vm
needs-soak: $(BUILD)/tests/soak/soak $(BUILD)/unfreed $$(call get_declared_workloads,tests/soak/soak.c)

soak: ## trace forking and exiting targets for 30 minutes, and check that the tracer's memory is bounded (root)
	$(call install_build_and_run,$(TEST_PACKAGES) curl,needs-soak,$(BUILD)/tests/soak/soak $(MINUTES))

needs-soak-vm: $(BUILD)/tests/soak/concurrency $(BUILD)/unfreed $$(call get_declared_workloads,tests/soak/concurrency.c)

# The guest's timeout allows 15 minutes for the boot and the final checks.
soak-vm: ## attach, detach and kill concurrent tracers for 30 minutes, in a guest with Debian's newest kernel (root)
	$(call install_build_and_run,$(TEST_PACKAGES),needs-soak-vm,tests/vm/run --kernel newest --parallel \
		--timeout $$(($(MINUTES) * 60 + 900)) $(BUILD)/tests/soak/concurrency $(MINUTES) $(SEED))
