# Each target builds .venv from the pinned constraints if it has to. PYTHON must be 3.11 or 3.12.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DEMO := runs/demo-$(shell date +%Y%m%d-%H%M%S)
# A third worker uses the two cores while another waits. tests/conftest.py makes the groups and their order.
# Bytecode is kept, since the tests start many interpreters.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses=3 --dist=loadgroup --no-loadscope-reorder

.PHONY: install demo check-accelerator test test-fast ruff lint format reference

install: $(VENV)/.installed

$(VENV)/.installed: setup.py constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or 3.12 is needed. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/harness-jax train --config=examples/demo.py --workdir=$(DEMO)/train
	$(BIN)/harness-jax adapt --config=examples/demo.py --proposer=$(DEMO)/train --workdir=$(DEMO)/adapt \
		--task=examples/tickets/tickets.csv --question_columns=ticket --answer_columns=team \
		--description="Name the team for a support ticket." --harness=examples/tickets/broken.py

check-accelerator: install
	$(BIN)/python experiments/benchmarks/accelerator.py $(FLAGS)

test: lint
	$(PYTEST)

test-fast: ruff
	$(PYTEST) -m 'not slow'

ruff: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check

lint: ruff
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: install
	$(BIN)/ruff check --fix
	$(BIN)/ruff format

reference: install
	$(BIN)/python docs/make_reference.py
