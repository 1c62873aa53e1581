# The language runtimes that are tested: Debian's in `make test`, the other versions in `make test-matrix`.

TEST_PACKAGES += python3 libpython3.11 ruby


packages_memray := conda python=3.11 memray
.PHONY: bench-memray
bench-memray: needs-bench-languages $(BUILD)/matrix/memray/flags
	$(Q)PATH="$$(realpath $(BUILD)/matrix/memray/root)/bin:$$PATH" $(BUILD)/tests/bench-languages exact

LINT_GOALS += lint-languages
.PHONY: lint-languages
lint-languages: node_modules/.package-lock.json
	$(Q)node_modules/.bin/prettier --log-level warn --check tests/workloads/tracebacks.js
	$(Q)node_modules/.bin/eslint --max-warnings 0 tests/workloads/tracebacks.js
