"""Each CPU kernel against ONNX Runtime, on sizes that fit no tile, block or thread's share."""

import numpy as np
import pytest

import accuracy
import tenon
from graphs import convolve, dense
from kernels import forcing
from models import Graph


def check(graph, outputs, kernel, feed=None):
    """`kernel` starts the name of one that must be used. Gives the names of all."""
    model, feed = graph.finish(*outputs), feed or graph.feed()
    engine, expected = tenon.build(model), accuracy.Oracle(model).run(feed)
    for threads in (3, 1):
        session = engine.session("cpu", threads=threads)
        for name, result in session.run(feed).items():
            # By element, since a norm would hide one wrong edge.
            margin = 3e-5 * np.abs(expected[name][np.isfinite(expected[name])]).max()
            np.testing.assert_allclose(result, expected[name], rtol=0, atol=margin)
    kernels = [step.kernel for step in session.profile(feed) if not step.on_host]
    if session.device_name.endswith(("SCALAR", "EMU128")):
        kernel = kernel.removesuffix(" by dot products")  # No lanes are wasted there.
    assert any(name.startswith(kernel) for name in kernels), kernels
    return kernels


@pytest.mark.parametrize(
    ("shape", "outputs", "taps", "attributes", "kernel"),
    [
        ((2, 19, 23, 29), 37, (3, 3), {"pads": [1, 1, 1, 1]}, "winograd"),
        ((1, 141, 27, 30), 83, (3, 3), {"pads": [0, 2, 3, 0]}, "winograd"),
        ((1, 32, 41, 70), 64, (3, 3), {}, "winograd"),
        ((1, 135, 15, 19), 150, (3, 3), {"pads": [1, 1, 1, 1]}, "winograd, transformed in passing"),
        ((2, 50, 7, 14, 17), 21, (3, 3, 3), {"pads": [1] * 6}, "winograd"),
        ((1, 17, 9, 18, 21), 33, (2, 3, 3), {"dilations": [3, 1, 1]}, "winograd"),
        ((2, 3, 45, 38), 70, (7, 7), {"pads": [3, 3, 3, 3], "strides": [2, 2]}, "panels"),
        ((1, 5, 3, 2), 9, (5, 5), {"pads": [6, 6, 6, 6]}, "panels"),
        ((1, 150, 19, 23), 530, (3, 3), {"pads": [1, 0, 0, 1], "strides": [1, 2]}, "panels"),
        ((1, 7, 21, 25), 18, (2, 3), {"pads": [2, 2, 2, 2], "dilations": [3, 2]}, "panels"),
        ((1, 150, 50, 40), 20, (3, 3), {"pads": [24] * 4, "dilations": [24, 24]}, "panels"),
        ((1, 70, 9, 40), 20, (3, 5), {"pads": [12, 30, 12, 0], "dilations": [12, 9]}, "panels"),
        ((1, 9, 400), 20, (601,), {"pads": [900, 900]}, "panels"),
        ((3, 67, 13, 17), 130, (1, 1), {}, "panels"),
        ((1, 67, 13, 17), 13, (1, 1), {"pads": [1, 0, 0, 2]}, "panels"),
        ((2, 69, 11, 13), 57, (3, 3), {"pads": [1, 1, 1, 1], "group": 3}, "panels"),
        ((2, 21, 301), 35, (5,), {"pads": [4, 0], "strides": [3]}, "panels"),
        ((1, 6, 5, 7, 9), 11, (2, 3, 2), {"pads": [1] * 6, "strides": [2, 1, 2]}, "panels"),
        ((1, 37, 23, 31), 1, (3, 3), {"pads": [1, 1, 1, 1]}, "panels by dot products"),
        ((2, 119, 13, 15), 119, (3, 3), {"pads": [1, 1, 1, 1], "group": 119}, "depthwise"),
        ((1, 37, 9, 35), 37, (2, 3), {"strides": [1, 2], "group": 37}, "depthwise, sliding"),
        ((1, 530, 9, 11), 530, (5, 5), {"pads": [2] * 4, "group": 530}, "depthwise, sliding"),
        ((1, 21, 9, 40), 21, (5, 5), {"strides": [2, 2], "group": 21}, "depthwise, sliding"),
        ((1, 21, 333), 21, (7,), {"pads": [6, 0], "group": 21}, "depthwise, sliding"),
        ((1, 17, 8, 23), 17, (7, 7), {"strides": [3, 2], "group": 17}, "depthwise, sliding"),
        ((1, 71, 9, 11), 71, (3, 3), {"dilations": [2, 2], "group": 71}, "depthwise"),
        ((1, 14, 9, 11), 14, (3, 3), {"group": 7}, ""),
        ((1, 5, 17, 9), 5, (5, 4), {"strides": [2, 1], "dilations": [1, 2], "group": 5}, "depth"),
    ],
)
def test_convolutions(shape, outputs, taps, attributes, kernel):
    g = Graph()
    check(g, [convolve(g, g.input(*shape), shape[1], outputs, *taps, **attributes)], kernel)


