"""Convolutions of images, and chains of steps that run as one kernel."""

import numpy as np
import pytest

from graphs import convolve, dense, self_attention
from kernels import count, forcing, kernels_of, pose_as, skip_unless_hopper
from models import Graph, assert_matches, open_session
from quantized_graphs import Quantizing


def run_forced(kernel, graph, output, precision="fp16", sizes=({},), steps=None):
    feeds = [graph.feed(**size) for size in sizes]
    with forcing(kernel, "cuda") as ran:
        session = assert_matches(graph.finish(output), feeds, "cuda", precision)
        for feed in feeds:
            ran += kernels_of(session, feed)
    assert count(kernel, ran) == len(feeds), ran
    assert steps is None or len(ran) == steps * len(feeds), ran
    return session


IMAGES = [
    (3, 64, (37, 45), (7, 7), {"strides": [2, 2], "pads": [3] * 4}),
    (3, 24, (21, 40), (3, 3), {"pads": [1] * 4}),
    (1, 32, (5, 9, 19), (3, 3, 3), {"strides": [2, 1, 1], "pads": [1, 0, 1] * 2}),
    (1, 300, (700,), (10,), {"strides": [5]}),
    (3, 96, (24, 36), (4, 4), {"strides": [4, 4]}),
    (2, 3, (19, 18), (2, 5), {"strides": [1, 3], "auto_pad": "SAME_UPPER"}),
]


@pytest.mark.parametrize("precision", ["fp16", "bf16", "tf32"])
@pytest.mark.parametrize("kernel", ["image 256 g2", "joint image 64 g1"])
@pytest.mark.parametrize(("channels", "outputs", "sides", "taps", "settings"), IMAGES)
def test_images(channels, outputs, sides, taps, settings, kernel, precision, gpu):
    graph = Graph()
    x = graph.Tanh(graph.input(2, channels, *sides))
    y = convolve(graph, x, channels, outputs, *taps, **settings)
    run_forced(kernel, graph, graph.Relu(y), precision)


@pytest.mark.parametrize("architecture", [75, 86, None])
@pytest.mark.parametrize(
    ("pool", "outputs", "settings"),
    [
        ("MaxPool", 64, {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}),
        ("MaxPool", 40, {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1}),
        ("AveragePool", 16, {"kernel_shape": [3, 3], "auto_pad": "SAME_LOWER", "strides": [2, 1]}),
    ],
)
def test_a_pooled_image_of_any_size(pool, outputs, settings, architecture, gpu, monkeypatch):
    if architecture:
        pose_as(architecture, monkeypatch)
    graph = Graph()
    y = convolve(
        graph, graph.input("n", 3, "h", "w"), 3, outputs, 7, 7, strides=[2, 2], pads=[3] * 4
    )
    y = getattr(graph, pool)(graph.LeakyRelu(y), **settings)
    sizes = [{"n": 2, "h": 47, "w": 60}, {"n": 1, "h": 9, "w": 5}]
    last = graph.Transpose(y, perm=[0, 2, 3, 1])
    run_forced("joint image 128", graph, last, sizes=sizes, steps=1)


@pytest.mark.parametrize("kernel", ["image", "joint image"])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_nan_stays_within_its_windows(kernel, stride, gpu):
    graph = Graph()
    y = convolve(graph, graph.input(1, 3, 12, 20), 3, 16, 3, 5, strides=[stride] * 2)
    model, feed = graph.finish(y), graph.feed()
    feed["x0"][0, 0, 5, 9] = np.nan
    with forcing(kernel, "cuda") as ran:
        session = open_session(model, "cuda", "fp16")
        ran += kernels_of(session, feed)
        (got,) = session.run(feed).values()
    (expected,) = open_session(model, "cpu").run(feed).values()
    np.testing.assert_array_equal(np.isnan(got), np.isnan(expected))


def excited(graph, x, channels, units, with_convolutions):
    mean = graph.GlobalAveragePool(x)
    if with_convolutions:
        hidden = convolve(graph, mean, channels, units, 1, 1)
        gates = convolve(graph, graph.Mul(hidden, graph.Sigmoid(hidden)), units, channels, 1, 1)
        return graph.Mul(x, graph.Sigmoid(gates))
    hidden = graph.Relu(dense(graph, graph.Flatten(mean), channels, units))
    gates = graph.HardSigmoid(dense(graph, hidden, units, channels))
    return graph.Relu(graph.Add(graph.Mul(x, graph.Unsqueeze(gates, [2, 3])), x))


