"""What a Jetson needs: CUDA 11.4's driver, memory shared with the host, and kernels from elsewhere.

No Jetson is at hand, so the emulator and the stub driver pose as one.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tenon
from graphs import convolve, dense
from kernels import nvrtc_folder
from models import ROOT, STUB_DRIVER, Graph
from shims import compile_library
from stub import run_on_stub

EMULATOR = STUB_DRIVER.with_name("emulator")

pytestmark = pytest.mark.skipif(not EMULATOR.exists(), reason="needs a build with NVRTC")


def run_emulated(script, folder, *arguments, **settings):
    usual = {
        "LD_LIBRARY_PATH": str(EMULATOR),
        "PYTHONPATH": os.pathsep.join([*sys.path, str(ROOT / "tests" / "support")]),
        "TENON_CACHE_DIR": str(folder / "cache"),
        "TENON_KERNELS": "-cublas,-cudnn",
        "TENON_GUARDS": "0",
        "EMULATED_ARCHITECTURE": "87",
        "EMULATED_MULTIPROCESSORS": "8",
        "EMULATED_INTEGRATED": "1",
    }
    command = [sys.executable, "-c", script, *arguments]
    environment = os.environ | usual | settings
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def release_of_each_function():
    """By symbol, from CUDA's own header. A second version's name ends in _v2."""
    cache = (STUB_DRIVER.parent / "CMakeCache.txt").read_text()
    header = Path(re.search(r"TENON_cuda_DIR:PATH=(.*)", cache)[1], "cudaTypedefs.h").read_text()
    versions = {}
    for name, release in re.findall(r"\*PFN_(\w+?)_v(\d{4,})\)", header):
        versions.setdefault(name, set()).add(int(release))
    return {
        name + (f"_v{index + 1}" if index else ""): release
        for name, releases in versions.items()
        for index, release in enumerate(sorted(releases))
    }


@pytest.fixture(scope="module")
def driver_11_4(tmp_path_factory):
    """The folder of an emulator that has only the functions that CUDA 11.4 had."""
    folder = tmp_path_factory.mktemp("driver")
    whole = EMULATOR / "libcuda.so.1"
    releases = release_of_each_function()
    source = f"""#include <dlfcn.h>
        static void* whole = dlopen("{whole}", RTLD_NOW | RTLD_DEEPBIND);\n"""
    for symbol in subprocess.check_output(
        ["nm", "-Dj", "--defined-only", whole], text=True
    ).split():
        name = symbol if releases.get(symbol, 0) <= 11040 else symbol.removesuffix("_v2")
        if releases.get(name, 99999) <= 11040:
            source += f"""extern "C" void* find_{name}() {{ return dlsym(whole, "{symbol}"); }}
                extern "C" int {name}() __attribute__((ifunc("find_{name}")));\n"""
    assert "cuLaunchKernel(" in source and "cuLaunchKernelEx(" not in source
    return compile_library(folder / "libcuda.so.1", source, "-ldl").parent


RUN_MODELS = """
import sys
from graphs import convolve
from kernels import count, kernels_of
from models import Graph, assert_matches
from recurrent_graphs import add_layer
graph = Graph()
x = graph.Relu(convolve(graph, graph.input(1, 16, 9, 9), 16, 16, 3, 3))
outputs = [graph.Softmax(x), *add_layer(graph, "gru", 300, "forward")]
feeds = [graph.feed(n=2, h=3, w=2) for _ in range(3)]
ran = kernels_of(assert_matches(graph.finish(*outputs), feeds, "cuda", "fp16"), feeds[0])
assert count("mma", ran) and count("recurrent grid", ran), ran
"""


@pytest.mark.parametrize(("architecture", "later"), [(72, 75), (87, 88)])
def test_a_model_runs_with_jetpack_5(architecture, later, driver_11_4, tmp_path):
    """A GPU that poses as an older one gets PTX, which the emulator needs."""
    done = run_emulated(
        RUN_MODELS,
        tmp_path,
        LD_LIBRARY_PATH=str(driver_11_4),
        TENON_LIBRARY_PATH=nvrtc_folder(11),
        TENON_KERNELS="mma 64x64,recurrent grid",
        TENON_ARCHITECTURE=str(architecture),
        EMULATED_ARCHITECTURE=str(later),
        EMULATED_MULTIPROCESSORS="16",
        EMULATED_DRIVER="11040",
    )
    assert done.stderr == ""


RUN_ON_PINNED_MEMORY = """
import ctypes, numpy as np, tenon
from models import Graph
driver = ctypes.CDLL("libcuda.so.1")
def pinned(count):
    address = ctypes.POINTER(ctypes.c_float)()
    driver.cuMemHostAlloc(ctypes.byref(address), ctypes.c_size_t(4 * count), 0)
    return np.ctypeslib.as_array(address, [count])
