"""uint8, zero points, dynamic quantization and the operators whose results are integers."""

import numpy as np
import pytest

import accuracy
import tenon
from graphs import SIZES
from kernels import count, kernels_of
from models import Graph, open_session, operations
from quantized_graphs import ASYMMETRIC, LAYERS, Asymmetric, quantized_products

PAIRS = [(np.uint8, np.int8), (np.uint8, np.uint8), (np.int8, np.int8), (np.int8, np.uint8)]


def steps(graph, dtype, *shape):
    limits = np.iinfo(dtype)
    return graph.random.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def centered(x, zero_point):
    return x.astype(np.int64) - zero_point


def assert_exact(model, feed, expected, device, precision="fp32"):
    assert quantized_products(tenon.build(model)) > 0
    [found] = open_session(model, device, precision).run(feed).values()
    np.testing.assert_array_equal(found, expected.astype(np.int32), strict=True)


@pytest.mark.parametrize("kind", ASYMMETRIC)
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_with_zero_points_is_within_a_step(name, kind, device):
    graph = Graph()
    q = Asymmetric(graph, kind)
    model = graph.finish(q.rounded(LAYERS[name](q, graph)))
    is_grouped = name in ("grouped_convolution", "depthwise_convolution")
    assert (quantized_products(tenon.build(model)) == 0) == (is_grouped and kind == "u8u8")
    session = open_session(model, device)
    for sizes in SIZES:
        q.assert_within_a_step(session, model, graph.feed(**sizes))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("kind", ASYMMETRIC)
def test_pooling_adding_and_joining_keep_8_bits(kind, precision, device):
    graph = Graph()
    q = Asymmetric(graph, kind)
    x = q.rounded(q.convolve(q.input(2, 16, 12, 12), 16, 32, 3, 3, pads=[1] * 4))
    x = q.rounded(graph.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4))
    y = q.rounded(graph.Add(q.rounded(q.convolve(x, 32, 32, 1, 1)), x))
    model = graph.finish(q.convolve(q.rounded(graph.Concat(x, y, axis=1)), 64, 16, 1, 1))
    session, feed = open_session(model, device, precision), graph.feed()
    assert accuracy.relative_error(session.run(feed), accuracy.Oracle(model).run(feed)) < 0.02
    kinds = {"pool", "concat", "insert"}
    moves = [s for s in session.plan(feed).steps if kinds & {*s.operations.split("+")}]
    assert [step.result.split("[")[0] for step in moves] == ["int8"] * 2


@pytest.mark.parametrize(("left", "right"), PAIRS)
@pytest.mark.parametrize("size", [(1, 70, 9), (13, 21, 83), (50, 256, 3), (7, 1501, 40)])
@pytest.mark.parametrize("is_constant", [True, False])
def test_integer_products_are_exact(left, right, size, is_constant, device):
    (rows, depth, columns), g = size, Graph()
    a, b = steps(g, left, 2, rows, depth), steps(g, right, depth, columns)
    a_zero, b_zero = steps(g, left), steps(g, right, columns)
    operands = {"x0": a, "x1": a_zero} | ({} if is_constant else {"x2": b, "x3": b_zero})
    names = [g.input(*x.shape, dtype=x.dtype) for x in operands.values()] + [b, b_zero]
    model = g.finish(g.MatMulInteger(names[0], names[2], names[1], names[3]))
    assert_exact(model, operands, centered(a, a_zero) @ centered(b, b_zero), device)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(("left", "right"), PAIRS)
def test_the_largest_products_neither_saturate_nor_round(left, right, precision, device):
    g, depth = Graph(), 4099
    ends = [np.array([np.iinfo(t).min, np.iinfo(t).max], t) for t in (left, right)]
    a, b = np.tile(ends[0], (depth, 4)).T, np.tile(ends[1], (depth, 9))
    model = g.finish(g.MatMulInteger(g.input(8, depth, dtype=left), b, ends[0][0], ends[1][1]))
    expected = centered(a, ends[0][0]) @ centered(b, ends[1][1])
    assert_exact(model, {"x0": a}, expected, device, precision)


def test_a_zero_point_for_each_row_and_a_batch_of_weights(device):
    g = Graph()
    a, b, zero = steps(g, np.uint8, 3, 5, 33), steps(g, np.int8, 3, 33, 18), steps(g, np.uint8, 5)
    model = g.finish(g.MatMulInteger(g.input(3, 5, 33, dtype=np.uint8), b, zero))
    assert_exact(model, {"x0": a}, centered(a, zero[:, None]) @ centered(b, 0), device)


@pytest.mark.parametrize(("left", "right"), PAIRS)
@pytest.mark.parametrize(
    ("channels", "filters", "attributes"),
    [
        (3, (20, 3, 7, 7), {"pads": [3] * 4, "strides": [2, 2]}),
        (80, (70, 80, 3, 3), {"pads": [1, 0, 2, 1]}),
        (6, (5, 6, 2, 3), {"auto_pad": "SAME_UPPER", "strides": [2, 1]}),
        (20, (40, 10, 3, 3), {"group": 2, "dilations": [2, 1], "pads": [2] * 4}),
        (16, (16, 2, 3, 3), {"group": 8, "pads": [1] * 4}),
        (19, (19, 1, 3, 3), {"group": 19, "pads": [1] * 4}),
        (19, (19, 1, 2, 2), {"group": 19}),
    ],
)
def test_integer_convolutions_are_exact(left, right, channels, filters, attributes, device):
    g = Graph()
    x, w = steps(g, left, 2, channels, 9, 11), steps(g, right, *filters)
    x_zero, w_zero = steps(g, left), steps(g, right)
    image = g.input("n", channels, "h", "w", dtype=left)
    model = g.finish(g.ConvInteger(image, w, x_zero, w_zero, **attributes))
    # Floats hold these sums, and ONNX Runtime's 8-bit kernels saturate on some processors.
    real = Graph()
    weights = np.float32(centered(w, w_zero))
    oracle = accuracy.Oracle(real.finish(real.Conv(real.input(*x.shape), weights, **attributes)))
    [expected] = oracle.run({"x0": np.float32(centered(x, x_zero))}).values()
    assert_exact(model, {"x0": x}, expected, device)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("channels", [3, 70])
