"""Builds a wheel that holds every library it needs but the C and C++ runtimes and NVIDIA's.

auditwheel gives those libraries names of their own, so they cannot clash with another package's.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import distribution
from pathlib import Path

import nanobind

from interpreters import find_python

ROOT = Path(__file__).resolve().parents[1]
#: As deep as the other build folders, so that ccache shares their objects.
BUILD = ROOT / "build" / "wheel"
#: Debian's packages of the libraries that are only headers, and so are compiled into Tenon's own.
COMPILED_IN = (
    "libcli11-dev",
    "libflatbuffers-dev",
    "libprotozero-dev",
    "libxxhash-dev",
    "nlohmann-json3-dev",
)


def run(*command: str | Path) -> str:
    # ccache tells compilers apart by name, and pip would choose g++ where CMake chooses c++.
    environment = {"CXX": "c++", **os.environ}
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
    environment.pop("PYTHONPATH", None)
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{done.stdout}{done.stderr}\nfailed: {' '.join(map(str, command))}")
    return done.stdout


def compile_wheel(python: str, folder: Path) -> Path:
    run(
        *(python, "-m", "pip", "wheel", ROOT, "--no-deps", "-w", folder),
        f"--config-settings=build-dir={BUILD}",
        "--config-settings=cmake.args=--fresh",
        # pip's own copy is in a new folder each time, where ccache would not know it.
        f"--config-settings=cmake.define.nanobind_DIR={nanobind.cmake_dir()}",
    )
    if "-DTENON_WITH_CUDA" not in (BUILD / "compile_commands.json").read_text():
        print("CUDA's headers were not found, so this wheel is CPU-only.", file=sys.stderr)
    return next(folder.glob("*.whl"))


def add_licences(tree: Path) -> None:
    """Debian keeps the terms of each library in its package's folder of documents."""
    licences = next(tree.glob("*.dist-info")) / "licenses"
    names = [re.sub(r"-[0-9a-f]{8}(?=\.so)", "", path.name) for path in tree.glob("*.libs/*")]
    bundled = [run("dpkg-query", "--search", f"*/{name}").split(":")[0] for name in names]
    for package in (*bundled, *COMPILED_IN):
        shutil.copy(f"/usr/share/doc/{package}/copyright", licences / package)
    (licences / "nanobind").write_text(distribution("nanobind").read_text("licenses/LICENSE") or "")
    # Those files refer to these.
    for name in ("GPL-3", "Apache-2.0"):
        shutil.copy(f"/usr/share/common-licenses/{name}", licences)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", help="the version to build for, such as 3.12, if not this one")
    parser.add_argument("--output", type=Path, default=ROOT / "build" / "dist")
    arguments = parser.parse_args()
    python = find_python(arguments.python) if arguments.python else sys.executable
    arguments.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        plain = compile_wheel(python, work / "plain")
        run(sys.executable, "-m", "auditwheel", "repair", plain, "-w", work / "repaired")
        repaired = next(work.glob("repaired/*.whl"))
        run(sys.executable, "-m", "wheel", "unpack", repaired, "-d", work / "unpacked")
        tree = next(work.glob("unpacked/*"))
        add_licences(tree)
        run(sys.executable, "-m", "wheel", "pack", tree, "-d", arguments.output)
        print(arguments.output / repaired.name)


if __name__ == "__main__":
    main()
