# Reads tests/suites.txt. A suite is TOPIC[:FILTER[:OPTION,...]]: a test program, a Criterion filter, and options for
# the tracer. SUITES on the command line replaces the table's suites.

SUITE_TABLE := $(shell scripts/suites list tests/suites.txt)
TOPICS := $(basename $(notdir $(wildcard tests/integration/*.c)))

# The table's suites for the target test-$(1).
get_table_suites = $(patsubst $(1):%,%,$(filter $(1):%,$(SUITE_TABLE)))
get_suites = $(or $(SUITES),$(call get_table_suites,$(1)))
# Each of these takes a list of suites.
get_topics = $(sort $(foreach suite,$(1),$(firstword $(subst :, ,$(suite)))))
get_suite_prerequisites = $(addprefix needs-integration-,$(call get_topics,$(1)))
quote_words = $(foreach word,$(1),'$(word)')

# A makefile that defines a target test-NAME for the table adds NAME to SUITE_TARGETS.
check_suites = scripts/suites check tests/suites.txt '$(strip $(SUITE_TARGETS))' '$(TOPICS)' $(1)

# Checks the table's entries for one program. arm64_guest has tests only on arm64.
.PHONY: lint-suites $(TOPICS:%=check-suites-%)
$(TOPICS:%=check-suites-%): check-suites-%: $(BUILD)/tests/integration-%
	$(Q)$(call check_suites,$(filter-out %-arm64_guest,$<))

LINT_GOALS += lint-suites
lint-suites:
	$(Q)$(call check_suites)
