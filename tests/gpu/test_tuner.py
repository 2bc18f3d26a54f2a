"""What the tuner picks and keeps, on a fake GPU whose kernels are slow, wrong or failing."""

import json
import os
import subprocess
import sys

import pytest

from models import DATA, ROOT, STUB_DRIVER, Graph
from shims import compile_driver
from stub import run_on_stub

pytestmark = pytest.mark.skipif(
    not STUB_DRIVER.exists(), reason="needs a build with CUDA's headers"
)

RELEASED = DATA / "engines" / "tuned_1"
OUT_OF_MEMORY, OUT_OF_RESOURCES = 2, 701
CUBLAS_NOT_SUPPORTED, CUBLAS_EXECUTION_FAILED = 15, 13

PRELUDE = """
import ctypes, json, sys, threading, numpy as np, tenon, tenon.tensorrt as trt

def plan(session, **sizes):
    inputs = {name: np.zeros(shape, np.float32) for name, shape in sizes.items()}
    return [step.kernel for step in session.plan(inputs).steps if not step.on_host]

def open_and_plan(engine):
    phases = set()
    session = engine.session("cuda", progress=lambda phase, done, total: phases.add(phase))
    kernels = plan(session, **{port.name: port.shape for port in engine.inputs})
    return session, {"kernels": kernels, "tuned": "tuning" in phases}
"""

PLAN = """
path = sys.argv[1]
engine = tenon.load(path) if path.endswith(".engine") else tenon.build(path)
print(json.dumps(open_and_plan(engine)[1]))
"""

BUILD = """
log = trt.Logger(trt.Logger.ERROR)
builder = trt.Builder(log)
network, config = builder.create_network(0), builder.create_builder_config()
config.clear_flag(trt.BuilderFlag.TF32)
cache = config.create_timing_cache(b"")
config.set_timing_cache(cache, False)
assert trt.OnnxParser(network, log).parse_from_file("model.onnx")
open("model.engine", "wb").write(builder.build_serialized_network(network, config))
print(json.dumps(list(json.loads(cache.serialize())["choices"].values())))
"""


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fake_gpu")
    driver = compile_driver(folder, (ROOT / "tests" / "support" / "fake_gpu.cpp").read_text())
    for name in ("libnvrtc.so.13", "libnvrtc-builtins.so.13.99", "libcublasLt.so.13"):
        (folder / name).symlink_to(driver)
    return folder


