PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= test
OLDEST_PYTHON ?= python3.11
BIN := $(VENV)/bin
PLUGIN_ORG ?= outrider
PLUGIN_ID := $(PLUGIN_ORG)-agents-app

.PHONY: demo test test-oldest-sdk lint docs protocol

demo: $(VENV)/installed
	$(BIN)/outrider demo --data-dir .cache/demo

test: $(VENV)/installed
	$(BIN)/pytest -n 5

# The SDK runs on the agent's Python, which may be too old for the sidecar and for the tests' shared fixtures.
test-oldest-sdk: $(VENV)/installed
	$(BIN)/uv venv --quiet --clear --python $(OLDEST_PYTHON) .venv-sdk
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv-sdk --editable sdk \
		--requirements pyproject.toml --extra test --extra frameworks
	.venv-sdk/bin/pytest -n 4 --confcutdir tests/sdk tests/sdk

lint: $(VENV)/installed
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[lint]"
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# The references of settings, metrics, commands and the API.
docs: $(VENV)/installed
	$(BIN)/python -m outrider_cli.reference .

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
	cd web && { npm ls >/dev/null 2>&1 || npm install --silent --no-package-lock; } && node_modules/.bin/tsc

.PHONY: plugin lint-plugin plugin-hosts
plugin: $(VENV)/installed plugin/node_modules/.package-lock.json
	rm -rf plugin/build/dashboards plugin/dist/$(PLUGIN_ID).zip
	OUTRIDER_GRAFANA__PLUGIN_ID=$(PLUGIN_ID) $(BIN)/outrider generate --config /dev/null --only dashboards --links plugin --out plugin/build
	cd plugin && PLUGIN_ORG=$(PLUGIN_ORG) npm run --silent build
	cd plugin/dist && $(PYTHON) -m zipfile --create $(PLUGIN_ID).zip $(PLUGIN_ID)
	@echo "The plugin is plugin/dist/$(PLUGIN_ID).zip"

lint-plugin: plugin/node_modules/.package-lock.json
	cd plugin && npm run --silent typecheck && npm run --silent lint

# What tests/plugin runs the plugin in.
plugin-hosts: plugin/node_modules/.package-lock.json plugin/testing/oldest/node_modules/.package-lock.json
	cd plugin && node testing/build.js

%/node_modules/.package-lock.json: %/package-lock.json
	cd $* && npm ci --silent --ignore-scripts --no-audit --no-fund

# The versions that CI installs, so that another project's release cannot fail an unrelated change.
.PHONY: pins
pins: $(VENV)/installed
	$(BIN)/uv pip compile --quiet --upgrade --all-extras --no-header --no-annotate pyproject.toml -o .ci/pins.txt
