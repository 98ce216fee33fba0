# Checks of the CUDA device. docs/testing.md explains them.

.PHONY: gpu-check gpu-check-simulated test-oldest test-waits

OLDEST := build/oldest-bindings
OLDEST_PACKAGES := 'cuda-bindings==13.0.*' 'cuda-core==1.0.*'
SITE_PACKAGES := 'import sysconfig; print(sysconfig.get_path("purelib"))'

# It installs nothing, so with no environment of the project's own it uses the Python at hand.
gpu-check:
	$(firstword $(wildcard $(BIN)/python) $(PYTHON)) -m benchmarks.gpu_check $(ARGS)

gpu-check-simulated: $(VENV)/.dev
	$(BIN)/python -m benchmarks.gpu_check --simulate --report build/gpu-check-simulated $(ARGS)

test-waits: $(VENV)/.dev
	$(BIN)/python -m tests.simulator.removal $(ARGS)

test-oldest: $(OLDEST)/.installed
	$(OLDEST)/bin/python -c 'import cuda.bindings as b; assert b.__version__.startswith("13.0.")'
	$(OLDEST)/bin/python -m pytest -n auto --dist worksteal --device=sim --programs=100 \
		tests/behaviour/programs tests/cuda --ignore=tests/cuda/test_gpu_check.py $(ARGS)

# Its own cuda-bindings, and a cuda.core that accepts them, come first on its path. All else is
# borrowed from the main environment; NVRTC by a link, as it is looked for in site-packages alone.
$(OLDEST)/.installed: $(VENV)/.dev gpu.mk
	$(BIN)/python -m venv --clear --without-pip $(OLDEST)
	own=$$($(OLDEST)/bin/python -c $(SITE_PACKAGES)) && main=$$($(BIN)/python -c $(SITE_PACKAGES)) && \
	$(BIN)/python -m pip install --quiet --no-deps --target "$$own" $(OLDEST_PACKAGES) && \
	echo "$$main" > "$$own/main.pth" && ln -s "$$main/nvidia" "$$own/nvidia"
	touch $@
