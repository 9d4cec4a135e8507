PYTHON ?= python3
WORKERS ?= 3
VENV := .venv
BIN := $(VENV)/bin
CLIENTS := tests/serving/clients
INSTALL := $(BIN)/python -m pip install --constraint constraints.txt

.PHONY: demo docs test test-released test-slow test-samples test-live compiled lint installs bench bench-wire bench-chats bench-ui bench-amplifier bench-meditator bench-gamebrain bench-teams bench-fleet bench-tenants bench-upkeep chaos supervision recall context banking kills

demo: $(VENV)/.local
	$(BIN)/ampere demo

test: compiled
	$(BIN)/pytest -m "not slow and not samples" --numprocesses $(WORKERS) --dist worksteal

test-slow: compiled $(CLIENTS)/node_modules
	$(BIN)/pytest -m "slow and not samples" --numprocesses 2 --dist worksteal

# The last release's tests and manual, against today's code.
test-released: compiled
	$(BIN)/python -m tests.released --numprocesses 2 --dist worksteal

docs: $(VENV)/.dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict
	@echo "Read it with: python3 -m http.server --bind 127.0.0.1 --directory site"

test-samples: compiled
	SAMPLES=$(or $(SAMPLES),$(error name the data's folder: SAMPLES=FOLDER)) $(BIN)/pytest -m samples --numprocesses $(WORKERS)

# It calls each provider whose key is set, and spends at most $1 in all.
test-live: $(VENV)/.dev
	$(BIN)/pytest --live tests/relay/providers/test_contract.py

# The tests start hundreds of processes, and Python may have been told to save no bytecode.
compiled: $(VENV)/.dev
	$(BIN)/python -m compileall -q ampere examples

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_win32_cache
	$(BIN)/lint-imports --no-logo
	npx --yes @biomejs/biome@2.6.12 lint --error-on-warnings --no-errors-on-unmatched

installs: $(VENV)/.dev
	PYTHON=$(BIN)/python bash .ci/installs

bench: $(VENV)/.dev .venv-peers/.ready
	$(BIN)/python -m benchmarks --peers .venv-peers/bin/python

bench-wire: $(VENV)/.dev .venv-peers/.ready
	$(BIN)/python -m benchmarks.wire .venv-peers/bin/python

bench-chats: $(VENV)/.dev .venv-peers/.ready
	$(BIN)/python -m benchmarks.chats .venv-peers/bin/python

bench-ui: $(VENV)/.dev
	$(BIN)/python -m benchmarks.ui

bench-amplifier: $(VENV)/.dev
	$(BIN)/python -m benchmarks.gaming
	$(BIN)/python -m benchmarks.thinking

bench-meditator: $(VENV)/.dev
	$(BIN)/python -m benchmarks.meditation

bench-gamebrain: $(VENV)/.dev
	$(BIN)/python -m benchmarks.deciding

bench-teams: $(VENV)/.dev .venv-peers/.ready
	$(BIN)/python -m benchmarks.teams .venv-peers/bin/python

bench-tenants: $(VENV)/.dev
	$(BIN)/python -m benchmarks.tenants

bench-upkeep: $(VENV)/.dev
	$(BIN)/python -m benchmarks.upkeep

bench-fleet: $(VENV)/.dev .venv-peers/.ready
	$(BIN)/python -m benchmarks.fleet .venv-peers/bin/python

chaos: $(VENV)/.dev
	$(BIN)/python -m benchmarks.chaos
	$(BIN)/python -m benchmarks.chaos_upkeep

supervision: $(VENV)/.dev
	$(BIN)/python -m benchmarks.supervision run .thoughts 10 11 12 13 14 15 16 17 18 19
	$(BIN)/python -m benchmarks.supervision report .thoughts

recall: $(VENV)/.dev
	$(BIN)/python -m benchmarks.recall

context: $(VENV)/.dev
	$(BIN)/python -m benchmarks.context $(or $(SAMPLES),$(error name the data's folder: SAMPLES=FOLDER))

banking: $(VENV)/.dev
	$(BIN)/python -m benchmarks.banking $(or $(SAMPLES),$(error name the data's folder: SAMPLES=FOLDER))/banking --copy-in-stream --plot docs/banking.svg

kills: $(VENV)/.local
	$(BIN)/python -m benchmarks.kills

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Ampere needs Python 3.11 or later: try make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.local: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into $(VENV). The first time takes a minute or two."
	$(INSTALL) $(if $(CI),--quiet) --editable ".[local]"
	@touch $@

$(VENV)/.dev: $(VENV)/.local
	$(INSTALL) --quiet --editable ".[a2a,ag-ui,local,embeddings,evals,mcp,otel,postgres,docs,dev]"
	@touch $@

# The protocols' own JavaScript clients. Their tests skip without them.
$(CLIENTS)/node_modules: $(CLIENTS)/package.json
	-npm install --prefix $(CLIENTS) --no-package-lock --ignore-scripts --no-audit --no-fund --loglevel error && touch $@

.venv-peers/.ready: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet --requirement benchmarks/peers.txt
	@touch $@
