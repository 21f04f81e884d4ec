# RUN is a prefix for what runs, such as a sandbox. It never wraps an install or a download.
RUN ?=
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet

.PHONY: demo test lint package benchmark gpu-check pins reference

demo: .venv/base.installed
	$(RUN) $(BIN)/pass-ray demo demo-output

test: .venv/dev.installed
	$(RUN) $(BIN)/pytest $(TESTS)

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The wheel works alone, outside the checkout and with no torch; and a cluster's install resolves.
package: .venv/dev.installed
	rm -rf dist .venv-wheel
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .
	$(PYTHON) -m venv .venv-wheel
	.venv-wheel/bin/pip install --quiet dist/*.whl
	cd dist && $(RUN) ../.venv-wheel/bin/python ../tests/wheel_check.py
	$(INSTALL) --dry-run --constraint cluster/constraints.txt '.[train]' boto3

benchmark: .venv/dev.installed .venv-peers/installed .venv-tiler/installed .venv-lazyslide/installed .torchmil
	$(BIN)/hf download --quiet timm/resnet50.tv_in1k model.safetensors
	$(BIN)/hf download --quiet timm/vit_small_patch16_224.dino model.safetensors
	$(RUN) $(BIN)/python -m benchmarks $(ONLY)

# With any Python that has torch, timm and our other libraries. It needs no Ray.
gpu-check:
	$(RUN) $(PYTHON) -m benchmarks.gpu_check

reference: .venv/dev.installed
	$(BIN)/python -m tools.write_reference

pins: .venv/dev.installed
	$(BIN)/pip list --format=freeze --exclude pass-ray --exclude pip > cluster/constraints.txt

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/base.installed: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

.venv/dev.installed: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable '.[dev,train,transformers,bm3d]'
	-$(INSTALL) --no-deps --only-binary :all: cucim-cu13  # Its slide reader needs no CUDA. Linux only.
	touch $@

.venv-peers/installed: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet --requirement $<
	.venv-peers/bin/python -m pip install --quiet --no-build-isolation fast-slic
	touch $@

.venv-lazyslide/installed:
	$(PYTHON) -m venv .venv-lazyslide
	.venv-lazyslide/bin/pip install --quiet lazyslide==0.13.0
	touch $@

# Beside our own torch, so that both sides use the same.
.torchmil: .venv/dev.installed
	$(INSTALL) --no-deps --target $@ torchmil==1.0.2 tensordict torchmetrics einops pyvers orjson \
		lightning-utilities importlib_metadata zipp

# histolab's pinned libraries have wheels up to Python 3.10.
TILER_PYTHON ?= python3.10
.venv-tiler/installed:
	$(TILER_PYTHON) -m venv .venv-tiler
	.venv-tiler/bin/pip install --quiet --prefer-binary histolab==0.7.0
	.venv-tiler/bin/pip install --quiet --upgrade --no-deps openslide-python openslide-bin
	touch $@
