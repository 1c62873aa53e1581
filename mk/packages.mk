# Debian packages, by purpose; other makefiles add theirs. Only the targets that need root install any.

BUILD_PACKAGES += libc6-dev binutils pkgconf libdw-dev libelf-dev zlib1g-dev liblzma-dev \
	libxxhash-dev libinih-dev libsqlite3-dev libncurses-dev libmicrohttpd-dev libsystemd-dev \
	libiberty-dev $(if $(filter x86_64,$(ARCH)),libzydis-dev)

# Only the tests and benchmarks parse JSON with jansson.
TEST_PACKAGES += libjansson-dev
$(BUILD)/tests/%: LIBRARIES += jansson

# A recipe that installs the packages in $(1), builds the goals in $(2) in parallel, and runs $(3). It uses
# sub-makes, because this make read its makefiles before the packages were installed. Under sudo, it gives $(BUILD)
# the owner of the checkout.
define install_build_and_run
$(Q)scripts/packages install $(BUILD_PACKAGES) $(1)
+$(Q)trap '[ -z "$$SUDO_UID" ] || chown -Rh --reference=. $(BUILD)' EXIT; $(PARALLEL_MAKE) $(2) && $(3)
endef
SERIAL_MAKE = $(MAKE) -s -j1 --no-print-directory
PARALLEL_MAKE = $(MAKE) -s --no-print-directory $(if $(filter-out -j1,$(filter -j%,$(MAKEFLAGS))),,-j$(shell nproc))