class Machine:
    """Each call is a new process with the same disk cache. On its product, `tiled` competes with
    two of cuBLASLt's kernels; `dot` is kept out of the race, and so is only the referee.
    """

    def __init__(self, folder, libraries):
        self.folder = folder
        self.settings = {
            "LD_LIBRARY_PATH": str(libraries),
            "TENON_CACHE_DIR": str(folder / "cache"),
            "TENON_GUARDS": "0",
            "TENON_KERNELS": "-dot,-cudnn",
            "STUB_ARCHITECTURE": "90",
            "FAKE_CUBLAS": "130100",
        }
        graph = Graph()
        model = graph.finish(graph.MatMul(graph.input(16, 64), graph.weight(64, 32)))
        (folder / "model.onnx").write_bytes(model)

    def run(self, script, *arguments, kernels=None, **faults):
        settings = {f"FAKE_{name.upper()}": str(value) for name, value in faults.items()}
        settings |= {} if kernels is None else {"TENON_KERNELS": kernels}
        done = subprocess.run(
            [sys.executable, "-c", PRELUDE + script, *arguments],
            cwd=self.folder,
            env=os.environ | self.settings | settings,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stderr
        self.warnings = done.stderr
        return json.loads(done.stdout)

    def choose(self, source="model.onnx", **faults):
        """The product's kernel, and whether that took a trial."""
        found = self.run(PLAN, source, **faults)
        return found["kernels"][0], found["tuned"]

    @property
    def cached(self):
        return len(list(self.folder.glob("cache/tuning/*")))


@pytest.fixture
def machine(tmp_path, libraries):
    return Machine(tmp_path, libraries)


TILED = "tiled 64x64x4"


def test_a_quiet_trial_is_cached(machine):
    assert machine.choose(fastest="cublas#1") == ("cublas#1", True) and not machine.warnings
    assert machine.choose(fastest="tiled") == ("cublas#1", False)


@pytest.mark.parametrize("fault", ["wrong", "lazy"])
@pytest.mark.parametrize(("bad", "good"), [("cublas", TILED), ("tiled", "cublas#0")])
def test_the_faster_of_two_families_loses_by_one_element(bad, good, fault, machine):
    assert machine.choose(fastest=bad, **{fault: bad}) == (good, True)
    assert f"confirms the result of {bad}" in machine.warnings


def test_a_wrong_kernel_without_a_rival_gives_way_to_the_referee(machine):
    for is_new in (True, False):
        assert machine.choose(kernels="-dot,-cublas", wrong="tiled") == ("dot 4x4", is_new)


def test_a_wrong_kernel_does_not_stand_by_for_other_shapes(machine):
    assert machine.run(BUILD, fastest="cublas#0", wrong="tiled") == ["cublas#0||cuBLASLt 13.1.0"]


@pytest.mark.parametrize(
    "faults",
    [
        {"failing": "tiled", "error": OUT_OF_MEMORY, "failures": 1},
        {"failing": "tiled", "error": OUT_OF_MEMORY, "failures": 1000},
        {"failing": "tiled", "error": OUT_OF_RESOURCES, "failures": 1},
        {"failing": "cublas#0", "error": CUBLAS_EXECUTION_FAILED, "failures": 1000},
        {"drift": 1},
    ],
    ids=["once", "no memory", "refused once", "library", "unsteady"],
)
def test_a_disturbed_trial_goes_into_no_cache_or_engine(faults, machine):
    assert machine.run(BUILD, fastest="tiled", **faults) == [] and machine.cached == 0


def test_a_kernel_that_is_always_refused_disturbs_nothing(machine):
    faults = {"failing": "cublas#0", "error": CUBLAS_NOT_SUPPORTED, "failures": 1000}
    assert machine.choose(fastest="cublas", **faults) == ("cublas#1", True) and machine.cached == 1


BESIDE_A_BUSY_SESSION = """
def interrupt():
    while pending:
        thread = threading.Thread(target=pending.pop().run, args=[{"x0": np.ones((16, 64), "f")}])
        thread.start()
        thread.join()

pending = [tenon.load(sys.argv[1]).session("cuda")]
plan(pending[0], x0=(16, 64))
hook = ctypes.CFUNCTYPE(None)(interrupt)
ctypes.CDLL("libcuda.so.1").fake_on_launch(hook)
outcomes = [open_and_plan(tenon.build("model.onnx")) for _ in range(2)]
print(json.dumps([found for _, found in outcomes]))
"""


def test_a_trial_beside_another_sessions_run_serves_only_its_process(machine):
    machine.run(BUILD, fastest="tiled")
    machine.settings["TENON_CACHE_DIR"] += "/empty"
    first, second = machine.run(BESIDE_A_BUSY_SESSION, "model.engine", fastest="cublas#1")
    assert (first["tuned"], second["tuned"]) == (True, False)
    assert first["kernels"] == second["kernels"] == ["cublas#1"]
    assert not any(machine.folder.glob("cache/empty/tuning/*"))


WHILE_ANOTHER_WAITS = """
def stall(phase, done, total):
    if phase == sys.argv[1] and not found:
        for other in (engine, tenon.build("model.onnx")):
            work = lambda: found.append(open_and_plan(other)[1]["kernels"])
            thread = threading.Thread(target=work)
            thread.start()
            thread.join()

engine, found = tenon.build("model.onnx"), []
found.append(plan(engine.session("cuda", progress=stall), x0=(16, 64)))
print(json.dumps(found))
"""


@pytest.mark.parametrize("phase", ["finding kernels", "compiling kernels", "tuning"])
def test_sessions_plan_while_another_is_in_the_middle_of_it(phase, machine):
    assert machine.run(WHILE_ANOTHER_WAITS, phase, fastest="tiled") == [[TILED]] * 3


@pytest.mark.parametrize("source", ["model.onnx", "model.engine"])
def test_a_librarys_kernel_is_tried_again_in_another_release(source, machine):
    assert machine.run(BUILD, fastest="cublas#1") == [f"cublas#1|{TILED}|cuBLASLt 13.1.0"]
    assert machine.choose(source) == ("cublas#1", False)
    for is_new in (True, False):
        found = machine.choose(source, cublas=130200, fastest="cublas", wrong="cublas#1")
        assert found == ("cublas#0", is_new)
    assert machine.choose(source) == ("cublas#1", False)


@pytest.mark.parametrize("source", ["model.onnx", "model.engine"])
def test_installing_a_library_takes_effect(source, machine):
    machine.run(BUILD, cublas=0)
    assert machine.choose(source, cublas=0) == (TILED, False) and "pip install" in machine.warnings
    assert machine.choose(source, fastest="cublas#1") == ("cublas#1", True)


def test_a_cached_own_kernel_meets_a_new_library_but_an_engines_stands(machine):
    assert machine.run(BUILD, fastest="tiled") == [TILED]
    machine.settings["TENON_LIBRARY_PATH"] = str(machine.folder)
    (machine.folder / "libcublasLt.so.13.2").write_text("")
    assert machine.choose("model.engine", fastest="cublas#1") == (TILED, False)
    assert machine.choose(fastest="cublas#1") == ("cublas#1", True)


def test_a_released_engines_tuning_serves_each_step_that_has_gained_no_kernel(tmp_path):
    """It was tuned on the stub, with a clock that favoured each step's last candidate. This clock
    favours the first.
    """
    command = [sys.executable, "-c", PRELUDE + PLAN, RELEASED / "families.engine"]
    found = json.loads(run_on_stub(command, tmp_path, TENON_CACHE_DIR=str(tmp_path)))
    stored = {"depthwise 1x8", "reduce 1x64", "rows 512"}
    others = [kernel for kernel in found["kernels"] if kernel not in {"pointwise", *stored}]
    assert stored <= set(found["kernels"])
    assert found["tuned"] and len(others) == 4 and all(k.startswith("hopper") for k in others)


@pytest.mark.parametrize(
    ("fastest", "second", "wrong", "kernel"),
    [
        ("dot_", "cublas#1", "none", "cublas#1"),
        ("cublas#1", "tiled_", "cublas#1", TILED),
        ("tiled_", "cublas#1", "none", TILED),
    ],
)
def test_a_released_engines_library_meets_only_its_stored_rival(
    fastest, second, wrong, kernel, machine
):
    """The release timed a library inside a graph, where it cost less than it does between two."""
    for is_new in (True, False):
        found = machine.choose(
            RELEASED / "library.engine", kernels="", fastest=fastest, second=second, wrong=wrong
        )
        assert found == (kernel, is_new)
