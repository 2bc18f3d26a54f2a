"""The package as users get it."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import tenon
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


@pytest.fixture
def run(tmp_path):
    """Runs a command beside a new virtual environment, away from the checkout's package."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    # ccache tells compilers apart by name, and pip would choose g++ where CMake chooses c++.
    environment.setdefault("CXX", "c++")
    environment["ORT_DISABLE_TELEMETRY"] = "1"

    def run(*command, status=0):
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr if status else done.stdout

    run(sys.executable, "-m", "venv", "venv")
    return run


def check_installation(run, folder):
    """Gives the package's folder."""
    assert "modelOutput" in run("venv/bin/tenon", "run", MODEL)
    run("venv/bin/tenon", "doctor")
    package = Path(run("venv/bin/python", "-c", "import tenon; print(tenon.__path__[0], end='')"))
    for command in ("venv/bin/tenon", package / "bin" / "tenon"):
        refusal = run(command, "serve", MODEL, status=1)
        assert re.search(rf"{re.escape(str(folder))}/venv/bin/python.* 'tenon-rt\[serve]'", refusal)
    (folder / "CMakeLists.txt").write_text(CMAKE_LISTS)
    (folder / "client.cpp").write_text(CLIENT)
    run("cmake", "-S", ".", "-B", "out", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={package}")
    run("cmake", "--build", "out")
    assert run("out/client", MODEL) == "modelOutput"
    check_tensorrt_names(run, folder)
    return package


@pytest.mark.full_size
def test_pip_installs_from_git(run, tmp_path):
    # A repository of the files as they are now, committed or not.
    git = ["git", f"--git-dir={tmp_path}/tenon.git", f"--work-tree={ROOT}"]
    run("git", "init", "--bare", "tenon.git")
    run(*git, "add", "--all")
    run(*git, "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "All")
    # A build folder as deep as the others lets ccache supply most objects.
    source = f"git+file://{tmp_path}/tenon.git"
    run("venv/bin/pip", "install", source, "--config-settings=build-dir=build/wheel")
    check_installation(run, tmp_path)


SYSTEM_LIBRARIES = r"lib(c|m|dl|pthread|rt|z|gcc_s|stdc\+\+)\.so\.\d"

BESIDE = """
import importlib, sys
sys.path.append(sys.argv[1])
modules = {name: importlib.import_module(name) for name in sys.argv[3:]}
import numpy as np

engine = modules["tenon"].build(sys.argv[2])
assert modules["tenon"].__file__.startswith(sys.prefix)
feed = {port.name: np.ones([abs(size) for size in port.shape], port.dtype) for port in engine.inputs}
found = engine.session("cpu", threads=2).run(feed)["modelOutput"]
if torch := modules.get("torch"):
    assert (torch.ones(512, 512) @ torch.ones(512, 512)).mean() == 512
    expected = found
else:
    (expected,) = modules["onnxruntime"].InferenceSession(sys.argv[2]).run(None, feed)
again = engine.session("cpu", threads=2).run(feed)["modelOutput"]
np.testing.assert_allclose(again, expected, atol=1e-4)
"""


def neighbours():
    """Where each is installed. `make pretrained` leaves a PyTorch in its own environment."""
    specs = filter(None, map(find_spec, ("onnxruntime", "torch")))
    exported = ROOT.glob(f"build/exporter/lib/python3.{sys.version_info.minor}/*/torch")
    return {"torch": path.parent for path in exported} | {
        spec.name: Path(spec.origin).parents[1] for spec in specs
    }


@pytest.mark.full_size
def test_the_wheel_is_self_contained_and_works_beside_others(run, tmp_path):
    pytest.importorskip("auditwheel")
    wheel = run(sys.executable, ROOT / "scripts" / "build_wheel.py", "--output", "dist").strip()
    run("venv/bin/pip", "install", wheel)
    package = check_installation(run, tmp_path)
    for binary in [*package.rglob("*.so"), package / "bin/tenon", package / "compat/bin/trtexec"]:
        for name, path in re.findall(r"(\S+) => (.*)", run("ldd", binary)):
            assert path.startswith(str(tmp_path)) or re.fullmatch(SYSTEM_LIBRARIES, name), binary
    for other, folder in neighbours().items():
        for order in (("tenon", other), (other, "tenon")):
            run("venv/bin/python", "-B", "-c", BESIDE, folder, MODEL, *order)


def test_the_libraries_export_only_their_api():
    libraries = list(Path(tenon.__file__).parent.glob("**/lib/lib[nt][ve]*.so"))
    assert len(libraries) >= 5
    inner = "ir|onnx|passes|engine|runtime|cpu|cuda"
    for library in libraries:
        table = subprocess.check_output(["nm", "-DCj", "--defined-only", library], text=True)
        for symbol in table.splitlines():
            name = re.sub(r"^[\w -]+ (for|to) ", "", symbol)
            is_ours = re.match(rf"(\S+ )?(tenon::(?!({inner})::)|nvinfer1::|nvonnxparser::)", name)
            assert is_ours or re.fullmatch(r"\w+", name), f"{library.name} exports {symbol}"
