# An archive that runs wherever it is unpacked, with its own loader and libraries.

PORTABLE_NAME = unfreed-$(VERSION)-$(ARCH)
PORTABLE_DIR := $(BUILD)/portable
PORTABLE := $(BUILD)/$(PORTABLE_NAME).tar.gz
PORTABLE_FLAGS := $(C_STANDARD) -O2 -D_GNU_SOURCE $(WARNINGS)

$(PORTABLE_DIR)/launcher: packaging/portable/launcher.c
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) $(PORTABLE_FLAGS) -static -o $@ $<

$(PORTABLE_DIR)/libdata.so: packaging/portable/data.c
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) $(PORTABLE_FLAGS) -shared -fPIC -o $@ $<

$(PORTABLE): $(BUILD)/unfreed $(PORTABLE_DIR)/launcher $(PORTABLE_DIR)/libdata.so packaging/portable/build \
		packaging/unfreed.conf README.md CHANGELOG.md $(wildcard docs/*)
	$(call print_step,TAR,$@)
	$(Q)rm -rf $(PORTABLE_DIR)/$(PORTABLE_NAME)
	$(Q)CROSS='$(CROSS)' TRIPLET=$(subst arm64,aarch64,$(ARCH))-linux-gnu SYSROOT='$(SYSROOT)' packaging/portable/build $(wordlist 1,3,$^) \
		$(PORTABLE_DIR)/$(PORTABLE_NAME)
	$(Q)tar -czf $@ --owner=0 --group=0 --sort=name -C $(PORTABLE_DIR) $(PORTABLE_NAME)

.PHONY: portable
portable: $(PORTABLE) ## build an archive in build/ that needs nothing installed

# Tests find it under a name that never changes.
$(PORTABLE_DIR)/archive.tar.gz: $(PORTABLE)
	$(Q)ln -f $< $@

needs-integration-portable needs-integration-portable_guest: $(PORTABLE_DIR)/archive.tar.gz
