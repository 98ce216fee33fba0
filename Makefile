PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
CREATE = $(or $(CONDA),$(error This needs packages from conda-forge: install micromamba, mamba or conda)) \
	create --yes --quiet --override-channels --channel conda-forge --prefix
OPENCL := pocl $(if $(filter x86_64,$(shell uname -m)),intel)
ARM := $(CURDIR)/build/arm
ARM_PYTHON := 3.12

.PHONY: demo test test-programs test-long test-plain test-arm lint test-install fuzz bench instruction-table clean

demo: $(VENV)/.runtime
	$(BIN)/python samples/01_build_kernel.py
	$(BIN)/python samples/02_bind_kernel.py

test: $(VENV)/.dev
	$(BIN)/pytest -n auto --dist worksteal --device=cpu --ignore=tests/programs $(ARGS)
	$(BIN)/pytest -n auto --dist worksteal --device=sim --ignore=tests/programs $(ARGS)

test-programs: $(VENV)/.dev
	$(BIN)/pytest -n auto --dist loadfile --device=cpu tests/programs $(ARGS)
	$(BIN)/pytest --device=sim tests/programs $(ARGS)

test-long: $(VENV)/.dev
	$(BIN)/pytest -n auto --device=cpu --long -m long tests/behaviour tests/cpu tests/programs $(ARGS)
	$(BIN)/pytest -n auto --device=sim --long -m long tests/behaviour $(ARGS)

test-plain: $(VENV)/.dev
	GRKERNEL_FAST_PATH=0 $(MAKE) test

# Emulation is slow, so the tests that have a build with -G too run without it.
test-arm: $(ARM)/bin/emulated
	$< -m pytest --device=cpu -k "not debug" @tests/arm/selection.txt $(ARGS)

# The machine's own pip installs the wheels. It takes only the platforms that are named, so they
# go from the oldest in use to the sysroot's version of glibc.
$(ARM)/bin/emulated: tests/arm/python pyproject.toml | $(BIN)/python
	$(if $(shell command -v qemu-aarch64),,$(error This needs qemu-aarch64: apt install qemu-user))
	rm -rf $(ARM)
	$(CREATE) $(ARM) --platform linux-aarch64 python=$(ARM_PYTHON) sysroot_linux-aarch64=2.28 libstdcxx
	$(BIN)/python -m pip install --quiet --target $(ARM)/lib/python$(ARM_PYTHON)/site-packages --upgrade \
		--python-version $(ARM_PYTHON) $$(seq --format=--platform=manylinux_2_%g_aarch64 17 28) \
		--platform=manylinux2014_aarch64 --only-binary :all: --editable . 'pytest>=8.2' hypothesis
	cp $< $@

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test-install: $(VENV)/.dev
	$(BIN)/python -m tests.installation $(PYTHONS)

fuzz: $(VENV)/.dev
	$(BIN)/python -m tests.behaviour.execution.random_kernels 0 $(or $(COUNT),20000)

bench: $(VENV)/.bench $(OPENCL:%=build/opencl/%/bin/python)
	$(BIN)/python -m benchmarks $(ARGS)

# One environment each: solved together, either runtime holds the other back to an old release.
build/opencl/pocl/bin/python:
	$(CREATE) $(CURDIR)/build/opencl/pocl pyopencl 'pocl>=7'

build/opencl/intel/bin/python:
	$(CREATE) $(CURDIR)/build/opencl/intel pyopencl 'intel-opencl-rt>=2026'

instruction-table: $(VENV)/.dev
	$(BIN)/python -m tests.cpu.instruction_table

include gpu.mk

clean:
	rm -rf $(VENV) build dist

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/.runtime

$(VENV)/.bench: $(VENV)/.dev
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	touch $@
