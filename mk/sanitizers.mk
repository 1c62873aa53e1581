# Tests under the sanitizers. Each has a build of its own, whose binary the usual integration tests then run.

SUITE_TARGETS += integration-asan integration-tsan

asan_make := BUILD=$(BUILD)/asan SANITIZE=address,undefined CFLAGS='-O1 -g'
tsan_make := BUILD=$(BUILD)/tsan SANITIZE=thread CFLAGS='-O1 -g'

.PHONY: test-unit-asan $(foreach kind,asan tsan,test-$(kind) test-integration-$(kind))
test-asan: test-unit-asan test-integration-asan ## test under AddressSanitizer and UndefinedBehaviorSanitizer (root)
# Criterion's runner crashes under ThreadSanitizer, so the unit tests do not run under it.
test-tsan: test-integration-tsan ## test the multithreaded code under ThreadSanitizer (root)

test-unit-asan:
	+$(Q)$(SERIAL_MAKE) -k $(asan_make) $(UNIT_AREAS:%=test-unit-%)

test-integration-asan test-integration-tsan: test-integration-%: \
		$$(call get_suite_prerequisites,$$(call get_suites,integration-$$*))
	+$(Q)$(SERIAL_MAKE) $($*_make) $(BUILD)/$*/unfreed
	$(Q)UNFREED=$(abspath $(BUILD))/$*/unfreed scripts/run-sanitized \
		scripts/run-suites $(BUILD) 2 $(call quote_words,$(call get_suites,integration-$*))
