"""The package as users get it."""

import os
import subprocess
import sys

import pytest

from models import DATA, ROOT

MODEL = DATA / "cases" / "valid" / "generator_conv3d" / "model.onnx"

CMAKE_LISTS = """
cmake_minimum_required(VERSION 3.22)
project(client CXX)
find_package(Tenon REQUIRED)
add_executable(client client.cpp)
target_link_libraries(client PRIVATE Tenon::tenon)
"""

CLIENT = """
#include <tenon/tenon.h>
#include <iostream>
int main(int, char** argv) { std::cout << tenon::build(argv[1]).outputs().at(0).name; }
"""


@pytest.mark.full_size
def test_pip_gives_the_module_the_command_and_the_cmake_package(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    # ccache tells compilers apart by name, and pip would choose g++ where CMake chooses c++.
    environment.setdefault("CXX", "c++")

    def run(*command):
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run(sys.executable, "-m", "venv", "venv")
    # A build folder beside the others lets ccache supply most objects.
    run(
        "venv/bin/pip",
        "install",
        ROOT,
        f"--config-settings=build-dir={ROOT}/build/wheel",
        "--config-settings=cmake.args=--fresh",
    )
    assert "modelOutput" in run("venv/bin/tenon", "run", MODEL)
    package = run("venv/bin/python", "-c", "import tenon; print(tenon.__path__[0], end='')")
    (tmp_path / "CMakeLists.txt").write_text(CMAKE_LISTS)
    (tmp_path / "client.cpp").write_text(CLIENT)
    run("cmake", "-S", ".", "-B", "out", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={package}")
    run("cmake", "--build", "out")
    assert run("out/client", MODEL) == "modelOutput"
