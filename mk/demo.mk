$(BUILD)/demo/server: demo/server.c
	$(call print_step,CC,$<)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) $(C_STANDARD) -O2 -g -pthread -D_GNU_SOURCE $(WARNINGS) -o $@ $<

DEMO_COMMAND = $(BUILD)/unfreed --scan --events heap --top 3 -- $(BUILD)/demo/server

.PHONY: demo
demo: ## install what is missing, build, and find the leak in demo/server.c (root)
	$(call install_build_and_run,,$(BUILD)/unfreed $(BUILD)/demo/server,echo '$$ $(DEMO_COMMAND)' && $(DEMO_COMMAND))
