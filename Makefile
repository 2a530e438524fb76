# make                 builds build/bin/rille
# make demo            trains a small model for a few minutes
# make test            runs the tests; TESTS=FILES picks some, JOBS=N says how many at once
# make test-sanitized  runs them under AddressSanitizer and UndefinedBehaviorSanitizer
# make test-long       runs the slow tests, some of which compare with Python libraries
# make test-threads    runs those of the collectives under ThreadSanitizer
# make coverage        says which lines of C and Lua the tests run
# make fuzz            fuzzes the readers under the sanitizers; TARGETS=NAMES, for SECONDS=600 each
# make lint            checks the format, types and likely faults of all source
# make bench           measures speed and memory beside TRL and llama.cpp; bench-alone without them
# make gpu-bundle      gathers in build/gpu-bundle the libraries that a bare GPU machine lacks
# make gpu-check       proves the CUDA back end on a GPU, and measures it; it needs no network
# make docs            writes the reference pages of hooks and options from the code
# make install         copies rille to $(DESTDIR)$(PREFIX); uninstall takes it away
# make deb             makes a Debian package in build/
# make test-install    rehearses the Containerfile and the package in a bare Debian; needs root
# make test-readme     types the README's first commands in a bare Debian; needs root
#
# Each installs the system packages that it lacks.

BUILD ?= build
RILLE := $(BUILD)/bin/rille

# One goal gets every core. Several, as in `make clean test`, must keep their order.
ifeq ($(MAKELEVEL)$(word 2,$(MAKECMDGOALS)),0)
MAKEFLAGS += -j$(shell nproc)
endif

.PHONY: all demo test test-sanitized test-long fuzz docs clean
.DELETE_ON_ERROR:
all: $(RILLE)

include make/host.mk make/cuda.mk make/comm.mk make/deps.mk make/lint.mk make/bench.mk make/gpu.mk
include make/install.mk make/coverage.mk

demo: $(RILLE)
	$(RILLE) demo

ALL_TESTS = $(sort $(shell find tests -name '*_test.lua'))

test: $(RILLE)
	@RILLE_TEST_JOBS=$(or $(JOBS),$(shell nproc)) $(RILLE) tests/run.lua \
	  $(or $(TESTS),$(filter-out tests/long/%,$(ALL_TESTS)))

test-long: $(RILLE) peer-python
	@RILLE_TEST_JOBS=$(or $(JOBS),1) RILLE_TEST_PYTHON=$(PEER_PYTHON) $(RILLE) tests/run.lua \
	  $(or $(TESTS),$(filter tests/long/%,$(ALL_TESTS)))

# Those that are about the C and the kernels, which are all that CI has time to sanitize.
HOST_TESTS = $(filter $(addprefix tests/,autograd/% comm/% cuda/% engine/% kernels/% tensor/% \
  models/families/% fuzz/% images/% attach/access% data/parquet% repl/init% rl/pytorch% text/tokenizer% \
  backends_% device_% fs_% hooks_% http_% json_% process_% random_% safetensors_% yaml_%), \
  $(ALL_TESTS))

# A report exits with a code of its own, so that no test can take it for an expected failure. Up to
# GCC 13 the leak check can misread the thread-locals of a loaded library, and crash.
test-sanitized fuzz: export ASAN_OPTIONS := exitcode=99:allocator_may_return_null=1:intercept_tls_get_addr=0
test-sanitized fuzz: export UBSAN_OPTIONS := exitcode=99:print_stacktrace=1
SANITIZED = --no-print-directory BUILD=$(BUILD)/sanitized NVCC= \
  CFLAGS='-O2 -g -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all'
test-sanitized:
	@$(MAKE) $(SANITIZED) test

TARGETS = $(basename $(notdir $(wildcard tests/fuzz/targets/*.lua)))
fuzz:
	@$(MAKE) $(SANITIZED) all
	@printf '%s\n' $(TARGETS) | xargs -P $(or $(JOBS),$(shell nproc)) -I @ $(BUILD)/sanitized/bin/rille \
	  tests/fuzz/run.lua @ --seconds $(or $(SECONDS),600) --seed $(or $(SEED),1)

docs: $(RILLE)
	$(RILLE) make/reference.lua docs

clean:
	rm -rf $(BUILD)
