"""Products and convolutions that are deep, transposed, of odd size, or in narrow groups."""

import numpy as np
import pytest

from graphs import convolve, dense
from kernels import MMA_TILES, count, forcing, kernels_of, pose_as, skip_unless_hopper
from models import Graph, assert_matches, open_session


def run_forced(kernel, graph, outputs, precision="fp16", sizes=({},)):
    """Every feed's products must all be on that kernel. Gives the session."""
    feeds = [graph.feed(**size) for size in sizes]
    with forcing(kernel, "cuda") as ran:
        session = assert_matches(graph.finish(*outputs), feeds, "cuda", precision)
        for feed in feeds:
            ran += kernels_of(session, feed)
    assert count(kernel, ran) == len(outputs) * len(feeds)
    return session


def halves(graph, *shapes):
    """Inputs that a product reads where they are. A cast would bring their depth last."""
    return [graph.input(*shape, dtype=np.float16) for shape in shapes]


def swapped(graph, x):
    return graph.Transpose(x, perm=[0, 2, 1])


@pytest.mark.parametrize("architecture", [70, 75, 86])
@pytest.mark.parametrize("tile", MMA_TILES)
def test_each_tiling_on_older_gpus(tile, architecture, gpu, monkeypatch):
    if (tile, architecture) == ("128x256", 70):
        pytest.skip("Volta has no registers for it")
    pose_as(architecture, monkeypatch)
    graph = Graph()
    image = convolve(graph, graph.input(2, 40, 7, 11), 40, 72, 3, 3, pads=[1] * 4)
    run_forced(f"mma {tile}", graph, [graph.Relu(image)])


@pytest.mark.parametrize("kernel", ["mma 128x128", "mma 64x64", "mma 32x32", "mma 128x16"])
def test_operands_whose_rows_are_contiguous(kernel, gpu):
    graph = Graph()
    a, b, c, d = halves(graph, (2, 75, 136), (2, 75, 40), (2, 24, 136), (136, 48))
    session = run_forced(kernel, graph, [graph.MatMul(swapped(graph, a), b), graph.MatMul(c, d)])
    assert len(kernels_of(session, graph.feed())) == 2


@pytest.mark.parametrize(("precision", "architecture"), [("fp16", 70), ("fp16", 80), ("tf32", 80)])
def test_any_size_stays_on_the_tensor_cores(precision, architecture, gpu, monkeypatch):
    pose_as(architecture, monkeypatch)
    graph = Graph()
    shapes = (2, "m", "k"), (2, "k", "n")
    a, b = halves(graph, *shapes) if precision == "fp16" else [graph.input(*s) for s in shapes]
    outputs = [graph.MatMul(a, b), dense(graph, graph.input("m", 131), 131, 127)]
    sizes = [{"m": 19, "k": 37, "n": 21}, {"m": 16, "k": 32, "n": 24}, {"m": 9, "k": 40, "n": 9}]
    run_forced("mma 64x64", graph, outputs, precision, sizes)


@pytest.mark.parametrize("precision", ["fp16", "tf32"])
@pytest.mark.parametrize(
    ("batch", "rows", "depth", "columns"), [(3, 5, 333, 70), (2, 139, 29, 3), (1, 67, 40, 45)]
)
def test_unaligned_operands_are_read_in_place(batch, rows, depth, columns, precision, gpu):
    graph = Graph()
    dtype = np.float16 if precision == "fp16" else np.float32
    wide, b = (graph.input(batch, *s, dtype=dtype) for s in [(rows, depth + 3), (depth, columns)])
    a, c = graph.Slice(wide, [3], [depth + 3], [2]), graph.input(batch, columns, depth, dtype=dtype)
    outputs = [graph.MatMul(a, swapped(graph, c))]
    outputs += [graph.Relu(graph.MatMul(a, b))] if precision == "fp16" else []
    session = run_forced("mma shifted", graph, outputs, precision)
    feed = graph.feed()
    clean = session.run(feed)
    feed["x0"][..., :3] = np.nan
    np.testing.assert_equal(session.run(feed), clean)


@pytest.mark.parametrize("columns", [37, 50, 44])
@pytest.mark.parametrize("kernel", ["hopper 64x64/1", "patch 64x32", "mma 64x64", "mma 128x16"])
def test_results_that_are_not_whole_vectors(kernel, columns, gpu):
    graph = Graph()
    y = convolve(graph, graph.input(1, 8, 7, 11), 8, columns, 3, 3, pads=[1] * 4)
    run_forced(kernel, graph, [graph.Add(y, graph.input(1, columns, 7, 11))])


