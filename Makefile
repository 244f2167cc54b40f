# make ladder     time every stage against cuBLAS; with no NVIDIA GPU, emulate them on the CPU
# make test       run the tests, in parallel; those that need an H100 skip without one
# make gpu-test   run the GPU tests and write reports/gpu-tests.json
# make random-gemms  check 100,000 random problems on an H100, and write reports/random-gemms.json
# make sanitize   run every kernel under compute-sanitizer, and write reports/sanitizers.json
# make fingerprint  record the kernels' machine code and plans; ARGS=--check only compares
# make lint       ruff, mypy, import-linter and clang-format
# make format     reformat the Python and the CUDA
# make docs       regenerate the figures in the README and the lessons
# make site       build the lessons and the manual into site/, with search
#
# Each first sets up .venv, with the CUDA wheels that fit the driver.
#   PYTHON=/path/to/python   use that interpreter as it is: nothing is installed
#   ARGS='-k wmma'           more arguments for ladder, the tests and checks, and fingerprint

VENV := .venv
BASE_PYTHON := python3
CUDA_EXTRA := $(shell export LC_ALL=C; \
  nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null \
  | awk -F. '/^[0-9]+\./ && $$1 < 580 { old = 1 } END { print old ? "cu12" : "cu13" }')

ifdef PYTHON
RUN := $(PYTHON)
READY := given-python
LINTERS_READY := given-python
SITE_READY := given-python
else
RUN := $(VENV)/bin/python
READY := $(VENV)/.ready-$(CUDA_EXTRA)
LINTERS_READY := $(VENV)/.ready-linters
SITE_READY := $(VENV)/.ready-site
endif

LAUNCHER := harness/native/_launcher.abi3.so
LAUNCHER_SOURCES := $(wildcard harness/native/*.[ch])
CUDA_SOURCES = $(LAUNCHER_SOURCES) $(shell find $(wildcard harness stages tests docs examples) \
  -name '*.cu' -o -name '*.cuh' | sort)
CLANG_FORMAT = $(RUN) -c 'from clang_format import clang_format; clang_format()'
# An interpreter given as PYTHON may lack xdist. A file's tests share fixtures, so they stay together.
IN_PARALLEL = $(shell $(RUN) -c 'import xdist' 2>/dev/null \
  && echo --numprocesses auto --maxprocesses 8 --dist loadfile)
PIP = $(RUN) -m pip --disable-pip-version-check

# $(call require-python,interpreter,variable that chooses another)
require-python = $(1) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
  echo "Python 3.11 or newer is needed, and $(1) is $$($(1) -V 2>&1 | grep ^Python || echo missing):" \
       "install one, and name it with $(2)=python3.12" >&2; exit 3; }

.PHONY: ladder test gpu-test random-gemms sanitize fingerprint lint format docs site setup given-python

ladder: $(READY)
	$(RUN) -m harness ladder $$($(RUN) -m harness.cli.no_gpu) $(ARGS)

test: $(READY) $(LAUNCHER)
	$(RUN) -m pytest $(IN_PARALLEL) $(ARGS)

gpu-test: $(READY) $(LAUNCHER)
	$(RUN) tools/gpu_tests.py $(ARGS)

random-gemms: $(READY)
	$(RUN) -m tools.random_gemms $(ARGS)

sanitize: $(READY)
	$(RUN) -m tools.sanitize $(ARGS)

fingerprint: $(READY)
	$(RUN) tools/fingerprint.py $(ARGS)

# Every plan is a module named `stage`, so mypy has to take them one at a time.
lint: $(LINTERS_READY)
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy harness tools examples
	find stages -name stage.py | sort | xargs -r -n 1 $(RUN) -m mypy
	$(RUN) -c 'from importlinter.cli import lint_imports_command; lint_imports_command()'
	@echo clang-format --dry-run; $(CLANG_FORMAT) --dry-run --Werror $(CUDA_SOURCES)

format: $(LINTERS_READY)
	$(RUN) -m ruff check --fix-only .
	$(RUN) -m ruff format .
	@echo clang-format -i; $(CLANG_FORMAT) -i $(CUDA_SOURCES)

docs: $(READY)
	$(RUN) -m tools.docs.figures
	$(RUN) -m tools.docs.pages

site: $(SITE_READY)
	$(RUN) -m tools.docs.site

setup: $(READY)

# An install builds it too. This is for a PYTHON that was given.
$(LAUNCHER): $(LAUNCHER_SOURCES) | $(READY)
	$(RUN) tools/build_launcher.py

given-python:
	@$(call require-python,$(PYTHON),PYTHON)

# The stamp is written last, so a set-up that was cut short runs again. CUDA 13's libraries must go
# before CUDA 12's come, because the loader prefers them and pip would leave them in place.
$(VENV)/.ready-$(CUDA_EXTRA): pyproject.toml $(LAUNCHER_SOURCES)
	@rm -f $(VENV)/.ready-*
	@$(PIP) --version >/dev/null 2>&1 || { \
	  $(call require-python,$(BASE_PYTHON),BASE_PYTHON); $(BASE_PYTHON) -m venv $(VENV); }
ifeq ($(CUDA_EXTRA),cu12)
	@$(PIP) uninstall -qq -y nvidia-cuda-nvrtc nvidia-cuda-runtime nvidia-cuda-crt nvidia-cublas
endif
	$(PIP) install -e '.[$(CUDA_EXTRA:cu13=cu13,nvcc),sass,test]'
	@touch $@

$(VENV)/.ready-linters: $(VENV)/.ready-$(CUDA_EXTRA)
	$(PIP) install -q -e '.[$(CUDA_EXTRA),lint]'
	@touch $@

$(VENV)/.ready-site: $(VENV)/.ready-$(CUDA_EXTRA)
	$(PIP) install -q -e '.[$(CUDA_EXTRA),site]'
	@touch $@
