# tests/workloads/NAME.c, .cc or .go becomes $(BUILD)/workloads/VARIANT/NAME, and libNAME.c a shared library.
# A source is built for glibc alone, unless it says otherwise in comment lines of its own:
#     /* variants: all */             or a list, such as: glibc musl_static
#     /* flags: -O0 -lseccomp */      added to the compiler's command line
# NAME.java becomes $(BUILD)/workloads/java/NAME.class.
# A test or benchmark declares the workloads that it starts, in one or more lines of its source:
#     /* workloads: basic libalpha.so Busy.class */
# Workloads are built like a distribution's programs: with a build ID, without frame pointers, and never with sanitizers.

TEST_PACKAGES += musl-tools libjemalloc-dev libgoogle-perftools-dev libmimalloc-dev golang-go

CXX_VARIANTS := glibc glibc_static jemalloc jemalloc_static tcmalloc mimalloc
C_VARIANTS := $(CXX_VARIANTS) musl musl_static jemalloc_je jemalloc_rjem
WORKLOAD_DIR := $(BUILD)/workloads
WORKLOAD_SOURCES := $(wildcard tests/workloads/*.c tests/workloads/*.cc)
WORKLOAD_FLAGS := -O2 -g -pthread -D_GNU_SOURCE -fno-builtin -fno-optimize-sibling-calls -fomit-frame-pointer \
	-fasynchronous-unwind-tables -Wl,--build-id -Wall -Wextra -Wconversion -Werror

JEMALLOC_ARCHIVE = $(shell $(CC) -print-file-name=libjemalloc_pic.a)
JEMALLOC_API := malloc calloc realloc free posix_memalign aligned_alloc memalign valloc malloc_usable_size \
	mallocx rallocx xallocx sallocx dallocx sdallocx nallocx mallctl mallctlnametomib mallctlbymib \
	malloc_stats_print malloc_conf malloc_message
prefix_jemalloc_je := je_
prefix_jemalloc_rjem := _rjem_
# A prefixed jemalloc is linked in addition to glibc's allocator, and only the workload's own calls go to it.
get_prefix_flags = $(foreach name,$(JEMALLOC_API),-D$(name)=$(prefix_$(1))$(name)) $(WORKLOAD_DIR)/$(1).a -lm

link_glibc_static := -static
link_musl_static := -static -Wl,--eh-frame-hdr
link_jemalloc := -Wl,--no-as-needed -ljemalloc
link_jemalloc_static := -Wl,--whole-archive -l:libjemalloc_pic.a -Wl,--no-whole-archive -lstdc++ -lm
link_jemalloc_je = $(call get_prefix_flags,jemalloc_je)
link_jemalloc_rjem = $(call get_prefix_flags,jemalloc_rjem)
link_tcmalloc := -Wl,--no-as-needed -ltcmalloc_minimal
link_mimalloc := -Wl,--no-as-needed -lmimalloc

# Debian ships no prefixed jemalloc, so rename the symbols of the plain one.
$(WORKLOAD_DIR)/jemalloc_%.a:
	$(call print_step,RENAME,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(CROSS)objcopy --strip-debug \
		$(foreach name,$(JEMALLOC_API),--redefine-sym $(name)=$(prefix_jemalloc_$*)$(name)) \
		$(JEMALLOC_ARCHIVE) $@

# One word, SOURCE:VARIANT, for each variant that a source names.
WORKLOAD_VARIANTS := $(shell awk '$$1 == "/*" && $$2 == "variants:" \
	{ for (i = 3; i < NF; i++) print FILENAME ":" $$i }' $(WORKLOAD_SOURCES) /dev/null)
get_workload_variants = $(patsubst all,$(if $(filter %.cc,$(1)),$(CXX_VARIANTS),$(C_VARIANTS)), \
	$(or $(patsubst $(1):%,%,$(filter $(1):%,$(WORKLOAD_VARIANTS))),glibc))
get_workload_name = $(basename $(notdir $(1)))$(if $(filter lib%,$(notdir $(1))),.so)
get_workload_compiler = $(if $(filter %.cc,$(1)),$(CXX) $(CXX_STANDARD),$(if $(filter musl%,$(2)),REALGCC=$(CC) musl-gcc,$(CC)) $(C_STANDARD))

# $(1) is the source, $(2) the variant, $(3) the directory of the variants, and $(4) may be a file of more flags.
define workload_rule
$(3)/$(2)/$(call get_workload_name,$(1)): $(1) $(4) mk/workloads.mk $(if $(prefix_$(2)),$(WORKLOAD_DIR)/$(2).a)
	$$(call print_step,CC,$$@)
	$(Q)mkdir -p $$(@D)
	$(Q)$(call get_workload_compiler,$(1),$(2)) $(WORKLOAD_FLAGS) $(4:%=@%) -MMD -MP -MF $$@.d -o $$@ $$< \
		$$(if $$(filter %.so,$$@),-shared -fPIC) $$(link_$(2)) -ldl \
		$$(shell sed -n 's|^/\* flags: \(.*\) \*/|\1|p' $(1))
endef
$(foreach source,$(WORKLOAD_SOURCES),$(foreach variant,$(call get_workload_variants,$(source)), \
	$(eval WORKLOADS += $(WORKLOAD_DIR)/$(variant)/$(call get_workload_name,$(source))) \
	$(eval $(call workload_rule,$(source),$(variant),$(WORKLOAD_DIR)))))

WORKLOADS += $(patsubst tests/workloads/%.go,$(WORKLOAD_DIR)/glibc/%,$(wildcard tests/workloads/*.go))
$(WORKLOAD_DIR)/glibc/%: tests/workloads/%.go
	$(call print_step,GO,$@)
	$(Q)CC=gcc GOCACHE=$(abspath $(BUILD))/go-cache go build -o $@ $<

WORKLOADS += $(patsubst tests/workloads/%.java,$(WORKLOAD_DIR)/java/%.class,$(wildcard tests/workloads/*.java))
$(WORKLOAD_DIR)/java/%.class: tests/workloads/%.java
	$(call print_step,JAVAC,$<)
	$(Q)javac -Xlint:all -Werror -d $(@D) $<

# Every variant of the workloads that the source $(1) declares. An unknown name gives a prerequisite without a rule.
get_declared_workloads = $(foreach name,$(shell sed -n 's|^/\* workloads: \(.*\) \*/$$|\1|p' $(1)), \
	$(or $(filter %/$(name),$(WORKLOADS)),unknown-workload-$(name)))

.PHONY: workloads
workloads: $$(WORKLOADS)
