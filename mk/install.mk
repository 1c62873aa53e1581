# Installing and packaging, neither of which starts or enables the service, and the tests of the service.

TEST_PACKAGES += dpkg-dev systemd curl prometheus golang-go

BINDIR ?= $(PREFIX)/bin
DATADIR ?= $(PREFIX)/share
SYSCONFDIR ?= /etc
UNITDIR ?= $(PREFIX)/lib/systemd/system
ZSHDIR ?= $(DATADIR)/zsh/site-functions

VERSION := $(shell sed -n 's/.*UNFREED_VERSION "\(.*\)"/\1/p' user/base/version.h)
DEB = $(BUILD)/unfreed_$(VERSION)_$(shell dpkg --print-architecture).deb
INSTALLED_CONFIG = $(DESTDIR)$(SYSCONFDIR)/unfreed/unfreed.conf

# SOURCE:DESTINATION
DATA_FILES = packaging/unfreed.1:$(DATADIR)/man/man1/unfreed.1 \
	packaging/unfreed.bash:$(DATADIR)/bash-completion/completions/unfreed \
	packaging/_unfreed:$(ZSHDIR)/_unfreed \
	packaging/alerts.yml:$(DATADIR)/unfreed/alerts.yml \
	packaging/fleet-rules.yml:$(DATADIR)/unfreed/fleet-rules.yml \
	$(foreach page,$(wildcard README.md CHANGELOG.md docs/*),$(page):$(DATADIR)/doc/unfreed/$(page))

.PHONY: install uninstall deb
install: $(BUILD)/unfreed ## install under PREFIX (/usr/local) and DESTDIR, keeping an existing config
	$(call print_step,INSTALL,$(DESTDIR)$(PREFIX))
	$(Q)install -D -m 755 $< '$(DESTDIR)$(BINDIR)/unfreed'
	$(Q)for pair in $(DATA_FILES); do install -D -m 644 "$${pair%%:*}" '$(DESTDIR)'"$${pair#*:}" || exit; done
	$(Q)sed 's|@BINDIR@|$(BINDIR)|g; s|@SYSCONFDIR@|$(SYSCONFDIR)|g' packaging/unfreed.service.in | \
		install -D -m 644 /dev/stdin '$(DESTDIR)$(UNITDIR)/unfreed.service'
	$(Q)[ -e '$(INSTALLED_CONFIG)' ] || install -D -m 644 packaging/unfreed.conf '$(INSTALLED_CONFIG)'

uninstall: ## remove the installed files, except recordings and a modified config
	$(call print_step,REMOVE,$(DESTDIR)$(PREFIX))
	$(Q)rm -f '$(DESTDIR)$(BINDIR)/unfreed' '$(DESTDIR)$(UNITDIR)/unfreed.service'
	$(Q)for pair in $(DATA_FILES); do rm -f '$(DESTDIR)'"$${pair#*:}" || exit; done
	$(Q)! cmp -s packaging/unfreed.conf '$(INSTALLED_CONFIG)' || rm '$(INSTALLED_CONFIG)'
	$(Q)for directory in $(SYSCONFDIR)/unfreed $(addprefix $(DATADIR)/,unfreed doc/unfreed/docs doc/unfreed); do \
		[ ! -d '$(DESTDIR)'$$directory ] || rmdir --ignore-fail-on-non-empty '$(DESTDIR)'$$directory; done

deb: $(BUILD)/deb/unfreed.deb ## build a Debian package in build/
	$(call print_step,DEB,$(DEB))
	$(Q)cp $< $(DEB)

$(BUILD)/deb/unfreed.deb: $(BUILD)/unfreed mk/install.mk $(wildcard packaging/* packaging/deb/* README.md CHANGELOG.md docs/*)
	$(Q)rm -rf $(BUILD)/deb
	+$(Q)$(MAKE) -s --no-print-directory install DESTDIR='$(abspath $(BUILD))/deb/tree' PREFIX=/usr BINDIR=/usr/bin DATADIR=/usr/share \
		SYSCONFDIR=/etc UNITDIR=/lib/systemd/system ZSHDIR=/usr/share/zsh/vendor-completions >/dev/null
	$(Q)packaging/deb/build $(BUILD)/deb/tree $(VERSION) $@

needs-integration-packaging: $(BUILD)/deb/unfreed.deb
needs-integration-service_guest: $(BUILD)/deb/unfreed.deb $(BUILD)/demo/server
