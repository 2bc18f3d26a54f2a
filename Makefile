# `make demo` and `make test` do all set-up on a fresh Debian or Ubuntu machine.

PYTHON ?= python3
JOBS ?= $(shell nproc)
FUZZ_SECONDS ?= 1800
UNITY ?= OFF
BUILD := build/dev
VENV := .venv
EXPORTER := build/exporter
INTEGRATIONS := build/integrations
IN_VENV := PATH="$(CURDIR)/$(VENV)/bin:$$PATH" PYTHONPATH="$(CURDIR)/$(BUILD)/package"
CONFIGURE = cmake -S . -G Ninja --log-level=WARNING -DTENON_BUILD_PYTHON=ON \
	-DPython_EXECUTABLE="$(CURDIR)/$(VENV)/bin/python" -Dnanobind_DIR="$$($(VENV)/bin/python -m nanobind --cmake_dir)"
PIP_INSTALL = $(VENV)/bin/pip install --quiet --requirement $< \
	|| { echo "Cannot install the packages in $<: that needs the network." >&2; exit 1; }

.PHONY: build demo demo-package test emulated lint format bench pretrained converted integrations fuzz races wheel wheel-tools test-aarch64 installs gpu-bundle gpu-check configure sanitized system-packages clean

build: configure
	@cmake --build $(BUILD) --parallel $(JOBS) --target package_contents

demo: demo-package
	@PYTHONPATH=build/demo/package $(VENV)/bin/python examples/rank_sentences.py

# Only the library and its Python extension.
demo-package: $(VENV)/demo-installed
	@$(CONFIGURE) -B build/demo -DTENON_UNITY_BUILD=ON
	@cmake --build build/demo --parallel $(JOBS) --target _core

test: configure sanitized demo-package
	@cmake --build $(BUILD) --parallel $(JOBS)
	@ctest --test-dir $(BUILD) --output-on-failure
	@$(IN_VENV) python -m pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal $(PYTEST)

emulated: build
	@cmake --build $(BUILD) --parallel $(JOBS) --target emulated_driver emulated_nvrtc
	@$(IN_VENV) LD_LIBRARY_PATH="$(CURDIR)/$(BUILD)/emulator" TENON_CACHE_DIR="$(CURDIR)/build/emulated-cache" \
		python -m pytest -q --device cuda $(PYTEST)

lint: build lint-platforms $(VENV)/lint-installed
	@scripts/install-system-packages clang-format clang-tidy-22
	@cmake --build $(BUILD) --parallel $(JOBS)
	@$(IN_VENV) python scripts/lint.py $(BUILD)

