# Any Python 3. It only installs uv, which creates .venv with the version in .python-version.
PYTHON ?= python3
UV := .uv/bin/uv
BIN := .venv/bin
INSTALL := $(UV) pip install --python $(BIN)/python --constraint constraints.txt --compile-bytecode

C_SOURCES := $(shell find hardware tests -name '*.[ch]')
FUZZ_SECONDS ?= 180

.PHONY: install demo test test-slow test-long test-all test-xtensa fuzz lint speed reference animation constraints

install: .venv/core.installed

demo: .venv/demo.installed
	$(BIN)/creaturegym demo --out demo

test: .venv/all.installed
	$(BIN)/pytest --numprocesses auto --dist worksteal -m 'not slow and not long'

test-slow: .venv/all.installed
	$(BIN)/pytest --numprocesses auto --dist worksteal -m slow

test-long: .venv/all.installed
	$(BIN)/pytest --numprocesses auto -m long

test-all: test test-slow test-long

# The firmware core as Xtensa code, under QEMU. With CI set, a missing tool fails instead of skipping.
test-xtensa: .venv/all.installed
	CI=true $(BIN)/pytest tests/hardware/test_xtensa.py

fuzz: .venv/all.installed
	CI=true FUZZ_SECONDS=$(FUZZ_SECONDS) $(BIN)/pytest -s tests/hardware/test_fuzz.py

lint: .venv/all.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/clang-format --dry-run --Werror --style=file:hardware/firmware/.clang-format $(C_SOURCES)
	$(BIN)/mypy
	$(BIN)/lint-imports

speed: .venv/all.installed
	$(INSTALL) --group peers
	$(BIN)/creaturegym speed

reference: .venv/all.installed
	$(BIN)/python -m creaturegym.cli.reference > docs/reference.md
	$(BIN)/python -m creaturegym.cli.readme README.md

animation: .venv/demo.installed
	$(BIN)/python docs/images/creatures.py docs/images/creatures.gif

# Records the versions in .venv as the tested ones.
constraints:
	$(UV) pip freeze --python $(BIN)/python --exclude-editable --exclude pip > constraints.txt

# pyenv rejects every command in the checkout if it lacks the version in .python-version.
$(UV):
	cd / && $(PYTHON) -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet --constraint constraints.txt uv

$(BIN)/python: | $(UV)
	$(UV) venv --seed .venv

REQUIREMENTS := pyproject.toml constraints.txt | $(UV) $(BIN)/python

.venv/core.installed: $(REQUIREMENTS)
	$(INSTALL) --editable .
	touch $@

.venv/demo.installed: $(REQUIREMENTS)
	$(INSTALL) --editable '.[fly]'
	touch $@ .venv/core.installed

.venv/all.installed: $(REQUIREMENTS)
	$(INSTALL) --editable '.[all,dm-control]' --group test --group lint
	touch $@ .venv/demo.installed .venv/core.installed
