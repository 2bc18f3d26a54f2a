"""Transposition, pooling, resizing and elementwise work, at sizes that fit no tile or vector."""

import math

import numpy as np
import pytest

import accuracy
from kernels import kernels_of
from models import Graph, assert_matches, assert_node_matches, open_session, single_node


def noise(*shape, dtype=np.float32):
    return (10 * np.random.default_rng(sum(shape)).standard_normal(shape)).astype(dtype)


@pytest.mark.parametrize(
    ("shape", "order", "dtype"),
    [
        ((200, 201), (1, 0), np.float16),
        ((2, 136, 7, 24), (0, 2, 3, 1), np.float16),
        ((2, 3, 90, 70), (0, 2, 3, 1), np.float32),
        ((2, 90, 70, 3), (0, 3, 1, 2), np.uint8),
        ((3, 4, 4, 1, 5, 176), (0, 3, 4, 1, 5, 2), np.float16),
        ((33, 5, 3, 100), (3, 2, 1, 0), np.int64),
        ((70, 3, 61, 3), (2, 1, 0, 3), np.float16),
        ((9, 7, 5, 30, 8), (0, 4, 3, 1, 2), np.float32),
        ((41, 6, 35, 4), (2, 0, 3, 1), np.float16),
        ((272, 144), (1, 0), np.bool_),
    ],
)
def test_transpositions(shape, order, dtype, device):
    g, x = Graph(), noise(*shape).astype(np.int64).clip(0).astype(dtype)
    y = g.Transpose(g.input(*shape, dtype=dtype), perm=order)
    session = open_session(g.finish(y), device)
    np.testing.assert_array_equal(session.run({"x0": x})[y], x.transpose(order), strict=True)
    assert device == "cpu" or kernels_of(session, {"x0": x}) == ["transpose"]


def test_a_transposition_takes_its_neighbours(device):
    g = Graph()
    x, z, bias = g.input("n", "h", 72), g.input("n", 72, "h"), noise(72)
    moved = g.Reshape(g.Transpose(g.Slice(x, [0], [72], [2]), perm=[0, 2, 1]), [0, 8, 9, -1])
    y = g.Mul(g.Relu(moved), g.Reshape(g.Add(z, bias[:, None]), [0, 8, 9, -1]))
    session = open_session(g.finish(y), device)
    for batch, height in [(3, 131), (1, 1)]:
        feed = g.feed(n=batch, h=height)
        expected = feed["x0"].transpose(0, 2, 1).clip(0) * (feed["x1"] + bias[:, None])
        np.testing.assert_array_equal(session.run(feed)[y], expected.reshape(batch, 8, 9, height))
        assert device == "cpu" or kernels_of(session, feed) == ["transpose"]


def test_a_large_transposition_is_no_prologue(gpu):
    g = Graph()
    y = g.Softmax(g.Transpose(g.input(520, 512)))
    steps = open_session(g.finish(y), gpu).plan(g.feed()).steps
    assert [step.operations for step in steps] == ["transpose", "softmax"]


def test_a_reduction_of_single_elements_is_elementwise(gpu):
    graph = Graph()
    model = graph.finish(graph.Relu(graph.ReduceMean(graph.input(37, 1, 5), [1], keepdims=0)))
    feed = graph.feed()
    assert kernels_of(assert_matches(model, [feed], gpu), feed) == ["pointwise"]


