"""Several threads on one engine. `make races` runs these under ThreadSanitizer."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import test_operators
import zoo
from graphs import GRAPHS, SIZES
from models import PROGRAMS, STUB_DRIVER, Graph, open_session

SANITIZED = os.environ.get("TENON_RACES")


def race(folder, makers, device, **settings):
    paths = [folder / f"{number}.onnx" for number in range(len(makers))]
    for path, make in zip(paths, makers, strict=True):
        graph = Graph()
        path.write_bytes(graph.finish(*make(graph)))
    programs = Path(SANITIZED, "package", "test_programs") if SANITIZED else PROGRAMS
    # ThreadSanitizer does not know how OpenMP's own threads wait for each other.
    environment = os.environ | {"OMP_THREAD_LIMIT": "1"} | settings
    done = subprocess.run(
        [programs / "races", device, *paths], env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, "finished\n"), done.stderr[:6000]


def test_threads_share_engines_and_sessions(device, tmp_path):
    makers = [GRAPHS[name] for name in ("residual_block", "rows", "size_found_on_the_device")]
    race(tmp_path, [*makers, test_operators.nested_loops], device)


@pytest.mark.skipif(not STUB_DRIVER.exists(), reason="needs a build with CUDA's headers")
def test_threads_share_the_gpus_planner(tmp_path):
    settings = {"LD_LIBRARY_PATH": str(STUB_DRIVER), "TENON_KERNELS": "-cublas,-cudnn,mma"}
    race(tmp_path, [GRAPHS["residual_block"]], "cuda", **settings)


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
    assert zoo.relative_error({"sum": added}, {"sum": feed["x3"]}) < 1e-4