@pytest.mark.parametrize("with_convolutions", [True, False])
@pytest.mark.parametrize(
    ("channels", "units", "slices", "precision"),
    [(32, 8, 1, "fp16"), (144, 6, 4, "fp16"), (264, 45, 16, "bf16"), (20, 5, 2, "fp32")],
)
def test_squeeze_and_excitation(channels, units, slices, precision, with_convolutions, gpu):
    skip_unless_hopper()
    graph = Graph()
    x = convolve(graph, graph.input("n", 8, "h", 7), 8, channels, 1, 1)
    y = convolve(graph, excited(graph, x, channels, units, with_convolutions), channels, 8, 1, 1)
    sizes = [{"n": 1, "h": 7}, {"n": 3, "h": 1}, {"n": 2, "h": 12000 // channels}]
    run_forced(f"joint gate {slices}", graph, y, precision, sizes)


@pytest.mark.parametrize(
    ("tile", "precision"),
    [("64x64/1", "fp16"), ("128x64/1", "tf32"), ("128x192/1", "bf16"), ("128x256*2", "fp16")],
)
@pytest.mark.parametrize("stride", [1, 2])
def test_a_shortcut_that_is_a_product(tile, precision, stride, gpu):
    skip_unless_hopper()
    graph = Graph()
    x = graph.input(2, 96, 9 * stride, 11 * stride)
    shortcut = graph.Tanh(convolve(graph, x, 96, 264, 1, 1, strides=[stride] * 2))
    y = convolve(graph, graph.input(2, 32, 9, 11), 32, 264, 1, 1)
    y = graph.Transpose(graph.Relu(graph.Add(shortcut, y)), perm=[0, 2, 3, 1])
    run_forced(f"joint hopper {tile}", graph, y, precision)


@pytest.mark.parametrize(
    ("variant", "features", "layout", "precision"),
    [
        ("128*1", 64, "thirds", "fp16"),
        ("128*2", 32, "by head", "bf16"),
        ("128*1 turns", 64, "positions first", "bf16"),
        ("128*2 turns", 64, "by head", "fp16"),
        ("64*1", 32, "positions first", "fp16"),
        ("64*2 turns", 32, "thirds", "fp16"),
    ],
)
def test_attention_with_its_projection(variant, features, layout, precision, gpu):
    skip_unless_hopper()
    graph = Graph(opset=23)
    x = graph.input(*(("w", "n") if layout == "positions first" else ("n", "w")), 72)
    padding = graph.Where(graph.input("n", 1, "w", "w", dtype=bool), 0.0, -1e4)
    y = self_attention(graph, x, 2, features, padding, layout)
    keys = int(variant.split("*")[0])
    sizes = [{"n": 5, "w": keys}, {"n": 3, "w": keys // 2 + 3}]
    run_forced(f"joint attention {variant}", graph, y, precision, sizes)


@pytest.mark.parametrize("variant", ["64*1", "64*1 turns"])
def test_projected_sequences_do_not_meet(variant, gpu):
    skip_unless_hopper()
    graph = Graph(opset=23)
    model = graph.finish(self_attention(graph, graph.input(3, 21, 72), 1, 64, is_causal=1))
    feed = graph.feed()
    feed["x0"][1] = np.nan
    with forcing(f"joint attention {variant}", "cuda") as ran:
        session = open_session(model, "cuda", "fp16")
        ran += kernels_of(session, feed)
        (got,) = session.run(feed).values()
    (expected,) = open_session(model, "cpu").run(feed).values()
    np.testing.assert_allclose(got, expected, atol=2e-2)


@pytest.mark.parametrize(
    ("tile", "inputs", "channels", "taps", "settings", "precision", "architecture"),
    [
        ("8x14x32 2x7/1", 16, 96, (3, 3), {"strides": [2, 2], "pads": [1] * 4}, "fp16", None),
        ("7x7x48 1x7/1", 40, 56, (5, 5), {"pads": [2] * 4}, "bf16", None),
        ("8x8x16 1x4/1", 200, 24, (5, 3), {"strides": [1, 2], "pads": [6, 0, 1, 3]}, "fp16", 86),
        ("4x8x32 1x2/1", 64, 40, (2, 7), {"auto_pad": "SAME_UPPER"}, "fp16", 75),
    ],
)
def test_a_depthwise_convolution_with_its_expansion(
    tile, inputs, channels, taps, settings, precision, architecture, gpu, monkeypatch
):
    if architecture:
        pose_as(architecture, monkeypatch)
    graph = Graph()
    wide = graph.Sigmoid(
        convolve(graph, graph.input("n", inputs, "h", "w"), inputs, channels, 1, 1)
    )
    y = convolve(graph, wide, channels, channels, *taps, group=channels, **settings)
    y = graph.Transpose(graph.Relu(y), perm=[0, 2, 3, 1])
    sizes = [{"n": 2, "h": 19, "w": 33}, {"n": 1, "h": 1, "w": 2}]
    run_forced(f"joint depthwise {tile}", graph, y, precision, sizes)


def run_quantized(kernel, q, result, precision):
    model, feed = q.graph.finish(q.graph.Transpose(result, perm=[0, 2, 3, 1])), q.graph.feed()
    with forcing(kernel, "cuda") as ran:
        session = open_session(model, "cuda", precision)
        q.assert_within_a_step(session, model, feed)
        ran += kernels_of(session, feed)


@pytest.mark.parametrize("tile", ["128x64/1", "256x128*2"])
def test_a_quantized_shortcut(tile, gpu):
    skip_unless_hopper()
    graph = Graph()
    q = Quantizing(graph, "int8")
    shortcut = q.rounded(q.convolve(q.input(2, 128, 9, 11), 128, 192, 1, 1))
    y = graph.Relu(graph.Add(shortcut, q.convolve(q.input(2, 64, 9, 11), 64, 192, 1, 1)))
    run_quantized(f"joint hopper {tile}", q, q.stored(y, 192, 1, 1), "fp16")


def test_an_image_is_pooled_as_bytes(gpu):
    graph = Graph()
    q = Quantizing(graph, "int8")
    y = convolve(graph, graph.input(2, 3, 29, 40), 3, 32, 3, 3)
    y = graph.MaxPool(y, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    run_quantized("joint image 256", q, q.stored(y, 32, 1, 1), "tf32")


def test_a_result_that_the_caller_reads_is_not_joined(gpu):
    graph = Graph()
    y = convolve(graph, graph.input(1, 3, 16, 16), 3, 16, 3, 3)
    pooled = graph.MaxPool(y, kernel_shape=[2, 2], strides=[2, 2])
    outputs = [graph.Transpose(each, perm=[0, 2, 3, 1]) for each in (y, pooled)]
    with forcing("joint image", "cuda") as ran:
        session = assert_matches(graph.finish(*outputs), [graph.feed()], "cuda", "fp16")
        ran += kernels_of(session, graph.feed())
    assert len(ran) > 1
