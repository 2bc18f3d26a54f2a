"""Weights of 4 and 8 bits that stay packed, and the kernels for products of few rows."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import accuracy
import tenon
from kernels import forcing, kernels_of
from models import Graph, open_session, operations


def blockwise(graph, x, depth, columns, bits=4, block=32, zeros=None, dtype=np.float32):
    """A MatMulNBits node, and the matrix [depth, columns] that its weights stand for."""
    blocks = -(-depth // block)
    steps = graph.random.integers(0, 1 << bits, (columns, blocks, block), np.uint8)
    scales = (graph.random.uniform(-1, 1, (columns, blocks)) / 2**bits).astype(dtype)
    points = graph.random.integers(0, 1 << bits, (columns, blocks), np.uint8)

    def packed(fields):
        even = np.pad(fields, [(0, 0)] * (fields.ndim - 1) + [(0, fields.shape[-1] % 2)])
        return fields if bits == 8 else even[..., ::2] | even[..., 1::2] << 4

    if zeros == "real":
        points = (points * 0.875).astype(dtype)
    given = {None: [], "packed": [packed(points) if zeros == "packed" else None], "real": [points]}
    centers = points[..., None] if zeros else 1 << bits - 1
    matrix = ((steps.astype(np.float64) - centers) * scales[..., None]).reshape(columns, -1)
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    y = graph.MatMulNBits(x, packed(steps), scales, *given[zeros], domain="com.microsoft", **sizes)
    return y, matrix[:, :depth].T


def assert_near(found, expected, precision):
    error = accuracy.error({"y": found}, {"y": expected.astype(found.dtype)})
    assert error <= accuracy.LIMITS[precision]


FORMS = [
    # depth, columns, bits, block, zeros, the model's type, precision
    (256, 40, 4, 32, None, np.float16, "fp16"),
    (608, 36, 4, 32, "packed", np.float16, "fp16"),
    (160, 17, 4, 16, "real", np.float16, "fp16"),
    (200, 24, 8, 64, None, np.float16, "fp16"),
    (384, 24, 8, 128, "packed", np.float32, "fp16"),
    (256, 70, 4, 128, "packed", np.float32, "bf16"),
    (416, 33, 4, 32, None, np.float32, "fp32"),
    (96, 20, 8, 16, "real", np.float32, "fp32"),
]


@pytest.mark.parametrize("form", FORMS, ids=lambda form: "-".join(map(str, form[:5] + form[6:])))
def test_packed_products_of_few_and_many_rows(device, form):
    *sizes, dtype, precision = form
    graph = Graph()
    y, matrix = blockwise(graph, graph.input(1, "rows", sizes[0], dtype=dtype), *sizes, dtype)
    bias = graph.weight(sizes[1]).astype(dtype)
    y = graph.Relu(graph.Add(y, bias))
    model = graph.finish(y)
    assert "packed_matmul" in operations(model, precision)
    few, many = ("gemv", "unpacked") if device == "cuda" else ("unpacking", "unpacking")
    for kernel, counts in [(few, [1, 3, 7, 11]), (many, [70])]:
        with forcing(kernel, device) as ran:
            session = open_session(model, device, precision)
            for rows in counts:
                feed = graph.feed(rows=rows)
                expected = np.maximum(feed["x0"] @ matrix + bias, 0)
                assert_near(session.run(feed)[y], expected, precision)
                ran += kernels_of(session, feed)


@pytest.mark.parametrize(
    ("kernel", "rows", "form"),
    [
        ("packed 32x128", 45, (384, 140, 4, 32, None, np.float16, "fp16")),
        ("packed 16x256", 9, (128, 37, 4, 16, "real", np.float16, "fp16")),
        ("packed wgmma 48x128", 45, (384, 140, 4, 32, None, np.float16, "fp16")),
        ("packed wgmma 32x256", 70, (1152, 37, 4, 16, "real", np.float16, "fp16")),
        ("packed wgmma 176x192", 41, (192, 200, 8, 64, None, np.float16, "fp16")),
        ("packed wgmma split 32x128", 23, (1152, 70, 4, 128, "packed", np.float32, "bf16")),
        ("packed 48x128", 41, (192, 24, 8, 64, None, np.float16, "fp16")),
        ("packed split 32x128", 23, (1152, 70, 4, 128, "packed", np.float32, "bf16")),
    ],
)
def test_tiles_of_rows_unpack_weights_in_registers(kernel, rows, form, gpu):
    *sizes, dtype, precision = form
    graph = Graph()
    y, matrix = blockwise(graph, graph.input(rows, sizes[0], dtype=dtype), *sizes, dtype)
    y, feed = graph.Relu(y), graph.feed()
    with forcing(kernel, gpu) as ran:
        session = open_session(graph.finish(y), gpu, precision)
        assert_near(session.run(feed)[y], np.maximum(feed["x0"] @ matrix, 0), precision)
        ran += kernels_of(session, feed)


def test_a_packed_product_reads_a_transposed_input(device):
    graph = Graph()
    y, matrix = blockwise(graph, graph.Transpose(graph.input(2, 64, 3), perm=[0, 2, 1]), 64, 20)
    feed = graph.feed()
    found = open_session(graph.finish(y), device).run(feed)[y]
    assert_near(found, feed["x0"].transpose(0, 2, 1) @ matrix, "fp32")


def test_an_infinity_stays_in_its_row(device):
    graph = Graph()
    y, matrix = blockwise(graph, graph.input(2, 96, dtype=np.float16), 96, 20, dtype=np.float16)
    feed = graph.feed()
    feed["x0"][1, 95] = np.inf
    found = open_session(graph.finish(y), device).run(feed)[y]
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(found[1], matrix[95] * np.inf)
    assert_near(found[0], feed["x0"][0] @ matrix, "fp16")


def test_the_engine_is_as_small_as_the_model():
    graph = Graph()
    y, _ = blockwise(graph, graph.input("rows", 1024), 1024, 512, zeros="packed")
    model = graph.finish(y)
    for precision in ("fp32", "fp16"):
        assert len(tenon.build(model, precision).serialize()) < 1.3 * len(model)


def dequantized(graph, kind, axis, block, has_zeros):
    """A matrix [256, 512]."""
    bits, is_signed = int(kind[-1]), kind.startswith("INT")

    def steps(*shape):
        values = graph.random.integers(0, 1 << bits, shape) - (is_signed << bits - 1)
        name = f"q{len(graph.weights)}"
        graph.weights.append(helper.make_tensor(name, getattr(TensorProto, kind), shape, values))
        return name

    shape = [256, 512]
    shape = [*shape[:axis], shape[axis] // block, *shape[axis + 1 :]] if block else [shape[axis]]
    scales = graph.random.uniform(0.5, 1, shape).astype(np.float32) / 2**bits
    zeros = [steps(*shape)] if has_zeros else []
    return graph.DequantizeLinear(steps(256, 512), scales, *zeros, axis=axis, block_size=block)


@pytest.mark.parametrize(
    ("kind", "axis", "block", "has_zeros"),
    [("INT4", 0, 32, False), ("UINT4", 0, 64, True), ("INT8", 1, 0, False), ("UINT8", 1, 0, True)],
)
def test_dequantized_weights_stay_packed(device, kind, axis, block, has_zeros):
    graph = Graph()
    y = graph.MatMul(graph.input(3, 256), dequantized(graph, kind, axis, block, has_zeros))
    model, feed = graph.finish(y), graph.feed()
    assert operations(model) == ["packed_matmul"]
    assert_near(
        open_session(model, device).run(feed)[y], accuracy.Oracle(model).run(feed)[y], "fp32"
    )


def test_a_table_that_is_tied_to_a_product_is_stored_once(device):
    graph = Graph()
    table = dequantized(graph, "INT4", 1, 32, True)
    rows = graph.Gather(table, graph.input(2, 3, dtype=np.int64))
    y = graph.MatMul(rows, graph.Transpose(table))
    model, feed = graph.finish(rows, y), graph.feed()
    assert len(tenon.build(model).serialize()) < 256 * 512
    found = open_session(model, device).run(feed)
    assert accuracy.error(found, accuracy.Oracle(model).run(feed)) <= accuracy.LIMITS["fp32"]


def test_blocks_that_run_across_the_depth_are_still_right(device):
    graph = Graph()
    y = graph.MatMul(graph.input(3, 256), dequantized(graph, "INT4", 1, 32, False))
    model, feed = graph.finish(y), graph.feed()
    assert_near(
        open_session(model, device).run(feed)[y], accuracy.Oracle(model).run(feed)[y], "fp32"
    )


@pytest.mark.parametrize(
    ("precision", "rows", "kernel"),
    [
        ("fp16", 1, "gemv 2x16"),
        ("bf16", 2, "gemv 2x16"),
        ("fp16", 3, "gemv 8x16"),
        ("fp16", 13, "gemv 16x32"),
        ("bf16", 8, "gemv 8x32"),
        ("fp32", 1, "gemv 1x16"),
        ("fp32", 3, "gemv 4x32"),
    ],
)
def test_products_of_few_rows(gpu, precision, rows, kernel):
    graph = Graph()
    weights = graph.weight(30, 2600).T
    y = graph.Add(graph.MatMul(graph.input(rows, 2600), weights), graph.input(rows, 30))
    feed = graph.feed()
    with forcing(kernel, gpu) as ran:
        session = open_session(graph.finish(y), gpu, precision)
        assert_near(session.run(feed)[y], feed["x0"] @ weights + feed["x1"], precision)
        ran += kernels_of(session, feed)


@pytest.mark.parametrize(
    ("precision", "rows", "depth", "columns", "is_packed"),
    [
        ("fp16", 1, 2048, 40, False),
        ("bf16", 2, 13000, 12, False),
        ("fp16", 2, 4096, 20, True),
        ("fp16", 1, 6208, 1060, True),
    ],
)
def test_long_products_of_one_or_two_rows(gpu, precision, rows, depth, columns, is_packed):
    graph = Graph()
    x, weights = graph.input(rows, depth), graph.weight(columns, depth).T
    y, weights = (
        blockwise(graph, x, depth, columns) if is_packed else (graph.MatMul(x, weights), weights)
    )
    y, feed = graph.Add(y, graph.input(rows, columns)), graph.feed()
    with forcing("gemv 2x", gpu) as ran:
        session = open_session(graph.finish(y), gpu, precision)
        assert_near(session.run(feed)[y], feed["x0"] @ weights + feed["x1"], precision)
        ran += kernels_of(session, feed)


@pytest.mark.parametrize(
    ("precision", "is_packed"), [("fp16", True), ("fp16", False), ("fp32", False)]
)
def test_a_product_of_one_or_two_rows_normalizes_them_itself(gpu, precision, is_packed):
    graph = Graph(opset=23)
    gain, weights = graph.random.uniform(0.5, 2, 1312).astype(np.float32), graph.weight(64, 1312).T
    x = graph.RMSNormalization(graph.Add(*(graph.input("rows", 1312) for _ in range(2))), gain)
    y, weights = blockwise(graph, x, 1312, 64) if is_packed else (graph.MatMul(x, weights), weights)
    with forcing("gemv", gpu) as ran:
        session = open_session(graph.finish(y), gpu, precision)
        for rows, steps in [(1, 1), (2, 1), (3, 2)]:
            feed = graph.feed(rows=rows)
            feed["x0"][1:] *= 1e30  # Its squares overflow.
            total = feed["x0"].astype(np.float64) + feed["x1"]
            normalized = total / np.sqrt(np.mean(total**2, 1, keepdims=True) + 1e-5) * gain
            assert_near(session.run(feed)[y], normalized @ weights, precision)
            assert len(kernels_of(session, feed)) == steps
            ran += kernels_of(session, feed)


def test_a_huge_packed_matrix_is_unpacked_in_parts(gpu):
    graph = Graph()
    depth, columns = 1024, 66_000
    steps = graph.random.integers(0, 256, (columns, depth // 128, 64), np.uint8)
    sizes = {"K": depth, "N": columns, "block_size": 128, "domain": "com.microsoft"}
    y = graph.MatMulNBits(graph.input(20, depth), steps, graph.weight(columns, 8), **sizes)
    engine, feed = tenon.build(graph.finish(y)), graph.feed()
    session = engine.session(gpu)
    assert session.plan(feed).memory_bytes < 140e6
    assert_near(session.run(feed)[y], engine.session("cpu").run(feed)[y], "fp32")