@pytest.mark.parametrize(
    ("taps", "kernel"), [(3, "winograd, transformed in passing"), (2, "panels, packed in passing")]
)
def test_filters_that_are_inputs(taps, kernel):
    g = Graph()
    check(g, [g.Conv(g.input(1, 45, 30, 33), g.input(75, 45, taps, taps))], kernel)


@pytest.mark.parametrize(
    ("shape", "outputs", "taps", "attributes"),
    [
        ((1, 24, 23, 19), 40, (3, 3), {"pads": [1, 1, 1, 1]}),
        (
            (1, 24, 23, 19),
            40,
            (3, 2),
            {"pads": [3, 0, 1, 1], "strides": [2, 1], "dilations": [2, 1]},
        ),
        ((1, 24, 8, 19), 40, (3, 3), {"pads": [5, 0, 9, 0]}),
        ((2, 48, 22, 20), 64, (1, 1), {"strides": [2, 2]}),
        ((3, 32, 9, 11), 32, (3, 3), {"group": 8}),
        ((31, 16, 5, 5), 24, (3, 3), {}),
        ((1, 16, 1, 301), 24, (1, 5), {"pads": [0, 4, 0, 0], "strides": [1, 3]}),
        ((1, 8, 7, 9, 9), 16, (3, 3, 3), {"pads": [1] * 6}),
        ((1, 96, 5, 4), 330, (3, 3), {"pads": [1, 1, 1, 1]}),
        ((2, 96, 2, 4), 650, (2, 3), {}),
    ],
)
@pytest.mark.parametrize("is_constant", [True, False])
def test_threads_cut_onednns_steps(shape, outputs, taps, attributes, is_constant):
    g = Graph()
    make_filter = g.weight if is_constant else g.input
    weights = make_filter(outputs, shape[1] // attributes.get("group", 1), *taps)
    with forcing("oneDNN") as ran:
        ran += check(g, [g.Conv(g.input(*shape), weights, **attributes)], "oneDNN")


@pytest.mark.parametrize("shape", [(1, 5), (3, 20011), (40, 131)])
@pytest.mark.parametrize(("op_type", "reduce"), [("ReduceMin", np.min), ("ReduceMax", np.max)])
def test_extremes_of_rows_keep_a_nan(shape, op_type, reduce):
    g = Graph()
    model, feed = g.finish(getattr(g, op_type)(g.input(*shape), [1], keepdims=0)), g.feed()
    feed["x0"] += 9 if op_type == "ReduceMin" else -9  # No lane past the end may count as 0.
    feed["x0"][1::2, -1] = feed["x0"][2::4, 3] = np.nan
    session = tenon.build(model).session("cpu", threads=3)
    np.testing.assert_array_equal(*session.run(feed).values(), reduce(feed["x0"], axis=1))
    assert session.plan(feed).steps[0].kernel.startswith("extremes")


@pytest.mark.parametrize(("size", "kernels"), [(27, "winograd"), (3, "concat, panels")])
def test_a_convolution_reads_the_parts_of_a_concatenation(size, kernels):
    g = Graph()
    parts = [g.MaxPool(g.input(2, n, size, size), kernel_shape=[1, 2]) for n in (70, 3, 65)]
    joined = g.Concat(*parts, parts[1], axis=1)
    check(g, [g.Tanh(convolve(g, joined, 141, 40, 3, 3, pads=[1, 1, 1, 1]))], kernels)


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "constant", "kernel"),
    [
        (1, 1, 1, True, "panels"),
        (7, 3, 5, True, "panels"),
        (277, 1100, 470, True, "panels"),
        (3, 131, 203, True, "panels by dot products"),
        (301, 77, 1, True, "panels by dot products"),
        (197, 1100, 70, False, "panels, packed in passing"),
        (45, 131, 401, False, "panels of the input"),
        (125, 1100, 1301, False, "panels of the input"),
        (511, 300, 901, False, "panels of the input"),
    ],
)
def test_products(rows, depth, columns, constant, kernel):
    g = Graph()
    weights = g.weight(columns, depth) if constant else g.input(columns, depth)
    product = g.Gemm(g.input(rows, depth), weights, g.weight(columns), transB=1)
    check(g, [g.Relu(g.Add(product, g.input(rows, columns)))], kernel)