# A whole build for another platform takes minutes, so CI compiles only what calls the system.
CHECK_OS = for folder in src/base/os src/base/os/$(1); do printf '\#include "%s"\n' $$folder/*.cpp \
	| $(2) -xc++ -std=c++20 -fsyntax-only -Wall -Wextra -Werror -DTENON_BUILDING \
		-Iinclude -Isrc -idirafter /usr/include - || exit 1; done

.PHONY: mingw lint-platforms windows test-windows
lint-platforms: mingw
	@scripts/install-system-packages g++-aarch64-linux-gnu
	@$(call CHECK_OS,windows,x86_64-w64-mingw32-g++-posix)
	@$(call CHECK_OS,linux,aarch64-linux-gnu-g++)

windows: mingw $(VENV)/installed
	@scripts/install-system-packages libz-mingw-w64-dev mmdebstrap debian-archive-keyring dpkg-dev
	@$(IN_VENV) python scripts/build_for_windows.py

test-windows: windows build
	@scripts/install-system-packages wine wine64 clang lld
	@$(IN_VENV) TENON_WINDOWS=1 python -m pytest -q tests/windows $(PYTEST)

mingw:
	@scripts/install-system-packages g++-mingw-w64-x86-64-posix

format: $(VENV)/lint-installed
	@git ls-files -z '*.c' '*.cpp' '*.h' '*.cuh' | xargs -0 clang-format -i
	@$(IN_VENV) ruff format --quiet

bench: build
	@$(IN_VENV) python bench/run.py $(BENCH)

pretrained: build $(EXPORTER)/installed
	@$(EXPORTER)/bin/python scripts/export_pretrained.py build/pretrained
	@$(IN_VENV) TENON_PRETRAINED=build/pretrained python -m pytest -q tests/onnx/test_pretrained.py

converted: build $(EXPORTER)/installed
	@$(EXPORTER)/bin/python scripts/convert_pretrained.py build/converted $(CONVERT)
	@$(IN_VENV) TENON_CONVERTED=build/converted python -m pytest -q -s tests/onnx/test_converted.py

# Triton's server comes from NVIDIA's PyTriton package, whose Python half is not used.
integrations: build
	@test -x $(INTEGRATIONS)/bin/pip || $(PYTHON) -m venv $(INTEGRATIONS)
	@$(INTEGRATIONS)/bin/pip install --quiet --requirement requirements-integrations.txt
	@test -d $(INTEGRATIONS)/triton || $(INTEGRATIONS)/bin/pip install --quiet --no-deps \
		--target $(INTEGRATIONS)/triton nvidia-pytriton==0.7.0
	@$(IN_VENV) TENON_TRITONSERVER="$(CURDIR)/$(INTEGRATIONS)/triton/pytriton/tritonserver/bin/tritonserver" \
		python -m pytest -q tests/integrations/test_triton.py $(PYTEST)
	@$(IN_VENV) $(INTEGRATIONS)/bin/python -m pytest -q tests/integrations --ignore tests/integrations/test_triton.py $(PYTEST)

wheel: wheel-tools
	@$(IN_VENV) python scripts/build_wheel.py $(WHEEL)

test-aarch64: wheel-tools
	@scripts/install-system-packages qemu-user
	@$(IN_VENV) python scripts/emulate_aarch64.py $(PYTEST)

wheel-tools: $(VENV)/installed
	@scripts/install-system-packages mmdebstrap debian-archive-keyring dpkg-dev

# Builds Tenon twice and downloads PyTorch and NVIDIA's libraries, so `make test` leaves it out.
installs: build wheel-tools
	@scripts/install-system-packages bubblewrap
	@$(IN_VENV) TENON_INSTALLS=1 python -m pytest -q tests/tools/test_install.py tests/tensorrt_layer/test_old_system.py $(PYTEST)

gpu-bundle: $(VENV)/installed
	@$(IN_VENV) python scripts/pack_gpu_bundle.py $(BUNDLE)

gpu-check: $(VENV)/installed
	@$(IN_VENV) python scripts/pack_gpu_bundle.py --no-minilm $(BUNDLE)

configure: $(VENV)/installed
	@$(CONFIGURE) -B $(BUILD) -DTENON_BUILD_TESTS=ON -DTENON_UNITY_BUILD=$(UNITY)

# A second package for the tests that need sanitizers; unoptimized, since that builds fastest.
sanitized: $(VENV)/installed
	@$(CONFIGURE) -B build/sanitized -DCMAKE_BUILD_TYPE=None -DTENON_SANITIZE=address,undefined \
		-DTENON_WITH_CUDA=OFF -DTENON_BUILD_TESTS=ON -DTENON_UNITY_BUILD=ON
	@cmake --build build/sanitized --parallel $(JOBS) --target package_contents fuzz_onnx fuzz_engine

fuzz: build
	@scripts/install-system-packages clang libclang-rt-dev libomp-dev
	@$(IN_VENV) scripts/fuzz $(FUZZ_SECONDS)

races: build
	@cmake -S . -B build/races -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=None -DTENON_SANITIZE=thread \
		-DTENON_BUILD_TESTS=ON -DTENON_UNITY_BUILD=ON
	@cmake --build build/races --parallel $(JOBS) --target races team_races stub_driver
	@$(IN_VENV) TENON_RACES=build/races python -m pytest -q tests/robustness/test_threads.py

system-packages:
	@scripts/install-system-packages

$(VENV)/demo-installed: requirements-demo.txt | system-packages
	@test -x $(VENV)/bin/pip || $(PYTHON) -m venv $(VENV)
	@$(PIP_INSTALL)
	@touch $@

$(VENV)/installed: requirements-dev.txt $(VENV)/demo-installed
	@scripts/install-system-packages libgtest-dev strace
	@$(PIP_INSTALL)
	@touch $@

$(VENV)/lint-installed: requirements-lint.txt $(VENV)/installed
	@$(PIP_INSTALL)
	@touch $@

# PyTorch is large and only exports, so it gets an environment of its own.
$(EXPORTER)/installed: requirements-export.txt
	@test -x $(EXPORTER)/bin/pip || $(PYTHON) -m venv $(EXPORTER)
	@$(EXPORTER)/bin/pip install --quiet --requirement $<
	@touch $@

clean:
	rm -rf build $(VENV)