def test_bytes_are_pooled_padded_and_joined(dtype, channels, device):
    g = Graph()
    x = g.input(2, channels, 9, 8, dtype=dtype)
    model = g.finish(
        g.MaxPool(x, kernel_shape=[3, 2], strides=[2, 1], pads=[1] * 4),
        g.Pad(x, [0, 1, 2, 0, 1, 0, 1, 0], dtype(7)),
        g.Concat(x, x, axis=3),
    )
    feed = {"x0": steps(g, dtype, 2, channels, 9, 8)}
    found = open_session(model, device).run(feed)
    for name, expected in accuracy.Oracle(model).run(feed).items():
        np.testing.assert_array_equal(found[name], expected, strict=True)


def dynamic_layer(g, x, op_type, weights, zero_point, **attributes):
    """As ONNX Runtime's quantizer writes it."""
    quantized, scale, zero = g.DynamicQuantizeLinear(x, outputs=3)
    sums = getattr(g, op_type)(quantized, weights, zero, zero_point, **attributes)
    return g.Mul(g.Cast(sums, to=1), g.Mul(scale, np.float32(0.003)))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, 0), (np.uint8, 131)])
def test_dynamic_quantization(dtype, zero, precision, device):
    g = Graph()
    # Weights of 7 bits, with which ONNX Runtime saturates on no processor.
    matrix, filters = (steps(g, dtype, *shape) // 2 for shape in ((600, 40), (24, 16, 3, 3)))
    rows = dynamic_layer(g, g.input("n", "w", 600), "MatMulInteger", matrix, dtype(zero))
    image = g.input("n", 16, "h", "w")
    image = dynamic_layer(g, image, "ConvInteger", filters, dtype(zero), pads=[1] * 4)
    model = g.finish(g.Add(rows, g.weight(40)), image)
    assert quantized_products(tenon.build(model)) == (4 if zero else 2)
    session, oracle = open_session(model, device, precision), accuracy.Oracle(model)
    for sizes, change in zip(SIZES, (np.positive, np.abs, np.zeros_like), strict=False):
        feed = {name: change(x) for name, x in g.feed(**sizes).items()}
        assert accuracy.error(session.run(feed), oracle.run(feed)) <= accuracy.LIMITS[precision]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("size", [7, 41])
def test_a_shortcut_on_blocks_of_rows_and_of_columns(size, threads):
    graph = Graph()
    q = Asymmetric(graph, "u8s8")
    x = q.input(1, 80, size, size)
    inner = q.rounded(q.convolve(x, 80, 80, 3, 3, pads=[1] * 4))
    model = graph.finish(q.rounded(graph.Add(inner, graph.Mul(x, 0.3712))))
    q.assert_within_a_step(tenon.build(model).session("cpu", threads=threads), model, graph.feed())


@pytest.mark.parametrize(
    ("a", "b"), [((0, 20), (20, 6)), ((3, 0), (0, 6)), ((20,), (20, 6)), ((3, 20), (20,))]
)
def test_integer_products_of_vectors_and_of_nothing(a, b, device):
    g = Graph()
    a, b = steps(g, np.uint8, *a), steps(g, np.uint8, *b)
    sums = g.MatMulInteger(g.input(*a.shape, dtype=np.uint8), b, np.uint8(9), np.uint8(200))
    [found] = open_session(g.finish(sums), device).run({"x0": a}).values()
    np.testing.assert_array_equal(found, np.int32(centered(a, 9) @ centered(b, 200)), strict=True)


def test_a_table_stays_in_8_bits(device):
    g = Graph()
    scales, zeros = np.abs(g.weight(500)), steps(g, np.uint8, 500)
    table = g.DequantizeLinear(steps(g, np.uint8, 500, 64), scales, zeros, axis=0)
    model, feed = g.finish(g.Gather(table, g.input(2, 3, dtype=np.int64))), g.feed()
    assert len(tenon.build(model).serialize()) < 1.5 * 500 * 64
    found = open_session(model, device).run(feed)
    assert accuracy.error(found, accuracy.Oracle(model).run(feed)) < 1e-6


def test_dynamic_quantization_needs_no_reference_kernel():
    g = Graph()
    weights = steps(g, np.int8, 64, 48)
    model = g.finish(dynamic_layer(g, g.input(9, 64), "MatMulInteger", weights, np.int8(0)))
    kernels = kernels_of(open_session(model, "cpu"), g.feed())
    assert operations(model).count("matmul") == count("panels, int8", kernels) == 1
    assert count("reference", kernels) == 0


def test_terms_that_cancel_lose_no_digits_on_the_way_to_floats(device):
    graph, depth = Graph(), 4096
    x = graph.input(4, depth, dtype=np.uint8)
    weights = graph.random.integers(228, 233, (depth, 8)).astype(np.uint8)
    sums = graph.MatMulInteger(x, weights, np.uint8(3), np.uint8(230))
    model = graph.finish(graph.Cast(sums, to=1))
    steps = graph.random.integers(0, 7, (4, depth)).astype(np.uint8)
    (found,) = open_session(model, device).run({x: steps}).values()
    assert np.array_equal(found, (steps.astype(int) - 3) @ (weights.astype(int) - 230))
