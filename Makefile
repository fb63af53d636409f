# Every target sets up what it needs in a virtual environment.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint weights

demo: $(VENV)/installed
	$(BIN)/aosr demo

# The variables keep glibc from unmapping each large temporary array.
test: $(VENV)/installed-dev
	MALLOC_MMAP_THRESHOLD_=268435456 MALLOC_TRIM_THRESHOLD_=268435456 \
	  $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile

# Tests reach no network, so those of the real encoders run only after this.
weights: $(VENV)/installed-dev
	$(BIN)/python -c "from aosr.networks import registry as r; \
	  [r.PRETRAINED[name].load() for name in ('dinov2-small', 'minilm')]"

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/installed: setup.py requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable . $(PINS)
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(BIN)/pip install --quiet --editable ".[dev]" $(PINS)
	touch $@
