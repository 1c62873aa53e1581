# The HTML report's markup, style and script, and the tests of the formats and views.

HTML_SCRIPTS := $(wildcard user/report/html/*.js)

TEST_PACKAGES += chromium firefox-esr tmux golang-go
LINT_PACKAGES += $(if $(shell command -v npm),,npm)
LINT_GOALS += lint-js

node_modules/.package-lock.json: package.json package-lock.json
	$(call print_step,NPM,$<)
	$(Q)npm ci --loglevel=error --ignore-scripts --no-audit --no-fund >/dev/null

.PHONY: lint-js
lint-js: node_modules/.package-lock.json ## check the HTML report's script: formatting, ESLint and its JSDoc types
	$(Q)node_modules/.bin/prettier --log-level warn --check eslint.config.js $(HTML_SCRIPTS)
	$(Q)node_modules/.bin/eslint --max-warnings 0 eslint.config.js $(HTML_SCRIPTS)
	$(Q)node_modules/.bin/tsc --noEmit --allowJs --checkJs --strict --target es2023 --module nodenext $(HTML_SCRIPTS)
