PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP_INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
PINS := pyproject.toml constraints.txt $(wildcard requirements/*.txt)
# An editable install compiles these, so it is repeated when one of them changes.
NATIVE := setup.py $(wildcard listing2vec/native/*.cpp listing2vec/native/*.hpp listing2vec/native/*/*.hpp)

# Annoy has no wheel, and by default compiles for the building machine's processor alone. These
# flags leave out -march=native, and let the compiler vectorise sums in its place.
ANNOY_COMPILER_ARGS ?= -O3,-ffast-math,-fpermissive,-std=c++14,-DANNOYLIB_MULTITHREADED_BUILD
export ANNOY_COMPILER_ARGS

.PHONY: install install-serving install-training demo bytecode test test-slow lint docs bench bench-large bench-gate bench-gpu

install: $(VENV)/installed

# pip's cache may hold an Annoy that was built with other flags.
$(VENV)/annoy-built:
	$(PYTHON) -m venv $(VENV)
	$(PIP_INSTALL) --no-cache-dir --force-reinstall annoy
	touch $@

$(VENV)/installed: $(VENV)/annoy-built $(PINS) $(NATIVE)
	$(PIP_INSTALL) --editable '.[dev,spark,s3,delta,postgres,redis]'
	touch $@

# The demo trains on the CPU, so it does without torch and its gigabytes of CUDA libraries.
$(VENV)/installed-for-demo: $(VENV)/annoy-built $(PINS) $(NATIVE)
	$(PIP_INSTALL) -r requirements/serving.txt -r requirements/training.txt
	$(PIP_INSTALL) --no-deps --editable .
	touch $@

# These two copy the package, so that the environment works without the clone.
install-serving: $(VENV)/annoy-built
	$(PIP_INSTALL) --no-compile -r requirements/serving.txt
	$(PIP_INSTALL) --no-deps .

install-training: $(VENV)/annoy-built
	$(PIP_INSTALL) '.[s3,delta,postgres,redis]'

demo: $(VENV)/installed-for-demo
	$(BIN)/listing2vec demo

# The workers fill the cores, so the numerical libraries get one thread each.
WORKERS ?= 3
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest \
	--numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder --durations 20

# The tests start hundreds of processes. Where PYTHONDONTWRITEBYTECODE is set, as in many
# containers, each would compile the package again.
bytecode: install
	$(BIN)/python -m compileall -q listing2vec pipelines benchmarks

test: bytecode
	$(PYTEST) -m 'not slow'

test-slow: bytecode
	$(PYTEST) -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

MANUAL := README.md CHANGELOG.md CONTRIBUTING.md LICENSE prefect.yaml notebooks \
	listing2vec/guessing/vendors.toml $(wildcard docs/*.md docs/*.png docs/guides/*)
docs: install
	$(BIN)/python -m docs.settings > docs/settings.md
	rm -rf build/manual && mkdir -p build/manual
	cp -r --parents $(MANUAL) build/manual
	$(BIN)/mkdocs build

bench-gpu: install
	$(BIN)/pytest -m gpu
	$(BIN)/python -m benchmarks.train_gpu $(if $(LISTING2VEC_DATA),--real $(LISTING2VEC_DATA)/diginetica)

# Under an hour on two cores. The real-data parts need LISTING2VEC_DATA: see docs/quality.md.
BENCH_FOLDER ?= build/bench
bench: install
	mkdir -p $(BENCH_FOLDER)
	$(BIN)/python -m benchmarks.train_speed
	$(BIN)/python -m benchmarks.train_operations
	$(BIN)/python -m benchmarks.usual_script $(BENCH_FOLDER)
	$(BIN)/python -m benchmarks.no_markets $(BENCH_FOLDER)
	$(BIN)/python -m benchmarks.serving $(BENCH_FOLDER)
	$(BIN)/python -m benchmarks.live $(BENCH_FOLDER)
	$(BIN)/python -m benchmarks.refresh $(BENCH_FOLDER)
	$(BIN)/python -m benchmarks.dates $(BENCH_FOLDER)
	$(BIN)/python -m benchmarks.flood
	$(BIN)/python -m benchmarks.features $(BENCH_FOLDER)
ifdef LISTING2VEC_DATA
	$(BIN)/python -m benchmarks.train_family $(LISTING2VEC_DATA)/diginetica
	$(BIN)/python -m benchmarks.real_nights $(LISTING2VEC_DATA)
else
	@echo "Skipped the runs on Diginetica and Globo: LISTING2VEC_DATA is not set."
endif

# Logs of 100 million events, and a catalogue of 4.5 million listings.
bench-large: install
	mkdir -p $(BENCH_FOLDER)
	$(BIN)/python -m benchmarks.reading $(BENCH_FOLDER)
	$(BIN)/python -m benchmarks.spark $(BENCH_FOLDER)
	$(BIN)/python -m benchmarks.whole_run $(BENCH_FOLDER)
	$(BIN)/python -m benchmarks.large_catalogue $(BENCH_FOLDER)

bench-gate: install
	$(BIN)/python -m benchmarks.gate $(BENCH_FOLDER)/gate
ifdef LISTING2VEC_DATA
	$(BIN)/python -m benchmarks.gate $(BENCH_FOLDER)/gate --replay globo $(LISTING2VEC_DATA)
	$(BIN)/python -m benchmarks.gate $(BENCH_FOLDER)/gate --replay rees46 $(LISTING2VEC_DATA)
endif
