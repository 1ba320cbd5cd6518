PYTHON ?= $(shell python3.15 -c '' 2>/dev/null && echo python3.15 || echo python3)
BIN := .venv/bin
# Without cached bytecode, every process compiles the project and pytest's plugins again.
unexport PYTHONDONTWRITEBYTECODE
CHECK_PYTHON_VERSION := -c 'import sys; sys.exit(sys.version_info < (3, 15))'

.PHONY: install check-python check-node demo run test test-slow lint
.PHONY: test-code-hosts
.PHONY: test-agents test-browser test-conformance test-cluster test-git test-sandbox test-upgrade chaos bench

install: .venv/installed

check-python:
	@$(PYTHON) $(CHECK_PYTHON_VERSION) 2>/dev/null || { \
	    echo "Python 3.15 or later is required, but PYTHON=$(PYTHON) is $$($(PYTHON) --version 2>/dev/null || echo missing)." \
	        "Install it, or run: make PYTHON=/path/to/python3.15" >&2; exit 1; }

check-node:
	@node -e 'process.exit(parseInt(process.versions.node) >= 26 ? 0 : 1)' 2>/dev/null || { \
	    echo "Node.js 26 or later is required, but node on PATH is $$(node --version 2>/dev/null || echo missing)." \
	        "Install it, and put it first on PATH." >&2; exit 1; }

# Recreate .venv if its interpreter is missing or too old. Timestamps cannot detect that, so the target becomes phony.
ifneq ($(shell $(BIN)/python $(CHECK_PYTHON_VERSION) 2>/dev/null && echo supported),supported)
.PHONY: .venv/pyvenv.cfg
.venv/pyvenv.cfg: check-python
	$(PYTHON) -m venv --clear .venv
endif

.venv/installed: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	@touch $@

demo: install
	@$(BIN)/python manage.py demo

run: install
	$(BIN)/python manage.py serve

test: install
	TEST_SANDBOX=0 $(BIN)/pytest -q -n auto --dist worksteal -m "not slow"

test-slow: install
	$(BIN)/pytest -q -n auto -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	DJANGO_SETTINGS_MODULE=tests.settings $(BIN)/python manage.py makemigrations --check --dry-run

test-agents: check-node install
	tests/agents/run.sh

test-browser: install
	$(BIN)/pytest -q tests/browser

test-code-hosts: check-node install
	$(BIN)/python -m tests.code_hosts.install
	$(BIN)/pytest -q tests/code_hosts

test-conformance: check-node install
	$(BIN)/pytest -q tests/conformance

test-cluster: install
	$(BIN)/pytest -q tests/cluster

test-git: install
	$(BIN)/pytest -q -n auto --dist worksteal tests/git_repositories tests/landing tests/git_model $(ARGS)

test-sandbox: check-node install
	$(BIN)/pytest -q tests/sandbox

test-upgrade: install
	$(BIN)/pytest -q tests/upgrade

chaos: install
	$(BIN)/python -m tests.chaos $(ARGS)

bench: install
	$(BIN)/python -m tests.bench $(ARGS)
