# Installs what the goals need: system packages, and the Python libraries of the peers.

# One call serves all goals, since two package managers cannot run at once.
needed_by = $(if $(filter $(1),$(MAKECMDGOALS)),$(2))
NEEDS = build $(call needed_by,test% coverage gpu-bundle gpu-rehearsal,test) $(call needed_by,lint%,lint) \
  $(call needed_by,test-long,long) $(call needed_by,bench,bench) $(call needed_by,coverage,cover) \
  $(call needed_by,gpu-rehearsal test-install test-readme,chroot) $(call needed_by,deb,deb) \
  $(if $(RILLE_TEST_PYTHON),,$(call needed_by,test-long bench peer-python,python))

.PHONY: packages peer-python
packages:
	@make/install-packages.sh $(NEEDS)

$(OBJECTS): | packages

VENV := $(BUILD)/venv
PEER_PYTHON := $(or $(RILLE_TEST_PYTHON),$(abspath $(VENV))/bin/python)

peer-python: $(if $(RILLE_TEST_PYTHON),,$(VENV)/installed)

$(VENV)/installed: tests/peers/requirements.txt | packages
	@echo "installing PyTorch, transformers and TRL in $(VENV) (about 6 GB)"
	python3 -m venv $(VENV)
	$(PEER_PYTHON) -m pip install --quiet --requirement $<
	@touch $@
