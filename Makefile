# `make install TORCH=cuda` asks for CUDA. Later commands keep what was last installed.
TORCH ?= $(or $(patsubst .venv/installed-%,%,$(wildcard .venv/installed-*)),cpu)
BIN := .venv/bin

.PHONY: install demo test check FORCE

install: .venv/installed-$(TORCH)

# Checked by every command. The packages are reinstalled only if this recreates the environment.
.venv/pyvenv.cfg: FORCE
	@scripts/create-venv

.venv/installed-$(TORCH): .venv/pyvenv.cfg pyproject.toml constraints.txt
	docker/install-torch $(BIN)/pip $(TORCH)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	rm -f .venv/installed-*
	touch $@

demo: install
	$(BIN)/rllib-rec sweep quickstart --set sweep.seeds=2 --out runs/demo-$$(date +%Y%m%d-%H%M%S)

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile

check: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
