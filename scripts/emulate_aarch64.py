"""Builds the aarch64 wheel and tests it under qemu, on Debian 11's C and C++ libraries.

Those are as old as JetPack 5's. Arguments go to pytest, in place of the usual tests.
"""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import manylinux
from build_wheel import build_wheel
from provision import ROOT, conda, debian, once, run

FOLDER = ROOT / "build" / "aarch64"
PYTHON = "3.10"
TOOLS = ("numpy", "ml_dtypes", "onnx", "onnxruntime", "pytest", "hypothesis", "xxhash")
NVRTC = "nvidia-cuda-nvrtc-cu11==11.8.89"
FAMILIES = "tests/gpu/test_compile.py::test_every_family_compiles_for_other_gpus"
#: test_cases.py also runs engine files that were built on x86-64.
TESTS = ("tests/onnx/test_cases.py", "tests/api/test_api.py", f"{FAMILIES}[72]", f"{FAMILIES}[87]")


def pip_install(folder: Path, *arguments: str | Path) -> None:
    platforms = [f"--platform=manylinux_2_{minor}_aarch64" for minor in (17, 27, 28)]
    run(
        *(
            sys.executable,
            "-m",
            "pip",
            "install",
            "--no-compile",
            "--target",
            folder,
            "--only-binary=:all:",
        ),
        *(*platforms, "--platform=manylinux2014_aarch64", f"--python-version={PYTHON}", *arguments),
    )


def emulate(program: Path, system: Path, script: Path) -> str:
    """Writes a script that stands for `program`, since the kernel may not know how to start it."""
    # The processor of a Jetson Orin is much like this one.
    qemu = shlex.join(["qemu-aarch64", "-cpu", "cortex-a76", "-L", str(system)])
    script.write_text(f'#!/bin/sh\nexec {qemu} -0 "$0" {shlex.quote(str(program))} "$@"\n')
    script.chmod(0o755)
    return str(script)


def main() -> None:
    toolchain = manylinux.Toolchain("aarch64")
    settings = {
        "cmake.define.TENON_BUILD_TESTS": "ON",
        "build.targets": "package_contents;unit_tests;stub_driver",
    }
    wheel = build_wheel(toolchain, PYTHON, FOLDER, settings)
    build = toolchain.folder / "build"

    system = once(FOLDER / "system", lambda to: debian(to, "bullseye", "aarch64", ["libstdc++6"]))
    platform = ("--platform", "linux-aarch64", f"python={PYTHON}")
    python = once(FOLDER / "python", lambda to: conda(to, *platform)) / "bin" / "python"
    # pip judges a requirement's markers by the Python that runs it, so it misses the last two.
    tools = once(
        FOLDER / "tools", lambda to: pip_install(to, *TOOLS, NVRTC, "exceptiongroup", "tomli")
    )

    # Laid out as a build folder is, which is where the tests look for things.
    package = FOLDER / "package"
    shutil.rmtree(package, ignore_errors=True)
    pip_install(package, "--no-deps", wheel)
    (package / "nvidia").symlink_to(tools / "nvidia")
    shutil.copytree(build / "stub_driver", FOLDER / "stub_driver", dirs_exist_ok=True)
    command = package / "tenon" / "bin" / "tenon"
    emulate(command.rename(command.with_suffix(".aarch64")), system, command)

    unit_tests = emulate(build / "tests" / "unit_tests", system, FOLDER / "unit_tests")
    pytest = [emulate(python, system, python.with_name("emulated")), "-m", "pytest", "-q"]
    environment = os.environ | {
        "PYTHONPATH": f"{package}:{tools}",
        "TENON_CACHE_DIR": str(FOLDER / "cache"),
    }
    runs = ([unit_tests, "--gtest_brief=1"], [*pytest, "--device=cpu", *(sys.argv[1:] or TESTS)])
    sys.exit(any([subprocess.call(words, cwd=ROOT, env=environment) for words in runs]))


if __name__ == "__main__":
    main()