graph = Graph()
session = tenon.build(graph.finish(graph.Neg(graph.input(1000)))).session("cuda")
x, y = pinned(1000), pinned(1000)
x[:] = np.arange(1000)
session.enqueue({"x0": x}, {"Neg0.0": y})
session.synchronize()
assert (y == -np.arange(1000)).all()
print(driver.emulated_copied_bytes())
"""


@pytest.mark.parametrize(("integrated", "copied"), [(1, 0), (0, 8000)])
def test_an_integrated_gpu_uses_pinned_memory_in_place(integrated, copied, tmp_path):
    done = run_emulated(RUN_ON_PINNED_MEMORY, tmp_path, EMULATED_INTEGRATED=str(integrated))
    assert int(done.stdout) == copied


HOLD_WEIGHTS = """
import pathlib, re, numpy as np, tenon
def megabytes():
    return int(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10
def files():
    return open("/proc/self/maps").read().count("cache/kernels/#")
rows = {"x0": np.array([0, 12345, 39999])}
tenon.load("model.engine").session("cuda").run(rows)  # NVRTC's own memory is not to count.
assert files() == 0
before = megabytes()
engine = tenon.load("model.engine")
session = engine.session("cuda")
(on_gpu,) = session.run(rows).values()
print(megabytes() - before)
saved = pathlib.Path("model.engine").read_bytes()
pathlib.Path("model.engine").write_bytes(b"")
assert (on_gpu == rows["x0"][:, None] + np.arange(500)).all() and engine.serialize() == saved
"""


@pytest.mark.parametrize(
    ("settings", "copies", "warning"),
    [
        ({}, 1, ""),
        ({"EMULATED_INTEGRATED": "0"}, 2, ""),
        ({"TENON_CACHE_DIR": "model.engine"}, 2, "the weights take memory twice"),
    ],
    ids=["integrated", "discrete", "no cache"],
)
def test_an_integrated_gpu_holds_the_weights_once(settings, copies, warning, tmp_path):
    """The emulator's memory is the process's, as a Jetson's is."""
    graph = Graph()
    table = np.add.outer(np.arange(40000), np.arange(500)).astype(np.float32)
    model = graph.finish(graph.Gather(table, graph.input(3, dtype=np.int64)))
    tenon.build(model).save(tmp_path / "model.engine")
    done = run_emulated(HOLD_WEIGHTS, tmp_path, **settings)
    assert round(int(done.stdout) / (table.nbytes >> 20)) == copies
    assert warning in done.stderr and bool(warning) == bool(done.stderr)


@pytest.fixture
def board(command, tmp_path):
    """Runs the command on an Orin, whose report and a model are in the folder."""
    graph = Graph()
    x = graph.Relu(convolve(graph, graph.input("n", 8, 6, 6), 8, 8, 3, 3))
    model = graph.finish(graph.Softmax(dense(graph, graph.Flatten(x), 128, 10)))
    hints = {"x0": [(n, 8, 6, 6) for n in (1, 1, 4)]}
    tenon.build(model, "fp16", hints).save(tmp_path / "model.engine")

    def run(*words, **settings):
        usual = {"STUB_DRIVER_VERSION": "11040", "TENON_LIBRARY_PATH": nvrtc_folder(11)}
        return run_on_stub(words, tmp_path, 87, **usual, TENON_KERNELS="", **settings)

    # On a driver that runs nothing, the doctor's model gives a wrong result.
    run("sh", "-c", '"$0" doctor --json > board.json; true', command)
    return run


def precompile(command, folder, report):
    words = [command, "precompile", "model.engine", "--for", report, "-o", "kernels from afar"]
    settings = {"TENON_LIBRARY_PATH": nvrtc_folder(11), "TENON_KERNELS": "", "TENON_GUARDS": "0"}
    return subprocess.run(
        words, cwd=folder, env=os.environ | settings, capture_output=True, text=True
    )


def test_a_board_compiles_nothing_that_another_machine_has(board, command, tmp_path):
    done = precompile(command, tmp_path, "board.json")
    assert done.returncode == 0, done.stderr
    cache = tmp_path / "kernels from afar"
    assert os.listdir(cache) == ["kernels"], "times that were never measured must not be kept"
    given = set(os.listdir(cache / "kernels"))
    assert f"holds {len(given)} kernels" in done.stderr and len(given) > 5
    steps = board(command, "inspect", "model.engine", "--device=cuda", TENON_CACHE_DIR=str(cache))
    assert " device " in steps and set(os.listdir(cache / "kernels")) == given


@pytest.mark.parametrize(
    ("topic", "facts", "phrase"),
    [
        ("gpu 0", None, "does not give the name of 'gpu 0'"),
        ("gpu 0", {"architecture": "Orin"}, "as 'Orin'"),
        ("gpu 0", {"architecture": "sm_53"}, "needs sm_70 or later"),
        ("gpu 0", {"architecture": "sm_89"}, "cannot make machine code for sm_89"),
        ("gpu 0", {"multiprocessors": "0"}, "multiprocessors, not 0"),
        ("driver", {"version": "CUDA 10.2"}, "is for CUDA 10.2"),
    ],
)
def test_a_report_that_does_not_describe_a_usable_gpu(topic, facts, phrase, command, tmp_path):
    graph = Graph()
    tenon.build(graph.finish(graph.Neg(graph.input(3)))).save(tmp_path / "model.engine")
    known = {
        "driver": {"version": "CUDA 11.4"},
        "gpu 0": {"name": "Orin", "architecture": "sm_87", "multiprocessors": "8"},
    }
    known[topic] = known[topic] | facts if facts else {}
    findings = {key: {"status": "ok", "summary": "", "facts": known[key]} for key in known}
    (tmp_path / "board.json").write_text(json.dumps({"findings": findings}))
    done = precompile(command, tmp_path, "board.json")
    assert done.returncode == 1 and phrase in done.stderr, done.stderr
