"""Several threads on one engine or one step. `make races` runs these under ThreadSanitizer."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import accuracy
import operator_cases
from graphs import GRAPHS, SIZES, attend, convolve, dense
from models import PROGRAMS, STUB_DRIVER, Graph, open_session

SANITIZED = os.environ.get("TENON_RACES")


def run_program(folder, makers, name, *arguments, **settings):
    paths = [folder / f"{number}.onnx" for number in range(len(makers))]
    for path, make in zip(paths, makers, strict=True):
        graph = Graph()
        path.write_bytes(graph.finish(*make(graph)))
    programs = Path(SANITIZED, "package", "test_programs") if SANITIZED else PROGRAMS
    command = [programs / name, *arguments, *paths]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:6000]
    return done.stdout


def race(folder, makers, device, **settings):
    printed = run_program(folder, makers, "races", device, **settings)
    assert printed == "finished\n"


def test_threads_share_engines_and_sessions(device, tmp_path):
    makers = [GRAPHS[name] for name in ("residual_block", "rows", "size_found_on_the_device")]
    race(tmp_path, [*makers, operator_cases.nested_loops], device)


@pytest.mark.skipif(not STUB_DRIVER.exists(), reason="needs a build with CUDA's headers")
def test_threads_share_the_gpus_planner(tmp_path):
    settings = {"LD_LIBRARY_PATH": str(STUB_DRIVER), "TENON_KERNELS": "-cublas,-cudnn,mma"}
    race(tmp_path, [GRAPHS["residual_block"]], "cuda", **settings)


def image_steps(g):
    x = g.Relu(convolve(g, g.input(1, 20, 45, 50), 20, 37, 3, 3, pads=[1] * 4))
    x = convolve(g, x, 37, 37, 3, 3, group=37)
    x = convolve(g, x, 37, 37, 3, 3, group=37, dilations=[2, 2])
    x = g.MaxPool(convolve(g, x, 37, 70, 2, 2), kernel_shape=[2, 2])
    x = g.Resize(x, "", np.float32([1, 1, 1.5, 2]), mode="linear")
    return g.Concat(x, g.Tanh(x), axis=3), g.Tanh(g.ReduceMean(x, [2, 3]))


def sequence_steps(g):
    x = attend(g, g.input(2, 131, 96), 3, 32)
    x = g.LayerNormalization(dense(g, x, 96, 401), g.weight(401), g.weight(401))
    return x, g.Gemm(g.input(45, 131), g.input(401, 131), transB=1)


def test_threads_share_the_steps_of_a_run(tmp_path):
    kernels = run_program(tmp_path, [image_steps, sequence_steps], "team_races").splitlines()
    assert set(kernels) >= {
        *("winograd", "panels", "panels of the input", "depthwise", "depthwise, sliding", "pool"),
        *("resize", "concat", "transpose", "tiles", "sums, tiles", "rows", "attention"),
    }


def assert_repeats(model, feed, device, precision):
    """A second session takes the first one's choices from the cache."""
    session = open_session(model, device, precision)
    first = session.run(feed)
    for again in [session] * 5 + [open_session(model, device, precision)]:
        for name, output in again.run(feed).items():
            assert output.tobytes() == first[name].tobytes(), name
    return first


@pytest.mark.parametrize("name", GRAPHS)
def test_every_run_gives_the_same_bits(name, device):
    graph = Graph()
    model = graph.finish(*GRAPHS[name](graph))
    assert_repeats(model, graph.feed(**SIZES[0]), device, "fp16")


def test_updates_that_collide_take_effect_in_order(device):
    g = Graph()
    rows, updates = g.input("n", 1, dtype=np.int64), g.input("n", 5)
    model = g.finish(
        *(g.ScatterND(g.input(3, 5), rows, updates, reduction=how) for how in ("none", "add"))
    )
    feed = g.feed(n=20000)
    replaced, added = assert_repeats(model, feed, device, "fp32").values()
    for row in range(3):
        np.testing.assert_array_equal(replaced[row], feed["x1"][feed["x0"][:, 0] == row][-1])
    np.add.at(feed["x3"], feed["x0"][:, 0], feed["x1"])
    assert accuracy.error({"sum": added}, {"sum": feed["x3"]}) < 1e-4
