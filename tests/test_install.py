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

# As the FindTensorRT modules of many projects do.
TENSORRT_CMAKE_LISTS = """
cmake_minimum_required(VERSION 3.22)
project(client CXX)
find_path(headers NvInfer.h REQUIRED)
find_library(nvinfer nvinfer REQUIRED)
find_library(parser nvonnxparser HINTS $ENV{TensorRT_ROOT}/lib NO_DEFAULT_PATH REQUIRED)
file(STRINGS ${headers}/NvInferVersion.h major REGEX "define NV_TENSORRT_MAJOR")
message(STATUS "${major}")
add_executable(client %s)
target_include_directories(client PRIVATE ${headers})
target_link_libraries(client PRIVATE ${nvinfer} ${parser})
"""


def check_tensorrt_names(run, folder):
    def in_shell(script):
        return run("sh", "-c", f'eval "$(venv/bin/tenon env --trt 8)" && {script}')

    finds = "import importlib.util as u; print(u.find_spec('tensorrt') is not None)"
    assert run("venv/bin/python", "-c", finds) == "False\n"
    assert not (folder / "venv" / "bin" / "trtexec").exists()
    assert (
        in_shell("venv/bin/python -c 'import tensorrt; print(tensorrt.__version__)'") == "8.6.1\n"
    )
    assert "PASSED" in in_shell(f"trtexec --onnx='{MODEL}' --duration=0 --saveEngine=a.engine")
    source = ROOT / "tests" / "tensorrt_layer" / "clients" / "report_c.cpp"
    (folder / "CMakeLists.txt").write_text(TENSORRT_CMAKE_LISTS % source)
    assert "#define NV_TENSORRT_MAJOR 8\n" in in_shell("cmake -S . -B trt -G Ninja")
    (folder / "input_0.bin").write_bytes(bytes(2000))
    assert in_shell(f"cmake --build trt >&2 && trt/client '{MODEL}' .") == "built a plan\n"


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
    check_tensorrt_names(run, tmp_path)
