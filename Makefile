PYTHON ?= python3
BIN := .venv/bin
# The folder of public benchmark data, which docs/benchmarks.md describes.
DATA ?=

.PHONY: install demo test lint faults broker bench bench-speed bench-detection

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q "setuptools>=84.2" -e ".[dev]" --config-settings editable_mode=strict
	touch $@

# A strict editable install links each file, so it is redone to pick up new ones.
SOURCES := $(shell find connectors daemon models -name '*.py' -o -name '*.html' -o -name '*.css' -o -name '*.js')
.venv/linked: .venv/installed $(SOURCES)
	$(BIN)/pip install -q --no-deps --no-build-isolation -e . --config-settings editable_mode=strict
	touch $@

.venv/compiled: .venv/linked
	$(BIN)/oddwatch compile
	touch $@

install: .venv/compiled

demo: install
	$(BIN)/oddwatch demo

lint: .venv/linked
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint install
	$(BIN)/pytest -n 2 --dist loadfile

faults: install
	$(BIN)/pytest -m faults

broker: .venv/linked
	$(BIN)/python tests/broker.py

bench: bench-speed bench-detection

bench-speed: install
	$(BIN)/python -m benchmarks.throughput
	$(BIN)/python -m benchmarks.replay
	$(BIN)/python -m benchmarks.formats
	$(BIN)/python -m benchmarks.online

bench-detection: install
	$(BIN)/python -m benchmarks.fleet
ifeq ($(DATA),)
	@echo "Skipped the benchmarks on real data. To run them: make bench-detection DATA=FOLDER"
else
	$(BIN)/python -m benchmarks.alerts $(DATA) --seeds 3 --resampled --ablation --left-out
	$(BIN)/python -m benchmarks.l0ae_paper $(DATA)
	$(BIN)/python -m benchmarks.mmod_paper $(DATA)
	$(BIN)/python -m benchmarks.same_incidents $(DATA)
endif
