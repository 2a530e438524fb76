# The benchmark, beside TRL and llama.cpp. BENCH holds its flags: `make bench BENCH=--help`.

MODEL := HuggingFaceTB/SmolLM2-135M-Instruct
LLAMA_CPP ?= $(BUILD)/peers

.PHONY: bench bench-alone
bench: $(RILLE) peer-python
	tests/peers/build_llama_cpp.sh $(PEER_PYTHON) $(LLAMA_CPP) $(MODEL)
	$(RILLE) tests/bench/run.lua --python $(PEER_PYTHON) --llama-cpp $(LLAMA_CPP) $(BENCH)

bench-alone: $(RILLE)
	$(RILLE) tests/bench/run.lua $(BENCH)
