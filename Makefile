PYTHON ?= python3
MODEL ?= HuggingFaceTB/SmolLM3-3B
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: run test lint lock

run: $(INSTALLED)
	@PATH="$(CURDIR)/$(BIN):$$PATH" AGENT_RUNTIME_MODEL="$(MODEL)" sh examples/main_job.sh

# The large model gets every core. The other tests run two at a time, with a thread each.
test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadgroup --ignore tests/test_real_models.py
	$(BIN)/pytest tests/test_real_models.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs uv. The lock holds versions only, so that pip picks each machine's build of torch.
lock:
	echo torch==2.13.0 | uv pip compile pyproject.toml --extra dev --constraints - --universal \
		--python-version 3.11 --no-header --no-annotate --quiet --output-file requirements.lock

$(INSTALLED): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else \
		"Python 3.11 or newer is needed. Name one with: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[dev]'
	touch $@
