# Every target does its own set-up. It needs Python 3.11 or later and a C++ compiler.

PYTHON ?= python3
# Extra arguments for the demo or the benchmark: make demo ARGS='--text book.txt'
ARGS ?=

# The least share of each conformance database, in percent of names, that must pass.
CORE_OPS_FLOOR := 100
OPS_FLOOR := 99
MODULES_FLOOR := 99
REFERENCE_FLOOR := 95

NEWEST_PYTHON := 3.15
THIS_LINUX := manylinux_2_28_$(shell uname -m)

PY := .venv/bin/python
PEER := .venv-peer/bin/python
PIP := -m pip --disable-pip-version-check --quiet
RECORDED := .cache/conformance
REPLAY := $(PY) -m tests.parity.conformance.check
NATIVE := $(shell find csrc -name '*.cpp' -o -name '*.h')
GPU_KERNELS := $(wildcard src/penlight/_backends/cuda/kernels/* tests/cuda/simulated/*.h)

.PHONY: help build demo test lint stubs parity replay-core-ops replay-ops replay-modules replay-reference \
        bench sanitize libraries ecosystem ecosystem-quick survey cuda faults coverage check-install \
        wheels newest check-release check-windows check-arm check-amx clean FORCE
.DELETE_ON_ERROR:
.PRECIOUS: %/pyvenv.cfg .venv-%/has-jobs

help:  ## list the targets
	@sed -nE 's/^([a-z-]+):.*## (.*)/\1|\2/p' Makefile | awk -F'|' '{printf "make %-17s%s\n", $$1, $$2}'

build: .venv/built  ## install penlight into .venv, editable, compiling what has changed

demo: build  ## train a character model, in about a minute
	$(PY) -m penlight demo $(ARGS)

# test-with PYTHON: the suite, then the ops and kernels on each other instruction set that this CPU has.
define test-with
$(1) -m pytest tests --ignore=tests/parity --ignore=tests/cuda --ignore=tests/faults
others=$$($(1) -c 'from penlight import _C, _cpu; print(*set(_cpu.supported()) - {_C.instruction_set})') && \
for isa in $$others; do \
  echo "PENLIGHT_ISA=$$isa" && PENLIGHT_ISA=$$isa $(1) -m pytest tests/ops tests/kernels || exit 1; \
done
endef

test: build .venv/has-test  ## run the tests that do not need PyTorch
	$(call test-with,$(PY))

lint: .venv/has-dev .venv/has-test  ## check style and types
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/mypy --platform win32 --follow-imports silent --cache-dir .mypy_cache/windows src/penlight/_platform/windows
	PYTHONPATH=src .venv/bin/lint-imports --no-cache --no-logo
	@echo clang-format && .venv/bin/clang-format --dry-run --Werror $(NATIVE) $(GPU_KERNELS) tools/*.cpp

stubs: build .venv/has-dev  ## write the type stubs again
	PATH="$(CURDIR)/.venv/bin:$$PATH" $(PY) tools/stubs.py

coverage: build  ## write docs/coverage.md again
	$(PY) tools/write_coverage.py

libraries: build .venv-libraries/has-libraries  ## run transformers, timm and the like, without PyTorch
	.venv-libraries/bin/python -m penlight run -m pytest tests/libraries

ecosystem: ecosystem-training ecosystem-serving  ## run 45 jobs of other libraries, and compare their numbers with PyTorch's

ecosystem-%: build .venv-%/has-jobs
	.venv-$*/bin/python tests/ecosystem/run.py tests/ecosystem/$* $(ARGS)

ecosystem-quick: build .venv-quick/has-libraries  ## run the eight of those jobs that are quickest to install and run
	.venv-quick/bin/python tests/ecosystem/run.py tests/ecosystem/training \
	  --only einops lightning pyro schedulefree tensordict torch_geometric torchdiffeq torchmetrics

survey: build .venv-survey/has-apart .venv-training/has-jobs .venv-serving/has-jobs  ## run a job of each of a hundred packages, and write docs/libraries.md
	$(PY) tests/ecosystem/run_survey.py $(ARGS)

faults: build .venv/has-test  ## run whole programs that say `import torch`, on an otherwise idle machine
	$(PY) -m penlight run -m pytest tests/faults

cuda: build .venv-cuda/has-cuda  ## test the CUDA back end: on the GPU, or on a simulated one
	.venv-cuda/bin/python -m pytest tests/cuda

parity: build .venv/has-test .venv-peer/has-torch  ## compare results with PyTorch's
	$(MAKE) --no-print-directory --jobs=2 --keep-going replay-reference replay-ops replay-modules replay-core-ops
	PENLIGHT_PEER="$(CURDIR)/$(PEER)" $(PY) -m pytest tests/parity

replay-core-ops: $(RECORDED)/ops/index.json
	$(REPLAY) $(RECORDED)/ops --layouts --list tests/parity/conformance/core-ops.txt --min $(CORE_OPS_FLOOR) \
	  $(call report,core-ops)

replay-ops replay-modules: replay-%: $(RECORDED)/%/index.json
	$(REPLAY) $(RECORDED)/$* --layouts --min $(if $(filter ops,$*),$(OPS_FLOOR),$(MODULES_FLOOR)) $(call report,$*)

replay-reference: $(RECORDED)/reference/index.json
	$(REPLAY) $(RECORDED)/reference --min $(REFERENCE_FLOOR) $(call report,reference)

# report NAME: keeps a replay's list of failures in a file, and shows all of it only under the floor.
report = > $(RECORDED)/$(1).txt && echo "$(1): $$(tail -n 1 $(RECORDED)/$(1).txt)" || ! cat $(RECORDED)/$(1).txt

# Recordings run side by side, where PyTorch's spinning threads would slow them fivefold.
$(RECORDED)/%/index.json: | .venv-peer/has-torch
	OMP_NUM_THREADS=1 $(PEER) -m tests.parity.conformance.record $(@D) $(if $(filter modules,$*),--modules) \
	  $(if $(filter reference,$*),--inputs reference)

# Start-up time and size are measured on an ordinary install, since an editable one differs in both.
bench: build .venv-bench/pyvenv.cfg .venv-peer/has-torch  ## measure beside PyTorch, and write docs/performance.md
	rm -rf build/wheel
	$(PY) $(PIP) wheel --no-build-isolation --no-deps --config-settings=build-dir=build/venv -w build/wheel .
	.venv-bench/bin/python $(PIP) uninstall --yes penlight
	.venv-bench/bin/python $(PIP) install "$$(echo build/wheel/*.whl)[test]" gguf
	.venv-bench/bin/python -m penlight run $(PIP) install --requirement tests/libraries/requirements.txt
	$(PEER) $(PIP) install --requirement tests/libraries/requirements.txt
	$(PEER) $(PIP) install onnx onnxruntime
	$(PEER) $(PIP) install --no-deps openvino==2026.5.1
	PATH="$(CURDIR)/.venv/bin:$$PATH" .venv-bench/bin/python benchmarks/report.py --peer $(PEER) $(ARGS)

# Python is not built with the sanitizer, so its runtime is preloaded, with the C++ library whose `throw` it
# intercepts. Python frees little at exit, and an impossible size must raise rather than abort. MPICH's
# probe for the `cma` transport upsets the sanitizer's wrapper of process_vm_readv, so that is left out.
SANITIZED = env LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
  ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:quarantine_size_mb=64 \
  UBSAN_OPTIONS=print_stacktrace=1 UCX_TLS=self,posix PYTHONMALLOC=malloc \
  PYTEST_ADDOPTS=--capture=sys .venv-sanitize/bin/python

sanitize: .venv-sanitize/built  ## run the tests under AddressSanitizer and UBSan
	$(call test-with,$(SANITIZED))

check-install: .venv/has-dev  ## install penlight, the alias and libraries into fresh environments, by pip and uv
	tools/check-install $(PY)

wheels: .venv-wheels/has-tools  ## build Linux's four wheels into dist/, or others: ARGS='win_amd64 macosx_13_0_arm64'
	.venv-wheels/bin/python tools/wheels.py $(ARGS)

# onnxruntime has no wheel for the newest Python.
newest: .venv-newest/built  ## test a wheel by clang on the newest Python, and then macOS's code on Linux
	.venv-newest/bin/python $(PIP) install --force-reinstall --no-deps build/newest/Linux/penlight-*.whl
	.venv-newest/bin/python -m pytest tests $(addprefix --ignore=tests/,parity cuda faults onnx distributed)
	.venv-newest/bin/python $(PIP) install --force-reinstall --no-deps build/newest/Darwin/penlight-*.whl
	PYTHONPATH="$(CURDIR)/tests/platforms/macos" .venv-newest/bin/python -m pytest \
	  $(addprefix tests/,platforms checkpoints cases distributed)

check-release: .venv/has-dev  ## check the release workflow and cibuildwheel's settings
	micromamba create --yes --quiet --channel conda-forge --prefix "$(CURDIR)/build/actionlint" actionlint shellcheck
	PATH="$(CURDIR)/build/actionlint/bin:$$PATH" actionlint
	for system in linux macos windows; do $(PY) -m cibuildwheel --platform $$system --print-build-identifiers || exit 1; done

check-windows check-arm: check-%: .venv-wheels/has-tools .venv/has-dev  ## test a wheel under Wine, or under qemu
	tools/check-$* $(ARGS)

check-amx: build .venv/has-test  ## test the kernels for BF16 and AMX under emulation, on a processor with AVX-512
	tools/check-amx $(ARGS)

clean:  ## remove the environments, the build and the recorded answers
	rm -rf .venv .venv-* build dist .cache

# Set-up

%/pyvenv.cfg:
	$(PYTHON) -m venv $*

# install-requirements EXTRA: what penlight needs to build and run, and one extra, but not penlight itself.
install-requirements = $(@D)/bin/python tools/requirements.py $(1) > $@.txt && \
  $(@D)/bin/python $(PIP) install --requirement $@.txt && touch $@

.venv/has-build: pyproject.toml .venv/pyvenv.cfg
	$(call install-requirements,)

.venv/has-test .venv/has-dev: .venv/has-%: .venv/has-build
	$(call install-requirements,$*)

# MPICH 5.0 reads 4 KiB from a shorter block in MPI_Init, which can fault under the sanitizer's allocator.
.venv-sanitize/has-build: pyproject.toml .venv-sanitize/pyvenv.cfg
	$(call install-requirements,test)
	$(@D)/bin/python $(PIP) install mpich==4.3.2

.venv-peer/has-torch: .venv-peer/pyvenv.cfg
	$(PEER) $(PIP) install torch==2.13.0 numpy scipy expecttest hypothesis
	touch $@

# These two see the packages of .venv, so that penlight is not compiled again.
SITE_PACKAGES = "$$($(1) -c 'import sysconfig; print(sysconfig.get_path("purelib"))')"
share-packages = echo "import site; site.addsitedir('"$(call SITE_PACKAGES,$(PY))"')" \
  > $(call SITE_PACKAGES,$(@D)/bin/python)/penlight.pth

.venv-cuda/has-cuda: .venv-cuda/pyvenv.cfg .venv/has-test | build
	$(share-packages)
	$(call install-requirements,cuda)

# Under the alias, pip finds `torch` installed.
.venv-libraries/has-libraries: tests/libraries/requirements.txt .venv-libraries/pyvenv.cfg .venv/has-test | build
	$(share-packages)
	$(@D)/bin/python -m penlight run $(PIP) install --no-compile --requirement $<
	touch $@

.venv-%/has-jobs: tests/ecosystem/%/requirements.txt .venv-%/pyvenv.cfg .venv/has-test | build
	$(share-packages)
	$(@D)/bin/python $(PIP) install --no-deps --requirement $<
	touch $@

# A line of apart.txt goes to a folder of its own, named after its first package.
.venv-survey/has-apart: tests/ecosystem/survey/apart.txt .venv-survey/has-jobs
	rm -rf $(@D)/apart
	while read -r pins; do \
	  $(@D)/bin/python $(PIP) install --no-deps --target $(@D)/apart/$${pins%%==*} $$pins || exit 1; \
	done < $<
	touch $@

.venv-quick/has-libraries: tests/ecosystem/quick.txt tests/ecosystem/training/requirements.txt \
                           .venv-quick/pyvenv.cfg .venv/has-test | build
	$(share-packages)
	$(@D)/bin/python -m penlight run $(PIP) install --no-compile --requirement $< --constraint $(word 2,$^)
	touch $@

# An editable install lists the modules, so it is renewed when a file comes or goes.
build/files.txt: FORCE
	@mkdir -p build && find src csrc -name '*.py' -o -name '*.cpp' -o -name '*.h' | sort > $@.new
	@cmp -s $@.new $@ && rm $@.new || mv $@.new $@

.venv-sanitize/built: SETTINGS := cmake.define.PENLIGHT_SANITIZE=ON install.strip=false
.venv/built .venv-sanitize/built: %/built: %/has-build build/files.txt CMakeLists.txt $(NATIVE)
	@echo "Compiling penlight; the first time takes a few minutes."
	$*/bin/python $(PIP) install --no-build-isolation --no-deps --editable . \
	  $(addprefix --config-settings=,build-dir=build/$(*:.%=%) $(SETTINGS))
	touch $@

.venv-wheels/has-tools: pyproject.toml .venv-wheels/pyvenv.cfg
	$(call install-requirements,wheels)

.venv-newest/pyvenv.cfg:
	micromamba create --yes --quiet --channel conda-forge --prefix "$(CURDIR)/build/pythons/newest" python=$(NEWEST_PYTHON)
	build/pythons/newest/bin/python -m venv $(@D)

.venv-newest/has-tools: pyproject.toml .venv-newest/pyvenv.cfg
	$(call install-requirements,wheels test)

# The second build compiles only its own file of csrc/platform.
.venv-newest/built: .venv-newest/has-tools build/files.txt CMakeLists.txt $(NATIVE) $(shell find src -name '*.py')
	for system in Linux Darwin; do \
	  $(@D)/bin/python tools/wheels.py --output build/newest/$$system -D PENLIGHT_PLATFORM=$$system $(THIS_LINUX) || exit 1; \
	done
	touch $@
