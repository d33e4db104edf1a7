PYTHON ?= python3
PORT ?= 8000
BIN := .venv/bin

.PHONY: demo kafka-demo test lint bench clean

demo: .venv/.installed
	rm -rf out/demo
	$(BIN)/urnstream replay -c config/flights.toml -o out/demo/forecasts.parquet --state out/demo/state
	$(BIN)/urnstream evaluate -c config/flights.toml --ordered --report out/demo/report.html

kafka-demo: .venv/.installed-dev
	$(BIN)/python tools/kafka_demo.py --port $(PORT)

test: .venv/.installed-dev
	$(BIN)/pytest -n 2 --dist loadgroup

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.installed-bench
	$(BIN)/python benchmarks/run.py
	$(BIN)/python benchmarks/checkpoints.py
	$(BIN)/python benchmarks/serving.py
	$(BIN)/python benchmarks/live.py

clean:
	rm -rf .venv out

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[report]'
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@ .venv/.installed

.venv/.installed-bench: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[bench]'
	touch $@
