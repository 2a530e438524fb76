BUILD ?= build
RILLE := $(BUILD)/bin/rille

.PHONY: all test clean
all: $(RILLE)

include make/host.mk

test: $(RILLE)
	$(RILLE) tests/run.lua $(or $(TESTS),$(shell find tests -name '*_test.lua' -not -path 'tests/long/*' | sort))

clean:
	rm -rf $(BUILD)
