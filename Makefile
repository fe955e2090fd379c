# h5py and onnxruntime, which the tests need, have no build for a later Python than .python-version.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
OUT ?= runs/demo
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo figures docs test gpu lint lab export

demo: .venv/.runtime
	$(BIN)/hyperkendall demo --out "$(OUT)" $(if $(DATA),--data "$(DATA)")

figures: .venv/.runtime
	$(BIN)/hyperkendall figures

# Not nbdev_docs, which would install quarto with sudo if it is missing.
docs: .venv/.dev
	@command -v quarto > /dev/null || { echo "make docs needs quarto: https://quarto.org, or conda-forge."; exit 1; }
	rm -rf _proc _docs
	$(BIN)/nbdev_proc_nbs
	tar -cf - figures/*.md figures/*.png hyperkendall/assets/lidc/README.md | tar -xf - -C _proc
	cd _proc && quarto render --quiet
	mv _proc/_docs _docs
	$(BIN)/pdoc hyperkendall --output-directory _docs/api
	@echo "Open _docs/index.html"

# nbdev_test exits 0 when it finds no notebook, so its verdict is checked as well as its status.
# The tunables do for every process what hk.keep_memory does for one.
test: export OMP_NUM_THREADS := 1
test: export GLIBC_TUNABLES := glibc.malloc.hugetlb=1:glibc.malloc.mmap_threshold=268435456:glibc.malloc.trim_threshold=536870912
test: lint
	$(BIN)/python -m compileall -q hyperkendall
	$(BIN)/nbdev_test --timing > .venv/notebooks.log || { cat .venv/notebooks.log; exit 1; }
	@cat .venv/notebooks.log; grep -q '^Success' .venv/notebooks.log
	$(BIN)/pytest -q -n 2 --dist worksteal

gpu: .venv/.dev
	@$(BIN)/python -c 'import sys, torch; sys.exit(not torch.cuda.is_available() and "No CUDA device found.")'
	$(BIN)/pytest -q tests/test_gpu.py
	$(BIN)/hyperkendall benchmark --out figures/results/benchmark-gpu.json $(if $(DATA),--data "$(DATA)")

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

lab: .venv/.dev
	$(BIN)/jupyter lab --allow-root --notebook-dir nbs

export: .venv/.dev
	$(BIN)/nbdev_export

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14) and "Python 3.14 or later is needed: make PYTHON=/path/to/python")'
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	@touch $@

# escnn's own requirements need Fortran, and only its 3D groups use them.
.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable '.[dev]'
	$(BIN)/python -m pip install --no-deps escnn==1.0.11
	@touch .venv/.runtime $@
