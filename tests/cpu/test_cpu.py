"""The choice of instructions and kernels on the CPU, and the short way through Python."""

import gc
import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import accuracy
import tenon
from graphs import convolve
from kernels import count, forcing, kernels_of
from models import DATA, ROOT, Graph

#: The processor's flag, and the names that Highway may have for the level.
LEVELS = {
    "baseline": ("sse2", ("SCALAR", "EMU128", "SSE2")),
    "sse4": ("sse4_2", ("SSE4",)),
    "avx2": ("avx2", ("AVX2",)),
    "avx2_vnni": ("avx_vnni", ("AVX2",)),
    "avx512": ("avx512bw", ("AVX3",)),
    "avx512_vnni": ("avx512_vnni", ("AVX3",)),
}
MODEL = DATA / "cases" / "valid" / "detector_two_heads" / "model.onnx"


def python_at(level, *arguments):
    """A process chooses its instructions once."""
    environment = os.environ | {"TENON_CPU_LEVEL": level}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def open_at(level):
    program = "import sys, tenon; print(tenon.build(sys.argv[1]).session('cpu').device_name)"
    return python_at(level, "-c", program, MODEL)


@pytest.mark.parametrize("level", LEVELS)
def test_each_level_of_instructions(level):
    flag, names = LEVELS[level]
    if platform.machine() != "x86_64" or flag not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip(f"this processor lacks {level}")
    assert open_at(level).stdout.strip().endswith(names)
    names = ["compiler/test_quantized", "compiler/test_zero_points"]
    if not level.endswith("vnni"):
        names += ["cpu/test_cpu_kernels", "compiler/test_graphs", "robustness/test_outliers"]
    files = [f"tests/{name}.py" for name in names]
    done = python_at(level, "-m", "pytest", "-q", "-pno:cacheprovider", "--device=cpu", *files)
    assert done.returncode == 0, done.stdout[-4000:]


def test_an_unknown_level_is_refused():
    assert (
        "is 'mmx', but must be one of baseline, sse4, avx2, avx2_vnni, avx512"
        in open_at("mmx").stderr
    )


@pytest.mark.parametrize(
    ("wish", "kernel"),
    [("", "winograd"), ("-winograd", "panels"), ("pan", "panels"), ("-win,-pan,-one", "reference")],
)
def test_kernels_can_be_chosen(wish, kernel):
    g = Graph()
    model, feed = g.finish(convolve(g, g.input(1, 24, 26, 26), 24, 24, 3, 3)), g.feed()
    with forcing(wish) as ran:
        session = tenon.build(model).session("cpu")
        ran += kernels_of(session, feed)
    assert count(kernel, ran) == 1
    assert (
        accuracy.error(session.run(feed), accuracy.Oracle(model).run(feed))
        <= accuracy.LIMITS["fp32"]
    )


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32, np.int64, np.float16, np.float64])
def test_outputs_are_arrays_of_their_own(dtype, shape):
    g = Graph()
    model, feed = g.finish(g.Identity(g.input(*shape, dtype=dtype))), g.feed()
    [result] = tenon.build(model).session("cpu").run(feed).values()
    gc.collect()
    assert type(result) is np.ndarray and result.flags.writeable
    assert not np.shares_memory(result, feed["x0"])
    np.testing.assert_array_equal(result, feed["x0"], strict=True)


def test_arrays_that_need_a_copy_give_the_same():
    g = Graph()
    session = tenon.build(g.finish(g.Neg(g.input(2, 3)))).session("cpu")
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    unaligned = np.frombuffer(b"." + x.tobytes(), np.float32, offset=1).reshape(2, 3)
    for given in (x, np.asfortranarray(x), x.astype(">f4"), x.repeat(2, 1)[:, ::2], unaligned):
        np.testing.assert_array_equal(*session.run({"x0": given}).values(), -x)
    with pytest.raises(tenon.Error, match=r"must be float32\[2, 3\], but is int32"):
        session.run({"x0": x.astype(np.int32)})


def test_a_new_plan_keeps_only_the_steps_that_are_unchanged():
    """From run to run, only a view's strides, a slice's start or the arena's layout changes."""
    g = Graph()
    x, growing, start = g.input(4, "wide"), g.input("length"), g.input(1, dtype=np.int64)
    viewed = g.MatMul(g.Slice(x, [0], [8], [1]), g.weight(8, 5))
    moved = g.Reshape(g.Slice(g.input(4, 20), start, g.Add(start, [5]), [1]), [4, 5])
    shifted = g.Add(g.Softmax(moved), g.ReduceMax(g.Softmax(g.Softmax(growing))))
    model = g.finish(g.Softmax(viewed), g.Softmax(shifted))
    session, oracle = tenon.build(model).session("cpu"), accuracy.Oracle(model)
    for wide, length, first in [(8, 3, 0), (11, 3, 0), (11, 3, 6), (11, 900, 6), (8, 3, 0)]:
        feed = g.feed(wide=wide, length=length) | {start: np.array([first])}
        assert accuracy.error(session.run(feed), oracle.run(feed)) < 1e-6


def test_the_benchmark_of_recurrent_layers_prints_a_ratio():
    options = "--cells gru --units 8 --batches 2 --directions 2 --threads 1 --rounds 1"
    command = [sys.executable, ROOT / "bench" / "cpu_recurrent.py", *options.split()]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    assert lines[-3].startswith("| gru | 2 | 2 | ") and lines[-1].startswith("Least ")


def test_the_benchmark_compares_the_runtimes():
    command = [sys.executable, ROOT / "bench" / "cpu.py", "one_node", "--threads=1", "--rounds=1"]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    assert lines[-1].startswith("One node") and ", ONNX Runtime " in lines[-1]
