PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= test
BIN := $(VENV)/bin

.PHONY: demo test lint protocol

demo: $(VENV)/installed
	$(BIN)/outrider demo --data-dir .cache/demo

test: $(VENV)/installed
	$(BIN)/pytest -n 4

lint: $(VENV)/installed
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[lint]"
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# The output of this old generator imports on protobuf 4 to 7; a newer one's does not.
protocol:
	$(PYTHON) -m venv .venv-protoc
	.venv-protoc/bin/pip install --quiet grpcio-tools==1.62.3 "setuptools<80"
	.venv-protoc/bin/python -m grpc_tools.protoc -Ioutrider/_internal/protocol=control \
		--python_out=sdk --pyi_out=sdk control/control.proto

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable ".[$(EXTRAS)]"
	touch $@

.PHONY: lint-pages
lint-pages:
	cd web && { test -x node_modules/.bin/tsc || npm install --silent --no-package-lock; } && node_modules/.bin/tsc
