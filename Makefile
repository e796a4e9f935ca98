PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: demo run test lint lint-pages docs install

demo: install
	$(BIN)/wsi-pipeline demo

run: install
	$(if $(SLIDE),,$(error name the slide: make run SLIDE=path))
	$(BIN)/wsi-pipeline run "$$SLIDE" $(OPTIONS)

test: install
	$(BIN)/pytest --numprocesses=logical --maxprocesses=4 --dist=loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lint-pages: node_modules/.installed
	npm run --silent lint

docs: install
	$(BIN)/mkdocs build

install: .venv/installed

node_modules/.installed: package.json
	npm install --no-package-lock --no-audit --no-fund --ignore-scripts
	touch $@

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[classify,dicom,geo,kfb,remote,serve,dev]"
	touch $@
