PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install demo test test-slow lint docs bench bench-gpu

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

# About an hour on two cores. The real-data parts need LISTING2VEC_DATA: see docs/quality.md.
BENCH_FOLDER ?= build/bench
bench: install
	mkdir -p $(BENCH_FOLDER)
	$(BIN)/python -m benchmarks.train_speed
	$(BIN)/python -m benchmarks.serving $(BENCH_FOLDER)
	$(BIN)/python -m benchmarks.features $(BENCH_FOLDER)
	$(BIN)/python -m benchmarks.usual_script $(BENCH_FOLDER)
	$(BIN)/python -m benchmarks.whole_run $(BENCH_FOLDER)
	$(BIN)/python -m benchmarks.large_catalogue $(BENCH_FOLDER)
ifdef LISTING2VEC_DATA
	$(BIN)/python -m benchmarks.train_family $(LISTING2VEC_DATA)/diginetica
else
	@echo "Skipped the word2vec family on Diginetica: LISTING2VEC_DATA is not set."
endif
