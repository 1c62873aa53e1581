# The definitions in tests/unit/session's fakes override those in the archive.
$(BUILD)/tests/unit-session: LDLIBS += -Wl,--allow-multiple-definition