def test_log_softmax_stores_nothing_large(gpu):
    g, x = Graph(), noise(7, 300, dtype=np.float16)
    y = g.LogSoftmax(g.input(*x.shape, dtype=x.dtype))
    session = open_session(g.finish(y), gpu)
    assert len(session.plan({"x0": x}).steps) == 3
    shifted = x - x.max(1, keepdims=True).astype(np.float64)
    expected = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    np.testing.assert_allclose(session.run({"x0": x})[y], expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_many_elements_at_an_odd_size(is_dynamic, device):
    g = Graph()
    rows = "n" if is_dynamic else 527
    y = g.Sub(g.input(rows, 501), g.input(rows, 1))
    session = open_session(g.finish(y), device)
    for feed in (g.feed(n=527), g.feed(n=2)):
        np.testing.assert_array_equal(session.run(feed)[y], feed["x0"] - feed["x1"])


POOLS = [
    ((2, 8, 15, 16), {"kernel_shape": [13, 13], "pads": [6] * 4}),
    ((1, 3, 24, 32), {"kernel_shape": [12, 8], "strides": [12, 8]}),
    ((1, 4, 7, 7), {"kernel_shape": [7, 7]}),
    (
        (1, 5, 23, 29),
        {"kernel_shape": [7, 6], "strides": [3, 2], "pads": [1, 2, 3, 0], "ceil_mode": 1},
    ),
    ((1, 2, 9, 8, 10), {"kernel_shape": [4, 3, 4], "strides": [2, 1, 3], "auto_pad": "SAME_UPPER"}),
    ((2, 3, 100), {"kernel_shape": [41], "pads": [20, 20]}),
]


@pytest.mark.parametrize(("shape", "window"), POOLS)
@pytest.mark.parametrize("is_channels_last", [False, True])
def test_wide_pools(shape, window, is_channels_last, device):
    g, first = Graph(), [0, len(shape) - 1, *range(1, len(shape) - 1)]
    last = np.argsort(first).tolist()

    def pool(op_type, **attributes):
        if not is_channels_last:
            return getattr(g, op_type)(g.input(*shape), **window, **attributes)
        x = g.Transpose(g.input(*(shape[axis] for axis in last)), perm=first)
        return g.Transpose(getattr(g, op_type)(x, **window, **attributes), perm=last)

    model = g.finish(pool("MaxPool"), pool("AveragePool", count_include_pad=int(is_channels_last)))
    feed = g.feed()
    found = open_session(model, device).run(feed)
    for name, expected in accuracy.Oracle(model).run(feed).items():
        np.testing.assert_allclose(found[name], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("sizes", "attributes"),
    [
        ((20, 32), {"mode": "linear"}),
        ((17, 24), {"mode": "cubic"}),
        ((9, 28), {"mode": "nearest"}),
        ((4, 4), {"mode": "linear", "antialias": 1}),
    ],
)
def test_resizing_along_a_vector(sizes, attributes, device):
    assert_node_matches(device, "Resize", noise(2, 3, 9, 13), "", "", [2, 3, *sizes], **attributes)


@pytest.mark.parametrize(("mode", "scales"), [("linear", [8.0, 8.1]), ("cubic", [0.9, 80.0])])
def test_a_large_resize_does_its_last_axis_apart(mode, scales, gpu):
    model, feed = single_node("Resize", noise(1, 2, 90, 90), "", [1, 1, *scales], mode=mode)
    session = open_session(model, gpu)
    assert len(kernels_of(session, feed)) == 2
    assert accuracy.error(session.run(feed), accuracy.Oracle(model).run(feed)) < 1e-4


def windows_of(graph, x):
    """Each reads a channels-first view of [2, 9, 11, channels]."""
    boxes = np.float32([[1, 1, 3, 2.5], [-2, 0, 12, 10], [4, 4, 4, 4], [8, 6, 2, 1]])
    region = {"output_height": 3, "output_width": 4, "sampling_ratio": 2}
    return {
        "pool": lambda: graph.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4),
        "resize": lambda: graph.Resize(x, "", [1.0, 1.0, 1.5, 2.0], mode="linear"),
        "grid": lambda: graph.GridSample(x, graph.input(2, 5, 7, 2)),
        "regions": lambda: graph.RoiAlign(x, boxes, [0, 1, 1, 0], **region),
    }


@pytest.mark.parametrize(
    ("window", "channels"),
    [("pool", 21), ("pool", 263), ("resize", 38), ("grid", 13), ("regions", 136), ("regions", 71)],
)
def test_a_thread_takes_several_vectors_of_a_pixel(window, channels, gpu, monkeypatch):
    monkeypatch.setenv("TENON_KERNELS", "pointwise")  # So that small tensors are taken so too.
    graph = Graph()
    x = graph.Transpose(graph.input(2, 9, 11, channels, dtype=np.float32), perm=[0, 3, 1, 2])
    y = graph.Transpose(windows_of(graph, x)[window](), perm=[0, 2, 3, 1])
    model = graph.finish(graph.Relu(graph.Add(y, graph.weight(channels))))
    for precision in ("fp32", "fp16"):
        assert_matches(model, [graph.feed()], gpu, precision)


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
@pytest.mark.parametrize("pads", [[0, 2, 3, 0, 1, 4], [1, 3, 0, 0, 2, 0]])
def test_padding_from_the_edges(mode, pads):
    model, feed = single_node("Pad", noise(2, 5, 6), pads, mode=mode)
    session = open_session(model, "cpu")
    (y,) = session.run(feed).values()
    np.testing.assert_array_equal(y, np.pad(feed["x0"], np.reshape(pads, (2, 3)).T, mode))
    assert kernels_of(session, feed) == ["pad"]


@pytest.mark.parametrize(
    ("op_type", "function"),
    [
        ("Tanh", np.tanh),
        ("Erf", np.vectorize(math.erf)),
        ("Log", np.log),
        ("Sin", np.sin),
        ("Cos", np.cos),
        ("Floor", np.floor),
        ("Ceil", np.ceil),
    ],
)
def test_functions_keep_their_digits_at_every_size(op_type, function):
    sizes = [*np.geomspace(1e-37, 3e38, 3001), *np.linspace(0, 9, 3001), np.inf, np.nan]
    x = np.outer([1, -1], [*sizes, *np.pi / 2 * np.arange(1, 6000, 7)]).astype(np.float32)
    model, feed = single_node(op_type, x)
    (y,) = open_session(model, "cpu").run(feed).values()
    with np.errstate(all="ignore"):
        expected = function(x.astype(np.float64))
    np.testing.assert_allclose(
        y, expected, rtol=1e-6, atol=1e-9 if op_type in ("Sin", "Cos") else 0
    )


def test_common_exponents_beside_others():
    bases = np.float32([0, -0.0, 1.7, -2.3, 1e13, 1e-20, np.inf, -np.inf, np.nan])
    x, exponents = np.meshgrid(np.tile(bases, 4), np.float32([3, 0.5, 2.5, -1]))
    for order in "CF":
        assert_node_matches("cpu", "Pow", x.ravel(order), exponents.ravel(order))