@pytest.mark.parametrize(
    ("kernel", "precision"),
    [("mma split 64x64", "fp16"), ("mma split 32x32", "tf32"), ("tiled split", "fp32")],
)
def test_a_deep_product_is_split_in_a_fixed_order(kernel, precision, gpu):
    graph = Graph()
    x = graph.input(2, "k", 24)
    gram = graph.Add(graph.MatMul(swapped(graph, x), x), graph.weight(24))
    session = run_forced(kernel, graph, [gram], precision, [{"k": 5003}, {"k": 301}])
    feed = graph.feed(k=5003)
    np.testing.assert_equal(session.run(feed), session.run(feed))


@pytest.mark.parametrize(
    ("kernel", "batch", "rows", "depth", "columns", "precision"),
    [
        ("thin 1x4/32", 2, 301, 584, 4, "fp16"),
        ("thin 1x4/1", 41, 348, 28, 3, "fp16"),
        ("thin 1x8/8", 3, 1001, 60, 6, "fp32"),
        ("thin 4x1/1", 3, 3, 133, 901, "tf32"),
        ("thin split 1x8", 1, 7, 30011, 5, "fp32"),
        ("thin split 2x1", 1, 2, 5003, 107, "bf16"),
    ],
)
def test_thin_products(kernel, batch, rows, depth, columns, precision, gpu):
    graph = Graph()
    is_depth_last = columns % 2 == 0
    b = graph.input(batch, *((columns, depth) if is_depth_last else (depth, columns)))
    b = swapped(graph, b) if is_depth_last else b
    y = graph.MatMul(graph.input(batch, rows, depth), b)
    run_forced(kernel, graph, [graph.Add(y, graph.weight(columns))], precision)


def test_a_convolution_to_few_channels_in_plain_arithmetic(gpu):
    graph = Graph()
    y = convolve(graph, graph.input(1, 24, 40, 41), 24, 3, 3, 3, pads=[1] * 4)
    run_forced("thin 1x4", graph, [y], "fp32")


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
@pytest.mark.parametrize(
    ("groups", "inputs", "outputs", "taps", "settings"),
    [
        (6, 1, 1, (31, 31), {"pads": [15] * 4}),
        (8, 1, 1, (1, 67), {"pads": [0, 40, 0, 30]}),
        (8, 1, 1, (3, 3), {"pads": [70] * 4, "dilations": [70, 70]}),
        (8, 1, 1, (2, 10), {"strides": [2, 10]}),
        (3, 1, 8, (3, 3), {"pads": [1] * 4}),
        (8, 4, 4, (3, 3), {"pads": [1] * 4, "strides": [2, 2]}),
        (8, 2, 1, (3, 3), {}),
        (5, 3, 6, (2, 5), {"dilations": [2, 2]}),
    ],
)
def test_narrow_groups(groups, inputs, outputs, taps, settings, precision, gpu):
    graph = Graph()
    weights = graph.weight(groups * outputs, inputs, *taps)
    y = graph.Conv(graph.input(2, groups * inputs, 5, 21), weights, group=groups, **settings)
    run_forced("depthwise", graph, [graph.Relu(y)], precision)


@pytest.mark.parametrize(
    ("tile", "channels", "taps", "settings", "precision", "architecture"),
    [
        ("14x14x16 2x7/1", 40, (7, 7), {"pads": [3] * 4}, "fp16", None),
        ("8x14x48 2x7/2", 56, (4, 3), {"strides": [2, 2], "pads": [2] * 4}, "bf16", 86),
        ("4x8x32 1x2/1", 12, (2, 5), {"strides": [1, 3], "pads": [4, 0, 1, 6]}, "fp32", None),
        ("7x7x32 1x7/1", 8, (5, 5), {"auto_pad": "SAME_LOWER"}, "fp16", 75),
    ],
)
def test_a_staged_depthwise_convolution(
    tile, channels, taps, settings, precision, architecture, gpu, monkeypatch
):
    if architecture:
        pose_as(architecture, monkeypatch)
    graph = Graph()
    x = graph.input("n", channels, "h", "w")
    y = convolve(graph, x, channels, channels, *taps, group=channels, **settings)
    sizes = [{"n": 2, "h": 19, "w": 33}, {"n": 1, "h": 1, "w": 2}]
    run_forced(f"staged depthwise {tile}", graph, [graph.Relu(y)], precision, sizes)


