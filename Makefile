PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
UV := .uv/bin/uv
INSTALL := $(UV) pip install --python .venv --compile-bytecode --constraints constraints.txt

.PHONY: run test test-deployment test-wheel lint benchmark setup constraints pretrained

run: $(READY)
	$(BIN)/fedora-flwr train $(ARGS)

test: $(READY)
	$(BIN)/pytest -q --numprocesses 2 --dist loadfile --no-loadscope-reorder

# Real SuperLinks, SuperNodes, nginx and a Ray cluster. .ci/run lists the system packages needed.
test-deployment: $(READY)
	$(BIN)/pytest -q -m deployment

# Installs a wheel by the README's command, with its dependencies resolved afresh, and trains.
test-wheel: $(UV)
	UV=$(abspath $(UV)) bash .ci/check-install

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(READY)
	$(INSTALL) --editable '.[benchmark]'
	$(BIN)/python -m benchmarks $(ARGS)

setup: $(READY)

# Trains conf/pretrained.safetensors again.
pretrained: $(READY)
	$(BIN)/python -m fedora_flwr.experiments.pretraining runs/pretraining

# Pins the latest allowed release of every transitive dependency.
constraints: $(UV)
	$(UV) pip compile pyproject.toml --all-extras --universal --upgrade --quiet --no-annotate \
		--python-version $$(cat .python-version) --custom-compile-command 'make constraints' \
		--output-file constraints.txt

$(UV):
	$(PYTHON) -m venv .uv
	.uv/bin/python -m pip install uv

# uv downloads the Python of .python-version if the machine lacks it.
.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --clear .venv

$(READY): .venv/pyvenv.cfg pyproject.toml constraints.txt fedora_flwr/quiet.py | $(UV)
	$(INSTALL) --editable '.[dev]'
	$(BIN)/python -m fedora_flwr.quiet > $(BIN)/quiet
	grep -q bin/quiet $(BIN)/activate || echo '. "$$VIRTUAL_ENV/bin/quiet"' >> $(BIN)/activate
	touch $@
