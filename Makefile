PYTHON ?= python3
BIN := .venv/bin
INFRARED := .peers/infrared

.PHONY: demo test lint bench

demo: .venv/.twopass
	mkdir -p out
	$(BIN)/twopass hmm decode examples/lambda_NC_001416.fa --model examples/gc_content.json \
		--segments out/lambda.bed --posteriors out/lambda.csv

test: .venv/.test
	$(BIN)/pytest -n auto --maxprocesses 4 $(ARGS)

lint: .venv/.lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.bench $(if $(shell command -v micromamba),$(INFRARED)/.ready)
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.twopass: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.test .venv/.lint: .venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@

.venv/.bench: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --editable ".[bench]"
	touch $@

# Infrared's dependency treedecomp is only on PyPI, so its package is installed by address, without solving.
$(INFRARED)/.ready:
	micromamba create --quiet --yes --prefix $(abspath $(INFRARED)) --channel conda-forge python=3.12 pip networkx numpy
	micromamba install --quiet --yes --prefix $(abspath $(INFRARED)) \
		"$$(micromamba search --channel conda-forge infrared | awk '$$1 == "URL" { print $$2 }')"
	$(INFRARED)/bin/pip install --quiet treedecomp
	touch $@