@pytest.mark.parametrize(
    ("groups", "inputs", "outputs", "sides", "taps", "settings"),
    [
        (40, 1, 1, (11, 21), (7, 7), {"pads": [3] * 4}),
        (13, 1, 1, (19, 35), (5, 5), {"pads": [2] * 4, "strides": [2, 2]}),
        (6, 1, 1, (5, 21), (31, 31), {"pads": [15] * 4}),
        (3, 1, 8, (5, 21), (3, 3), {"pads": [1] * 4}),
        (16, 2, 2, (14, 17), (5, 5), {"pads": [6] * 4, "dilations": [3, 3]}),
        (8, 5, 5, (17, 37), (3, 3), {"pads": [3] * 4, "dilations": [3, 3], "strides": [2, 2]}),
        (5, 3, 6, (9, 21), (2, 5), {"dilations": [2, 2], "strides": [2, 3]}),
        (8, 4, 4, (4, 5, 9), (3, 3, 3), {"pads": [1] * 6, "strides": [2, 1, 1]}),
        (3, 33, 35, (5, 18), (3, 3), {"pads": [1] * 4}),
        (4, 9, 9, (300,), (11,), {"pads": [25, 25], "dilations": [5]}),
        (6, 11, 2, (7, 9), (1, 1), {"strides": [2, 2]}),
        (1, 80, 3, (10, 19), (9, 9), {"pads": [4] * 4}),
        (1, 8, 2, (3, 41, 5), (2, 8, 2), {"strides": [1, 2, 1], "dilations": [1, 3, 1]}),
        (1, 16, 58, (6, 19), (3, 1), {"pads": [2, 0, 0, 0]}),
    ],
)
def test_tiles_with_halos(groups, inputs, outputs, sides, taps, settings, gpu):
    graph = Graph()
    weights = graph.weight(groups * outputs, inputs, *taps)
    x = graph.input("n", groups * inputs, *sides)
    y = graph.Conv(x, weights, graph.weight(groups * outputs), group=groups, **settings)
    run_forced("halo", graph, [graph.Relu(y)], sizes=[{"n": 2}])


@pytest.mark.parametrize(
    ("groups", "inputs", "taps", "settings"),
    [
        (24, 1, (3, 3, 3), {"pads": [1] * 6}),
        (9, 1, (3, 3, 3), {"pads": [4, 1, 1, 5, 1, 1], "dilations": [2, 1, 1]}),
        (1, 80, (2, 1, 3), {}),
    ],
)
def test_halos_roll_through_a_volume(groups, inputs, taps, settings, gpu):
    graph = Graph()
    weights = graph.weight(max(groups, 3), inputs, *taps)
    y = graph.Conv(graph.input(2, groups * inputs, 7, 5, 9), weights, group=groups, **settings)
    run_forced("halo rolling", graph, [graph.Relu(y)])


@pytest.mark.full_size
@pytest.mark.parametrize("channels", [128, 125])
def test_deep_groups_are_convolutions_of_their_own(channels, gpu):
    skip_unless_hopper()
    graph = Graph()
    weights = graph.weight(2 * channels, channels, 3, 3)
    y = graph.Conv(graph.input(1, 2 * channels, 90, 90), weights, group=2, pads=[1] * 4)
    feed = graph.feed()
    with forcing("hopper 128x128/1", gpu) as ran:
        ran += kernels_of(assert_matches(graph.finish(graph.Relu(y)), [feed], gpu, "fp16"), feed)
    assert count("hopper", ran) == 2


@pytest.mark.parametrize(("precision", "architecture"), [("fp16", 75), ("bf16", 86)])
def test_halos_on_older_gpus_at_any_size(precision, architecture, gpu, monkeypatch):
    pose_as(architecture, monkeypatch)
    graph = Graph()
    x = graph.input(1, 24, "h", "w")
    y = graph.Conv(x, graph.weight(24, 3, 3, 3), group=8, pads=[1] * 4)
    run_forced("halo", graph, [graph.Add(y, x)], precision, [{"h": 9, "w": 19}, {"h": 1, "w": 3}])


@pytest.mark.parametrize(
    ("kernel", "groups", "inputs"), [("depthwise", 12, 1), ("mma", 1, 13), ("mma", 2, 11)]
)
def test_computed_filters(kernel, groups, inputs, gpu):
    graph = Graph()
    weights = graph.Mul(graph.input(24, inputs, 3, 3), 0.1)
    y = graph.Conv(graph.input(2, groups * inputs, 6, 9), weights, group=groups)
    run_forced(kernel, graph, [y])


def test_a_nan_stays_in_its_row_when_the_depth_is_padded(gpu):
    graph = Graph()
    model = graph.finish(graph.MatMul(graph.input(20, 37), graph.input(37, 19)))
    feed = graph.feed()
    feed["x0"][3, 0] = feed["x1"][0, 5] = np.nan
    with forcing("mma", "cuda") as ran:
        session = open_session(model, "cuda", "fp16")
        ran += kernels_of(session, feed)
    (found,) = session.run(feed).values()
    np.testing.assert_array_equal(np.isnan(found), np.isnan(feed["x0"] @ feed["x1"]))
