PYTHON ?= python3
VENV ?= .venv
DATA ?= ../shared/data
MORE ?= ../more-photos
WORKSPACE ?= build/models
BIN := $(VENV)/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check
PYTEST := SIPCV_DATA="$(DATA)" $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile
# The shell reads it from the environment, so a directory name may contain any character.
export PHOTOS

.PHONY: demo test test-all lint fuzz models gpu

demo: $(VENV)/installed
	@mkdir -p demo
	@if [ -z "$$PHOTOS" ]; then \
		echo "Scoring sample photos, two with painted water. For your own: make demo PHOTOS=directory" >&2; \
		PHOTOS=demo/photos; $(BIN)/python examples/samples.py $$PHOTOS; \
	fi; \
	case "$$PHOTOS" in "~/"*) PHOTOS="$$HOME/$${PHOTOS#??}";; esac; \
	$(BIN)/sipcv score --report demo/page.html -- "$$PHOTOS"

# Needs neither Torch nor CUDA. Under PYTHONDONTWRITEBYTECODE, each subprocess would compile the source again.
test: $(VENV)/installed-for-tests
	$(BIN)/python -m compileall -q sipcv
	$(PYTEST) -m "not extras"

# Adds the slowest tests, and those that need Torch, pretrained weights or the CUDA compiler.
test-all: test $(VENV)/installed-all
	$(PYTEST) -m extras

lint: $(VENV)/installed-all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Fresh random inputs, each within 20 seconds, and 6 GB of memory.
fuzz: $(VENV)/installed-all
	ulimit -d 6000000 && $(BIN)/pytest tests/fuzz --hypothesis-profile=fuzz

# Needs sipcv's core dependencies, CuPy, numba-cuda-mlir, pytest and hypothesis in $(PYTHON); it installs nothing.
# It fails if there is no GPU.
gpu:
	SIPCV_REQUIRE_GPU=1 $(PYTHON) -m pytest tests/gpu/test_device.py
	$(PYTHON) -m sipcv bench gpu $${PHOTOS:+--photos "$$PHOTOS"}

# MORE contains photos.csv, waterscapes.csv and their photos. An interrupted run resumes from WORKSPACE. See the model card.
models: $(VENV)/installed-all
	$(BIN)/python -m recipes "$(DATA)" "$(MORE)" "$(WORKSPACE)"

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml requirements.txt | $(BIN)/pip
	$(PIP) -e .
	@touch $@

$(VENV)/installed-for-tests: pyproject.toml requirements.txt | $(BIN)/pip
	$(PIP) -e ".[test]"
	@touch $@ $(VENV)/installed

# In two steps: Torch pins the CUDA toolkit, and the kernel compiler then takes the one that is there.
$(VENV)/installed-all: $(VENV)/installed-for-tests
	$(PIP) -e ".[clips]"
	$(PIP) -e ".[clips,dev]"
	@touch $@