def test_batched_products_follow_views_and_broadcasts():
    g = Graph()
    left, right = g.input(2, 1, 37, 19), g.input(3, 37, 70)
    columns_first = g.Transpose(left, perm=[0, 1, 3, 2])
    outputs = [
        g.MatMul(columns_first, right),
        g.MatMul(g.Transpose(right, perm=[0, 2, 1]), left),
        g.MatMul(columns_first, g.weight(37, 21)),
        g.MatMul(g.Slice(right, [5], [38], [2]), g.weight(3, 33, 9)),
    ]
    assert "reference" not in check(g, outputs, "panels")


@pytest.mark.parametrize("rows", [1, 7, 13, 101])
@pytest.mark.parametrize(
    ("depth", "bits", "block", "has_zeros"),
    [(608, 4, 32, False), (432, 4, 16, True), (768, 4, 256, True), (448, 8, 64, False)],
)
def test_packed_products(rows, depth, bits, block, has_zeros):
    g, columns, blocks = Graph(), 83, depth // block
    steps = g.random.integers(0, 256, (columns, blocks, block * bits // 8), np.uint8)
    zeros = [g.random.uniform(0, 15, (columns, blocks)).astype(np.float32)] * has_zeros
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    operands = g.input(rows, depth), steps, g.weight(columns, blocks), *zeros
    y = g.MatMulNBits(*operands, domain="com.microsoft", **sizes)
    check(g, [y], "unpacking panels" if rows > 12 else "unpacking dot products")


@pytest.mark.parametrize(("op_type", "gates"), [("LSTM", 4), ("GRU", 3)])
@pytest.mark.parametrize(("batch", "units"), [(1, 37), (1, 270), (15, 203), (2, 301)])
def test_recurrent_layers(op_type, gates, batch, units):
    g = Graph()
    weights = g.weight(2, gates * units, 9), g.weight(2, gates * units, units)
    lengths = 5 - np.arange(batch, dtype=np.int32) % 3
    y = getattr(g, op_type)(
        g.input(5, batch, 9), *weights, "", lengths, hidden_size=units, direction="bidirectional"
    )
    check(g, [y], "recurrent")


def test_weights_beyond_the_allowance_are_not_copied():
    g = Graph()
    check(g, [dense(g, g.input(13, 3301), 3301, 3303)], "panels of the input")


EPILOGUES = {
    "relu": lambda g, x: g.Relu(x),
    "leaky_relu": lambda g, x: g.LeakyRelu(x, alpha=0.3),
    "clip": lambda g, x: g.Clip(x, -0.5, 0.7),
    "sigmoid": lambda g, x: g.Sigmoid(x),
    "swish": lambda g, x: g.Mul(x, g.Sigmoid(x)),
    "gelu": lambda g, x: g.Gelu(x),
    "gelu_tanh": lambda g, x: g.Gelu(x, approximate="tanh"),
}


@pytest.mark.parametrize("columns", [1, 32, 37])
@pytest.mark.parametrize("name", EPILOGUES)
def test_epilogues_take_no_pass_of_their_own(name, columns):
    g = Graph()
    x = g.Add(dense(g, g.input(2, 23, 19), 19, columns), g.input(2, 23, columns))
    feed = g.feed()
    feed["x1"][0, :5, 0] = [np.nan, 30, -30, 100, -100]
    assert "tiles" not in "".join(check(g, [EPILOGUES[name](g, x)], "panels", feed))


@pytest.mark.parametrize(
    "rest",
    [
        lambda g, x: g.Add(g.Relu(x), x),
        lambda g, x: g.Mul(g.Relu(x), g.Sigmoid(x)),
        lambda g, x: g.Add(g.Relu(x), g.input(6, 20)),
        lambda g, x: g.Add(x, g.weight(6, 1)),
        lambda g, x: g.Add(g.Reshape(x, [20, 6]), g.weight(6)),
        lambda g, x: g.Add(x, g.Neg(g.input(6, 20))),
        lambda g, x: g.Max(g.Min(g.Max(x, -1.0), 0.5), 0.1),
        lambda g, x: g.Cast(g.Cast(g.Floor(g.Relu(x)), to=10), to=1),
    ],
)
def test_what_no_epilogue_covers_runs_after_it(rest):
    g = Graph()
    check(g, [rest(g, dense(g, g.input(6, 19), 19, 20))], "panels, tiles")


@pytest.mark.parametrize("channels", [32, 37])
def test_a_residual_block_with_a_projection_takes_three_steps(channels):
    g = Graph()
    x = g.input(1, 20, 25, 26)
    inner = g.Relu(convolve(g, x, 20, 24, 1, 1))
    branches = (
        convolve(g, inner, 24, channels, 3, 3, pads=[1] * 4),
        convolve(g, x, 20, channels, 1, 1),
    )
    kernels = check(g, [g.Relu(g.Add(*branches))], "winograd")
    assert sorted(set(kernels) - {"transpose"}) == ["panels", "winograd"]


@pytest.mark.parametrize("mask", [None, (2, 1, 1, 83), (1, 3, 29, 83), (2, 1, 29, 1)])
def test_attention(mask):
    g = Graph()
    q, k, v = g.input(2, 3, 29, 21), g.input(2, 3, 83, 21), g.input(2, 3, 83, 70)
    scores = g.Mul(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), 0.3)
    if mask:
        scores = g.Add(scores, g.input(*mask))
    check(g, [g.MatMul(g.Softmax(scores), v)], "attention")


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("MaxPool", {"pads": [1, 0, 1, 1], "dilations": [1, 2]}),
        ("AveragePool", {"pads": [1, 1, 2, 0], "ceil_mode": 1}),
        ("AveragePool", {"pads": [1, 1, 0, 0], "ceil_mode": 1, "count_include_pad": 1}),
    ],
)
def test_pools(operator, attributes):
    g = Graph()
    x = g.input(2, 117, 14, 19)
    check(g, [getattr(g, operator)(x, kernel_shape=[3, 2], strides=[2, 2], **attributes)], "pool")


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resizing(mode, channels_last):
    g = Graph()
    x = g.input(2, 19, 23, 17)
    x = g.MaxPool(x, kernel_shape=[1, 2]) if channels_last else x
    check(g, [g.Resize(x, "", np.float32([1, 1, 2.5, 0.75]), mode=mode)], "resize")


