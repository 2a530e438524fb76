# The library that C programs link for the all-reduce operation, and the check for data races.

COMM_LIBRARY := $(BUILD)/lib/librille.a

$(COMM_LIBRARY): $(filter $(addprefix $(BUILD)/host/,comm/% core/error.o core/platform.o \
  core/threads.o device/launches.o io/library.o device/dtype.o),$(OBJECTS))
	@mkdir -p $(@D)
	@echo "ar   $@"
	@rm -f $@ && $(AR) rcs $@ $^

all test test-long: $(COMM_LIBRARY)
test test-long: export RILLE_TEST_CC = $(CC) $(CFLAGS)

# ThreadSanitizer sees one process, so these are the tests whose ranks are threads.
THREAD_TESTS := $(addprefix tests/comm/,collectives_test.lua failure_test.lua operation_test.lua)

.PHONY: test-threads
test-threads: export TSAN_OPTIONS := exitcode=99:halt_on_error=1
test-threads:
	@$(MAKE) --no-print-directory $(BUILD)/threads/bin/rille BUILD=$(BUILD)/threads \
	  CFLAGS='-O1 -g -fsanitize=thread'
	@setarch -R $(BUILD)/threads/bin/rille tests/run.lua $(THREAD_TESTS)
