PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: bench-gpu install docs demo test test-slow lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,spark,s3]'
	touch $@

demo: install
	$(BIN)/listing2vec demo

test: install
	$(BIN)/pytest -m 'not slow'

test-slow: install
	$(BIN)/pytest -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python -m docs.settings > docs/settings.md

bench-gpu: install
	$(BIN)/pytest -m gpu
	$(BIN)/python -m benchmarks.train_gpu