@pytest.mark.parametrize("length", [1, 37, 2051])
def test_rows_and_sums(length):
    g = Graph()
    x = g.input(3, 11, length)
    check(g, [g.Softmax(x), g.LayerNormalization(x, g.weight(length), g.weight(length))], "rows")
    if length > 1:
        check(g, [g.ReduceMean(x, [1]), g.ReduceSum(x, [1, 2]), g.ReduceSum(x, [0])], "sums")


@pytest.mark.parametrize("channels", [3, 21, 70])
def test_movement(channels):
    g = Graph()
    x = g.input(2, channels, 29, 31)
    orders = [0, 2, 3, 1], [0, 3, 1, 2], [3, 0, 1, 2], [1, 0, 2, 3]
    check(g, [g.Transpose(x, perm=order) for order in orders], "transpose")
    check(g, [g.Concat(x, g.input(2, channels, 29, 3), axis=3), g.Concat(x, x, axis=0)], "concat")


@pytest.mark.parametrize("period", [3, 48, 77, 1500])
def test_operands_that_repeat(period):
    g = Graph()
    x = g.input(3, 131, period)
    scaled = g.Mul(g.Sub(x, g.input(period)), g.input(3, 1, period))
    check(g, [g.Div(g.Add(scaled, g.input(131, 1)), g.Exp(g.input(1)))], "tiles")


@pytest.mark.parametrize("size", [(5, 4), (1, 13), (12, 2)])
@pytest.mark.parametrize("stride", [1, 3])
def test_taps_that_only_see_padding_are_dropped(size, stride):
    graph = Graph()
    x, strides = graph.input(2, 3, *size), [stride, stride]
    dilated = convolve(graph, x, 3, 6, 3, 5, dilations=[12, 7], pads=[12, 14] * 2, strides=strides)
    wide = convolve(graph, x, 3, 6, 30, 31, auto_pad="SAME_LOWER", strides=strides)
    pool = {"kernel_shape": [41, 40], "pads": [20, 19, 20, 22], "strides": strides}
    outputs = [dilated, wide, graph.MaxPool(x, **pool), graph.AveragePool(x, **pool)]
    check(graph, outputs, "")
    text = tenon.build(graph.finish(*outputs)).graph_text()
    assert "[6, 3, 5, 3]" not in text and "[6, 30, 31, 3]" not in text and "[41, 40]" not in text
