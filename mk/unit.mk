# Unit tests: one Criterion program for each directory of tests/unit. They need no root.

# A login profile may name a public server, which no test should talk to.
unexport DEBUGINFOD_URLS

UNIT_AREAS := $(notdir $(patsubst %/,%,$(sort $(dir $(wildcard tests/unit/*/*.c)))))
UNIT_PROGRAMS := $(UNIT_AREAS:%=$(BUILD)/tests/unit-%)

define unit_program
$(BUILD)/tests/unit-$(1): $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/unit/$(1)/*.c)) $(TEST_SUPPORT) $(ARCHIVE)
	$$(call print_step,LINK,$$@)
	$(Q)$(CC) $$(PROJECT_CFLAGS) $(LDFLAGS) -o $$@ $$(filter %.o,$$^) $(SUPPORT) $(ARCHIVE) $$(PROJECT_LDLIBS) -lcriterion

.PHONY: test-unit-$(1)
test-unit-$(1): $(BUILD)/tests/unit-$(1)
	$(Q)scripts/run-sanitized $$< $$(CRITERION_FLAGS)
endef
$(foreach area,$(UNIT_AREAS),$(eval $(call unit_program,$(area))))

.PHONY: test-unit
test-unit: $(UNIT_AREAS:%=test-unit-%) ## run the unit tests
