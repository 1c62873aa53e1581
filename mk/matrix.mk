# Integration tests against other versions of the allocators and runtimes. tests/suites.txt selects the tests.
# A set NAME is in MATRIX_NAMES, and has:
#     packages_NAME := debian RELEASE PACKAGE...   or: conda SPEC...
#     variants_NAME := glibc jemalloc              if workloads are to be built against those packages
#     make test-matrix-NAME [SUITES='TOPIC[:FILTER[:OPTION,...]] ...']
# The programs of conda packages come first in the tests' PATH.

MATRIX_CACHE ?= $(BUILD)/downloads
MATRIX_DIR := $(BUILD)/matrix
CHECK_STAGES += test-matrix

MATRIX_LIBRARIES := libc6-dev libjemalloc-dev libgoogle-perftools-dev libseccomp-dev
# glibc 2.31, jemalloc 5.2 and gperftools 2.8
packages_debian-11 := debian bullseye $(MATRIX_LIBRARIES)
variants_debian-11 := glibc jemalloc tcmalloc
# glibc 2.41, jemalloc 5.3.0, gperftools 2.16 and mimalloc 3.0
packages_debian-13 := debian trixie $(MATRIX_LIBRARIES) libmimalloc-dev
variants_debian-13 := glibc glibc_static jemalloc tcmalloc mimalloc
# At least glibc 2.43, jemalloc 5.3.1, gperftools 2.18 and mimalloc 3.6
packages_debian-14 := debian forky $(MATRIX_LIBRARIES) libmimalloc-dev
variants_debian-14 := $(variants_debian-13)

# The set NAME-VERSION has that version of conda-forge's package NAME.
RUNTIME_SETS := $(addprefix python-,3.9 3.10 3.12 3.13 3.14 3.15) $(addprefix openjdk-,21 25) \
	$(addprefix nodejs-,22 24) $(addprefix ruby-,3.2 3.3 3.4 4.0)
$(foreach name,$(RUNTIME_SETS),$(eval packages_$(name) := conda $(subst -,=,$(name))))
packages_redis-8 := conda redis-server=8.*

MATRIX_NAMES := debian-11 debian-13 debian-14 $(RUNTIME_SETS) redis-8
SUITE_TARGETS += $(MATRIX_NAMES:%=matrix-%)

# The copy changes only when the list of packages does, and the workloads are then built again.
$(MATRIX_DIR)/%/flags: FORCE
	$(Q)mkdir -p $(@D)
	$(Q)root=$$(scripts/unpack $(MATRIX_CACHE) $(call quote_words,$(packages_$*))) && \
		ln -sfn "$$root" $(@D)/root && { cmp -s "$$root/flags" $@ || cp "$$root/flags" $@; }

$(foreach name,$(MATRIX_NAMES),$(foreach source,$(WORKLOAD_SOURCES), \
	$(foreach variant,$(filter $(variants_$(name)),$(call get_workload_variants,$(source))), \
		$(eval $(call workload_rule,$(source),$(variant),$(MATRIX_DIR)/$(name),$(MATRIX_DIR)/$(name)/flags)))))

# The prerequisites of set $(1). A set with variants builds its own copy of the workloads.
get_matrix_prerequisites = $(MATRIX_DIR)/$(1)/flags $(foreach topic,$(call get_topics,$(call get_suites,matrix-$(1))), \
	$(if $(variants_$(1)), \
	$(BUILD)/unfreed check-suites-$(topic) \
		$(foreach variant,$(variants_$(1)),$(patsubst $(WORKLOAD_DIR)/%,$(MATRIX_DIR)/$(1)/%, \
			$(filter $(WORKLOAD_DIR)/$(variant)/%,$(call get_declared_workloads,tests/integration/$(topic).c)))), \
	needs-integration-$(topic)))

.PHONY: FORCE test-matrix needs-matrix $(foreach goal,needs test,$(MATRIX_NAMES:%=$(goal)-matrix-%))
needs-matrix: $(MATRIX_NAMES:%=needs-matrix-%)

$(MATRIX_NAMES:%=needs-matrix-%): needs-matrix-%: $$(call get_matrix_prerequisites,$$*)

$(MATRIX_NAMES:%=test-matrix-%): test-matrix-%: needs-matrix-%
	$(Q)echo '  WITH     $(packages_$*)'
	$(Q)$(if $(filter conda,$(firstword $(packages_$*))),PATH="$$(realpath $(MATRIX_DIR)/$*/root)/bin:$$PATH") \
		$(if $(variants_$*),UNFREED_TEST_WORKLOADS=$(abspath $(MATRIX_DIR)/$*)) \
		UNFREED_TEST_PACKAGES="$$(realpath $(MATRIX_DIR)/$*/root)" \
		scripts/run-suites $(BUILD) 2 $(call quote_words,$(call get_suites,matrix-$*))

test-matrix: ## run tests against other versions of glibc, the allocators and real programs (root, micromamba)
	$(call install_build_and_run,$(TEST_PACKAGES),needs-matrix,$(SERIAL_MAKE) -k $(MATRIX_NAMES:%=test-matrix-%))
