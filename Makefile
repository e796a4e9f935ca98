IS_SUPPORTED := -c "import sys; sys.exit(sys.version_info[:2] != (3, 14))"
PYTHON ?= $(shell for name in python3.14 python3 python "py -3.14"; do \
	$$name $(IS_SUPPORTED) >/dev/null 2>&1 && echo $$name && break; done)
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
NO_PYTHON := Python 3.14 is needed, since ONNX Runtime has no build for 3.15. Install it beside your other Python, \
	or name it: make PYTHON=/path/to/python3.14
NO_DICOM := All is installed except --format dicom, which needs a C++ compiler and the headers of Python 3.14. \
	To add it, install those, delete .venv/installed and run make install.

.PHONY: demo run test lint lint-pages docs install new-venv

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

# An editable install has no bytecode. Where Python may not cache it, each process would compile the package again.
install: .venv/installed
	@$(BIN)/python -m compileall -q wsi_pipeline

new-venv:
	@$(or $(PYTHON),false) $(IS_SUPPORTED) || { echo "$(NO_PYTHON)" >&2; exit 1; }
	$(PYTHON) -m venv --clear .venv

node_modules/.installed: package.json
	npm install --engine-strict --no-package-lock --no-audit --no-fund --ignore-scripts
	touch $@

.venv/installed: pyproject.toml
	@$(BIN)/python $(IS_SUPPORTED) 2>/dev/null || $(MAKE) --no-print-directory new-venv
	$(BIN)/python -m pip install --quiet --editable ".[classify,geo,kfb,remote,serve,dev]"
	@$(BIN)/python -m pip install --quiet --editable ".[dicom]" || echo "$(NO_DICOM)"
	touch $@
