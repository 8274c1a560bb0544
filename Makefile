PYTHON ?= python3
CACHE ?= $(HOME)/.cache/edgepipe
BIN := .venv/bin

.PHONY: setup demo test test-matrix test-device docs

setup: .venv/.ready

.venv/.ready: setup.py pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[clip,tfrecord,wandb,test]"
	touch $@

demo: setup
	$(BIN)/python run.py --cfg demo.yml --mode train --output results/demo --resume
	@echo "The detections are in results/demo/eval/vis/, and the report is results/demo/report.html"

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

test-matrix: setup
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 -m matrix

# Needs cmake, g++, g++-aarch64-linux-gnu, qemu-user, libstb-dev and a JDK.
test-device: setup
	bash tests/device/build_ncnn.sh $(BIN)/python "$(CACHE)"
	EDGEPIPE_CACHE="$(CACHE)" $(BIN)/pytest -m device -s tests/device

docs: setup
	$(BIN)/python docs/write_config_page.py
