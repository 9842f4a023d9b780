PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --dist loadgroup

.PHONY: demo test test-quick test-install test-r test-spatialdata test-scverse tutorial lint lint-js venv generate bench bench-large bench-accuracy bench-gpu bench-statistics

demo: venv
	$(BIN)/spotatlas demo
	$(BIN)/snakemake --cores all

# Three workers fill two cores, as the one with the Slurm tests mostly waits.
test: lint
	tests/slurm/cluster.sh $(PYTEST) --numprocesses 3

test-quick: venv
	$(PYTEST) --numprocesses 2 -m "not slow and not slurm and not install"

# ROUTES=wheel, git or conda runs one of them.
test-install: venv
	$(BIN)/pytest -m install -k "$(ROUTES)"

# R and Seurat come from conda-forge, through micromamba.
test-r: venv .venv-r/bin/Rscript
	RSCRIPT=$(CURDIR)/.venv-r/bin/Rscript $(BIN)/pytest tests/api/with_r.py

.venv-r/bin/Rscript:
	micromamba create --yes --prefix $(CURDIR)/.venv-r --override-channels --channel conda-forge r-seurat r-ggplot2 r-hdf5r

# The extra has an environment of its own, so that `make test` shows that nothing else needs it.
test-spatialdata: .venv-spatialdata/installed
	.venv-spatialdata/bin/pytest tests/api/with_spatialdata.py tests/inputs/with_spatialdata.py

.venv-spatialdata/installed: pyproject.toml
	$(PYTHON) -m venv .venv-spatialdata
	.venv-spatialdata/bin/pip install --editable ".[spatialdata]" pytest
	touch $@

test-scverse: .venv-scverse/installed
	.venv-scverse/bin/pytest tests/api/with_scverse.py

.venv-scverse/installed: pyproject.toml
	$(PYTHON) -m venv .venv-scverse
	.venv-scverse/bin/pip install --editable ".[scverse]" pytest
	touch $@

# It downloads the data, unless DATA names a folder that `spotatlas tutorial` has filled.
tutorial: venv
	TUTORIAL_DATA="$(DATA)" $(BIN)/pytest --capture no tests/api/with_tutorial_data.py

lint: venv lint-js
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/snakemake --lint

# The report's scripts. This needs Node.js 18.18 or later.
lint-js: node_modules/installed
	npm run --silent lint

node_modules/installed: package.json
	npm install --ignore-scripts --no-audit --no-fund
	touch $@

venv: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@

# The schema and docs/configuration.md come from the config model.
generate: venv
	$(BIN)/python -m spotatlas.config.manual

# FlashDeconv's bound on numpy conflicts with the Slurm plugin's, so the other methods have an environment of their own.
.venv-peers/installed:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install torch==2.13.0 flashdeconv rctd-py anndata
	touch $@

bench: venv .venv-peers/installed
	$(BIN)/python -m benchmarks.speed --peers .venv-peers/bin/python
	$(BIN)/python -m benchmarks.solver
	$(BIN)/python -m benchmarks.passes
	$(BIN)/python -m benchmarks.regression

bench-large: venv .venv-peers/installed
	$(BIN)/python -m benchmarks.nuclei speed
	$(BIN)/python -m benchmarks.large hd --peers .venv-peers/bin/python
	$(BIN)/python -m benchmarks.large million

bench-accuracy: venv .venv-peers/installed
	$(BIN)/python -m benchmarks.accuracy --peers .venv-peers/bin/python
	$(BIN)/python -m benchmarks.unknown
	$(BIN)/python -m benchmarks.score
	$(BIN)/python -m benchmarks.chunks
	$(BIN)/python -m benchmarks.nuclei accuracy

bench-statistics: venv
	$(BIN)/python -m benchmarks.calibration
	$(BIN)/python -m benchmarks.analysis_scale

bench-gpu: venv
	$(BIN)/pytest tests/kernels
	$(BIN)/python -m benchmarks.kernel --device cuda --spots 1000000
	$(BIN)/python -m benchmarks.speed --device cuda
	$(BIN)/python -m benchmarks.memory --device cuda
