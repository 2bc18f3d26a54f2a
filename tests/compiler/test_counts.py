"""What follows NonZero, Compress, Unique and NonMaxSuppression. A GPU does it on padded tensors."""

import subprocess
import sys

import numpy as np
import pytest

import accuracy
import tenon
from kernels import kernels_in
from models import STUB_DRIVER, Graph, open_session
from stub import run_on_stub

LAST = 2**63 - 1


def chosen(g, x, column=0):
    """The positions of the rows of `x` that are positive in a column."""
    return g.Reshape(g.NonZero(g.Greater(g.Gather(x, column, axis=1), 0.0)), [-1])


def rows(g, x, column=0):
    return g.Gather(x, chosen(g, x, column))


def length(g, x):
    return g.Slice(g.Shape(x), [0], [1])


def best_boxes(g, x, limit):
    boxes = g.Unsqueeze(g.Slice(x, [0], [4], [1]), [0])
    scores = g.Unsqueeze(g.Transpose(g.Slice(x, [0], [2], [1])), [0])
    return g.Gather(g.NonMaxSuppression(boxes, scores, [limit], [0.3], [0.0]), 2, axis=1)


def detector(g, x):
    kept = g.Slice(best_boxes(g, x, 10), [0], [15])
    found = g.Gather(x, kept)
    return g.Concat(g.Sigmoid(found), g.Unsqueeze(g.Cast(kept, to=1), [1]), axis=1), kept


def filter_then_suppress(g, x):
    passed = rows(g, x, 2)
    return [g.Gather(passed, best_boxes(g, passed, LAST))]


def coordinates(g, x):
    places = g.NonZero(g.Greater(x, 0.5))
    return places, g.GatherND(x, g.Transpose(places))


def layers(g, x):
    hidden = g.Relu(
        g.MatMul(g.Compress(x, g.Greater(g.Gather(x, 0, axis=1), 0.0), axis=0), g.weight(6, 8))
    )
    regrouped = g.Reshape(g.Reshape(g.Transpose(hidden), [-1, 2]), [2, -1, 2])
    return g.Softmax(hidden), g.Reshape(hidden, [-1, 2]), g.Transpose(hidden), regrouped


def totals(g, x):
    found = rows(g, x)
    count = g.Cast(length(g, found), to=1)
    return g.Div(g.ReduceSum(found, [0]), g.Add(count, 1.0)), g.CumSum(found, 0), g.Shape(found)


def joined(g, x):
    return [g.Concat(rows(g, x), g.weight(2, 6), rows(g, x, 1), rows(g, x, 2), axis=0)]


def ranked(g, x):
    scores = g.Gather(rows(g, x), 1, axis=1)
    k = g.Min(g.Shape(scores), [5])
    return *g.TopK(scores, k, outputs=2), g.TopK(scores, g.Shape(scores), outputs=2, largest=0)[1]


def assigned(g, x):
    places = g.Unsqueeze(chosen(g, x), [1])
    return g.ScatterND(x, places, g.Neg(rows(g, x))), g.ScatterND(
        x, places, rows(g, x), reduction="add"
    )


def distinct(g, x):
    labels = g.Cast(g.Mul(g.Gather(rows(g, x), 1, axis=1), 3.0), to=7)
    return g.Unique(labels, outputs=4, sorted=0)


def integer_quotients(g, x):
    """The padding holds position 0, whose divisor may be 0."""
    divisors = g.Cast(g.Ceil(g.Relu(g.Gather(rows(g, x), 0, axis=1))), to=7)
    return [g.Div(g.Expand([100], g.Shape(divisors)), divisors)]


def from_the_end(g, x):
    found = g.Concat(g.weight(1, 6), rows(g, x), axis=0)
    return g.Gather(found, -1), g.Gather(found, g.Range(0, g.Squeeze(length(g, found)), 2))


def guard(g, x, work):
    found = rows(g, x)
    nothing = g.body(lambda: [g.constant(np.zeros(0, np.float32))])
    return g.If(
        g.Equal(g.Size(found), 0), then_branch=nothing, else_branch=g.body(lambda: [work(found)])
    )


