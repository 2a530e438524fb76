# Counts the lines of C and Lua that the tests run: gcov the C's, and a line hook the Lua's.

COVERAGE := $(abspath $(BUILD))/coverage
COVERED_SCRIPTS = $(filter-out lua/rille/host/% lua/rille/run/templates/%, \
  $(shell find lua features pipelines -name '*.lua'))
LINE_HOOK := $(COVERAGE)/lua_lines.o

$(LINE_HOOK): tests/coverage/lua_lines.c | packages
	@mkdir -p $(@D)
	@$(CC) $(HOST_CFLAGS) -O2 -DROOT='"$(CURDIR)"' -DMARKS='"$(COVERAGE)/marks"' -c -o $@ $<

# A failed test does not keep the report back, but fails the goal.
.PHONY: coverage
coverage: $(LINE_HOOK) $(RILLE)
	@find $(COVERAGE) -name '*.gcda' -delete
	@rm -rf $(COVERAGE)/marks $(COVERAGE)/failed
	@mkdir -p $(sort $(dir $(COVERED_SCRIPTS:%=$(COVERAGE)/marks/%)))
	@truncate --size 4096 $(COVERED_SCRIPTS:%=$(COVERAGE)/marks/%)
	@$(MAKE) --no-print-directory test BUILD=$(BUILD)/coverage NVCC= CFLAGS='-O2 --coverage' \
	  LDFLAGS='$(LINE_HOOK) -Wl,--wrap=luaL_newstate,--wrap=lua_sethook' || touch $(COVERAGE)/failed
	@lcov --quiet --capture --directory $(COVERAGE) --include '$(CURDIR)/host/*' \
	  --rc lcov_function_coverage=0 --output-file $(COVERAGE)/lines.info \
	  >$(COVERAGE)/lcov.log 2>&1 || { cat $(COVERAGE)/lcov.log; false; }
	@$(RILLE) tests/coverage/report.lua $(COVERAGE)/lines.info $(COVERAGE)/marks $(COVERED_SCRIPTS)
	@genhtml --quiet --no-function-coverage --output-directory $(COVERAGE)/html $(COVERAGE)/lines.info
	@echo "each line: $(BUILD)/coverage/html/index.html"
	@test ! -e $(COVERAGE)/failed
