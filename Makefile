# Each target installs what it needs into .venv first. Variables:
#   PYTHON=python3.12   the interpreter that .venv is made from
#   EXTRAS=torch,jax    more extras for `make run` and `make lab`
#   USE=path/to/python  use that environment as it is, and install nothing
#   ARGS="01 --jobs 1"  arguments for the target's main command
PYTHON ?= python3
VENV ?= .venv

# Packages are installed without bytecode, so Python must be free to keep what it compiles.
unexport PYTHONDONTWRITEBYTECODE

comma := ,
PY := $(or $(USE),$(VENV)/bin/python)
installed = $(if $(USE),,$(VENV)/installed-$(subst $(comma),+,$(1)))

.PHONY: run test test-lowest lint lab notebooks gpu-check gpu-bundle bench clean
.NOTPARALLEL:

run: $(call installed,$(or $(EXTRAS),base))
	$(PY) -m labkit run $(ARGS)

# There is a worker for each core already, and BLAS threads that share cores spin for minutes.
test test-lowest: export OMP_NUM_THREADS = 1
test: lint
	$(PY) -m pytest -n auto --maxprocesses 8 --dist loadgroup $(ARGS)

# The oldest release of each dependency that pyproject.toml allows, in an environment of its own.
test-lowest:
	$(PYTHON) -m venv --clear $(VENV)-lowest
	sed -nE 's/^    "([A-Za-z0-9_-]+)(\[.*\])?>=([0-9.]+).*/\1==\3/p' pyproject.toml > $(VENV)-lowest/pins.txt
	$(VENV)-lowest/bin/pip install --quiet --no-compile --constraint $(VENV)-lowest/pins.txt --editable ".[test]"
	$(VENV)-lowest/bin/python -m pytest -n auto --maxprocesses 8 --dist loadgroup $(ARGS)

lint: $(call installed,test)
	$(PY) -m ruff check
	$(PY) -m ruff format --check
	$(PY) -m mypy
	$(PY) -c "from importlinter.cli import lint_imports_command as run; run()"

lab: $(call installed,lab$(if $(EXTRAS),+$(EXTRAS)))
	$(PY) -m jupyterlab --notebook-dir . --LabApp.default_url /lab/tree/notebooks/README.md \
		--LabApp.app_settings_dir notebooks/.lab $(ARGS)

# The committed outputs show every library, so this uses the test environment.
notebooks: $(call installed,test)
	$(PY) -m labkit.runner.refresh $(ONLY)

# Without a driver there is nothing to install for: the script says so and exits 2.
# With a bundle, the check runs in the machine's own Python, and installs from the bundle alone.
online_gpu := $(if $(wildcard gpu-bundle),,$(shell command -v nvidia-smi))
gpu-check: $(if $(online_gpu),$(call installed,test))
	$(if $(USE)$(wildcard $(PY))$(online_gpu),$(PY),$(PYTHON)) -m gpu_check $(ARGS)

gpu-bundle: $(call installed,base)
	$(PY) -m gpu_check.bundle $(ARGS)

bench: $(call installed,bench)
	$(PY) -m benchmarks $(basename $(notdir $(ONLY)))

clean:
	rm -rf .venv .venv-lowest gpu-bundle .import_linter_cache labkit-results .mypy_cache .pytest_cache .ruff_cache .hypothesis

# pip is the last thing that venv installs, so a failed attempt is made again.
$(VENV)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("labkit needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

# Byte-compiling every package up front takes longer than compiling the modules that get used.
$(VENV)/installed-%: pyproject.toml | $(VENV)/bin/pip
	$(PY) -m pip install --quiet --no-compile --editable ".$(if $(filter-out base,$*),[$(subst +,$(comma),$*)])"
	@touch $@