def needless_guard(g, x):
    return [
        guard(g, x, lambda found: g.Gather(g.Gather(found, best_boxes(g, found, 7)), 0, axis=1))
    ]


def needed_guards(g, x):
    return guard(g, x, lambda found: g.Gather(found, 0)), guard(
        g, x, lambda found: g.ReduceSum(found, [0], keepdims=0)
    )


def pairs(g, x):
    found = rows(g, x)
    return g.Sub(g.Unsqueeze(found, [0]), g.Unsqueeze(found, [1])), g.Slice(found, [-2], [LAST])


WITHOUT_WAITING = [
    detector,
    filter_then_suppress,
    coordinates,
    layers,
    totals,
    joined,
    ranked,
    assigned,
    distinct,
    integer_quotients,
    from_the_end,
    needless_guard,
]


@pytest.mark.parametrize("height", [40, "n"])
@pytest.mark.parametrize("make", [*WITHOUT_WAITING, needed_guards, pairs])
def test_every_count_gives_the_right_result(device, make, height):
    graph = Graph()
    model = graph.finish(*make(graph, graph.input(height, 6)))
    session, oracle = open_session(model, device), accuracy.Oracle(model)
    for shift in (0, -9, 9, -1):
        feed = {"x0": graph.feed(n=40)["x0"] + np.float32(shift)}
        assert accuracy.error(session.run(feed), oracle.run(feed)) < 1e-5


def test_an_index_into_the_padding_is_out_of_range(device):
    graph = Graph()
    model = graph.finish(graph.Gather(rows(graph, graph.input(8, 2)), [3]))
    session, x = open_session(model, device), np.ones((8, 2), np.float32)
    x[4:] = -1
    np.testing.assert_array_equal(*session.run({"x0": x}).values(), [[1, 1]])
    x[3] = -1
    with pytest.raises(tenon.Error, match="out of range"):
        session.run({"x0": x})


def test_nothing_may_be_picked_from_an_empty_table(device):
    graph = Graph()
    places = chosen(graph, graph.input(8, 2))
    session = open_session(graph.finish(graph.Gather(graph.input("n", 3), places)), device)
    x, table = -np.ones((8, 2), np.float32), np.ones((0, 3), np.float32)
    assert [y.shape for y in session.run({"x0": x, "x1": table}).values()] == [(0, 3)]
    x[0] = 1
    with pytest.raises(tenon.Error, match="out of range"):
        session.run({"x0": x, "x1": table})


@pytest.mark.skipif(not STUB_DRIVER.exists(), reason="needs a build with CUDA's headers")
@pytest.mark.parametrize("make", [detector, filter_then_suppress, needless_guard, assigned])
def test_a_gpu_plans_all_before_it_knows_a_count(make, command, tmp_path):
    graph = Graph()
    (tmp_path / "model.onnx").write_bytes(graph.finish(*make(graph, graph.input(40, 6))))
    listed = run_on_stub([command, "inspect", "model.onnx", "--device", "cuda"], tmp_path)
    if make is assigned:
        assert sum(kernel.startswith("scatter") for kernel in kernels_in(listed)) == 2
    else:
        assert listed.count(" trim") == 1
        assert "gather" in listed[listed.index("suppress") : listed.index(" trim")]


MANY_COUNTS = """
import numpy, tenon
session = tenon.build("model.onnx").session("cuda")
x = numpy.random.default_rng(0).standard_normal((40, 6), "f")
runs = [session.run({"x0": x + numpy.float32(shift)}) for shift in numpy.linspace(-4, 0, 9)]
print(len({len(next(iter(outputs.values()))) for outputs in runs}))
"""


@pytest.mark.parametrize("make", [detector, needless_guard])
def test_a_new_count_needs_no_new_plan(gpu, make, tmp_path, monkeypatch):
    graph = Graph()
    (tmp_path / "model.onnx").write_bytes(graph.finish(*make(graph, graph.input(40, 6))))
    monkeypatch.setenv("TENON_LOG", "debug")
    done = subprocess.run(
        [sys.executable, "-c", MANY_COUNTS],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    assert int(done.stdout) >= 4
    assert done.stderr.count("the arena takes") == 1
