"""Concatenations, splits, shuffles and gates: their results, and that a GPU spends no step on them.

Each case gives its outputs, and how many steps other than products remain between its first product
and its last.
"""

import functools
import re

import numpy as np
import pytest

import accuracy
from graphs import convolve, dense
from kernels import forcing, kernels_of
from models import STUB_DRIVER, Graph, assert_matches, open_session, operations
from stub import run_on_stub

SIZES = [{"n": 2, "h": 5, "w": 9}, {"n": 1, "h": 1, "w": 3}]
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def swish(g, x):
    return g.Mul(x, g.Sigmoid(x))


def square(g, x, inputs, outputs):
    return convolve(g, x, inputs, outputs, 3, 3, pads=[1] * 4)


def stem(g, channels):
    return swish(g, convolve(g, g.input("n", 8, "h", "w"), 8, channels, 1, 1))


@case
def cross_stage(g):
    parts = g.Split(stem(g, 32), axis=1, num_outputs=2, outputs=2)
    parts.append(g.Add(parts[-1], swish(g, square(g, parts[-1], 16, 16))))
    return [convolve(g, g.Concat(*parts, axis=1), 48, 8, 1, 1)], 0


@case
def odd_channels(g):
    x = stem(g, 18)
    y = g.Relu(g.Add(x, square(g, g.Sigmoid(square(g, x, 18, 13)), 13, 18)))
    y = convolve(g, y, 18, 18, 3, 3, group=18, pads=[1] * 4)
    return [convolve(g, y, 18, 8, 1, 1)], 0


@case
def odd_channels_in_other_steps(g):
    x = stem(g, 10)
    y = g.Resize(g.MaxPool(x, kernel_shape=[1, 2]), "", np.float32([1, 1, 2, 2]))
    y = g.Reshape(g.Transpose(g.Mul(y, g.weight(10, 1, 1)), perm=[0, 1, 3, 2]), [0, 10, -1, 2])
    return [convolve(g, y, 10, 8, 1, 1), g.Softmax(x, axis=1)], 2


@case
def shared_broadcast(g):
    x = stem(g, 16)
    columns = g.Expand(np.arange(3)[::-1], g.Concat(g.Shape(x, end=3), [3], axis=0))
    picked = (g.GatherElements(each, columns, axis=3) for each in (x, square(g, x, 16, 16)))
    return [convolve(g, each, 16, 8, 1, 1) for each in picked], 2


@case
def few_rows_that_lie_apart(g):
    x = g.Transpose(dense(g, g.input("n", "w", 16), 16, 32), perm=[1, 0, 2])
    return [g.Tanh(dense(g, x, 32, 8))], 0


@case
def indexed_projections(g):
    qkv = g.Reshape(dense(g, g.input("n", "w", 16), 16, 96), [0, 0, 3, 2, 16])
    qkv = g.Transpose(qkv, perm=[2, 0, 3, 1, 4])
    q, k, v = (g.Gather(qkv, index) for index in (0, 1, -1))
    return [g.MatMul(g.Softmax(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2]))), v)], 0


@case
def heads_in_the_batch(g):
    x = g.input("n", 5, 16)

    def heads():
        apart = g.Transpose(g.Reshape(dense(g, x, 16, 32), [0, 5, 2, 16]), perm=[0, 2, 1, 3])
        return g.Reshape(apart, [-1, 5, 16])

    y = g.MatMul(g.Softmax(g.MatMul(heads(), g.Transpose(heads(), perm=[0, 2, 1]))), heads())
    y = g.Reshape(g.Transpose(g.Reshape(y, [-1, 2, 5, 16]), perm=[0, 2, 1, 3]), [0, 5, 32])
    return [dense(g, y, 32, 8)], 0


@case
def a_bias_that_layers_share(g):
    x = g.Transpose(
        g.Reshape(dense(g, g.input("n", 5, 16), 16, 32), [0, 5, 2, 16]), perm=[0, 2, 1, 3]
    )
    bias = g.Add(g.input(1, 2, 1, 5), g.input("n", 1, 5, 5))
    for _ in range(2):
        x = g.MatMul(g.Softmax(g.Add(g.MatMul(x, g.Transpose(x, perm=[0, 1, 3, 2])), bias)), x)
    return [x], 0


@case
def dense_block(g):
    parts = [stem(g, 16)]
    for channels in (16, 24):
        parts.append(g.LeakyRelu(square(g, g.Concat(*parts, axis=1), channels, 8)))
    return [g.Add(parts[0], square(g, g.Concat(*parts, axis=1), 32, 16))], 0


@case
def skip_connection(g):
    skip = stem(g, 16)
    low = g.Relu(convolve(g, skip, 16, 8, 3, 3, pads=[1] * 4, strides=[2, 2]))
    pooled = g.MaxPool(skip, kernel_shape=[3, 3], pads=[1] * 4)
    return [square(g, g.Concat(pooled, skip, axis=1), 32, 8), square(g, low, 8, 8)], 1


@case
def part_of_two_wholes(g):
    x = stem(g, 16)
    first = square(
        g, g.Concat(x, g.Relu(square(g, x, 16, 8)), x, square(g, x, 16, 8), axis=1), 48, 8
    )
    return [square(g, g.Concat(first, x, axis=1), 24, 8)], 2


@case
def pooled_parts(g):
    x = stem(g, 16)
    pools = [g.GlobalAveragePool(x), g.Relu(g.GlobalMaxPool(x))]
    return [convolve(g, g.Concat(*pools, axis=1), 32, 8, 1, 1)], 2


@case
def stacked_means(g):
    x = dense(g, g.input("n", "h", "w", 8), 8, 16)
    means = [
        g.Unsqueeze(reduce(x, [1, 2], keepdims=0), [1]) for reduce in (g.ReduceMean, g.ReduceMax)
    ]
    return [dense(g, g.Concat(*means, axis=1), 16, 8)], 2


@case
def unaligned_parts(g):
    x = stem(g, 8)
    return [square(g, g.Concat(square(g, x, 8, 5), square(g, x, 8, 3), axis=1), 8, 8)], 1


@case
def transposed_convolution(g):
    y = g.ConvTranspose(
        stem(g, 8), g.weight(8, 16, 4, 4), g.weight(16), strides=[2, 2], pads=[1] * 4
    )
    y = g.Relu(y)
    return [square(g, g.Concat(y, square(g, y, 16, 8), axis=1), 24, 8)], 0


@case
def pixel_shuffle(g):
    y = g.DepthToSpace(square(g, stem(g, 8), 8, 64), blocksize=2, mode="CRD")
    return [square(g, g.PRelu(y, g.weight(16, 1, 1)), 16, 8)], 0


def doubled(g, x, rank=2):
    how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return g.Resize(x, "", [1.0, 1.0] + [2.0] * rank, **how)


@case
def convolution_of_repeated_pixels(g):
    y = g.LeakyRelu(square(g, doubled(g, stem(g, 8)), 8, 16))
    return [square(g, g.Concat(y, square(g, y, 16, 8), axis=1), 24, 8)], 0


@case
def activation_before_each_branch(g):
    x = g.ConvTranspose(stem(g, 8), g.weight(8, 16, 4, 4), strides=[2, 2], pads=[1] * 4)
    for _ in range(2):
        x = g.Add(x, square(g, g.PRelu(x, g.weight(16, 1, 1)), 16, 16))
    return [x], 0


@case
def product_stacked_with_an_input(g):
    y, other = dense(g, g.input("n", "w", 8), 8, 6), g.input("n", "w", 6)
    return [g.Concat(g.Unsqueeze(other, [0]), g.Unsqueeze(y, [0]), axis=0)], 0


@case
def windows_put_back(g):
    y = g.Reshape(dense(g, g.input("n", 4, 9, 8), 8, 16), [0, 2, 2, 3, 3, 16])
    y = g.Reshape(g.Transpose(y, perm=[0, 1, 3, 2, 4, 5]), [0, 6, 6, 16])
    y = g.Add(g.Slice(y, [0, 1], [5, 6], [1, 2]), g.input("n", 5, 5, 16))
    return [dense(g, y, 16, 8)], 0


@case
def gate_of_two_products(g):
    x = g.input("n", "w", 16)
    gated = g.Mul(swish(g, g.MatMul(x, g.weight(16, 40))), dense(g, x, 16, 40))
    return [dense(g, gated, 40, 8)], 0


@case
def gate_of_two_halves(g):
    value, gate = g.Split(dense(g, g.input("n", "w", 16), 16, 48), axis=2, num_outputs=2, outputs=2)
    odd = g.Split(dense(g, g.Mul(value, g.Gelu(gate)), 24, 6), axis=2, num_outputs=2, outputs=2)
    return [g.Sub(odd[0], g.Tanh(odd[1]))], 0


@case
def gated_convolution(g):
    halves = g.Split(square(g, stem(g, 8), 8, 32), axis=1, num_outputs=2, outputs=2)
    return [square(g, g.Mul(g.Tanh(halves[0]), g.Sigmoid(halves[1])), 16, 8)], 0


@case
def two_streams(g):
    streams = [g.input("n", 7, 16), g.input("n", 3, 16)]
    q, k, v = (
        g.Concat(*(g.Reshape(dense(g, x, 16, 32), [0, 0, 2, 16]) for x in streams), axis=1)
        for _ in range(3)
    )
    scores = g.MatMul(g.Transpose(q, perm=[0, 2, 1, 3]), g.Transpose(k, perm=[0, 2, 3, 1]))
    return [g.MatMul(g.Softmax(scores), g.Transpose(v, perm=[0, 2, 1, 3]))], 0


@case
def whole_that_is_an_output(g):
    x = g.Relu(dense(g, g.input("n", "w", 16), 16, 16))
    return [g.Concat(x, dense(g, x, 16, 8), axis=2)], 0


def built(name):
    graph = Graph()
    outputs, others = CASES[name](graph)
    return graph, graph.finish(*outputs), others


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", CASES)
def test_views_match_onnx_runtime(name, precision, device):
    graph, model, _ = built(name)
    assert_matches(model, [graph.feed(**sizes) for sizes in SIZES], device, precision)


@pytest.mark.parametrize("family", ["hopper", "patch", "mma", "tiled", "dot", "cublas", "cudnn"])
def test_each_family_reads_and_writes_views(family, gpu):
    with forcing(family, gpu) as ran:
        for name in (
            "cross_stage",
            "convolution_of_repeated_pixels",
            "gated_convolution",
            "activation_before_each_branch",
            "two_streams",
        ):
            graph, model, _ = built(name)
            feed = graph.feed(n=2, h=9, w=17)
            ran += kernels_of(assert_matches(model, [feed], gpu, "fp16"), feed)


@pytest.mark.skipif(not STUB_DRIVER.exists(), reason="needs a build with CUDA's headers")
@pytest.mark.parametrize("name", CASES)
def test_views_cost_no_step(name, command, tmp_path):
    graph, model, others = built(name)
    (tmp_path / "model.onnx").write_bytes(model)
    np.savez(tmp_path / "inputs.npz", **graph.feed(**SIZES[0]))
    flags = ["--device", "cuda", "--precision", "fp16", "--input", "inputs.npz"]
    table = run_on_stub(
        [command, "inspect", "model.onnx", *flags], tmp_path, TENON_KERNELS="-cublas,-cudnn,dot"
    )
    steps = [line for line in table.splitlines() if " device " in line]
    kinds = "".join("P" if re.search("convolution|matmul|attention", s) else "o" for s in steps)
    assert kinds.strip("o").count("o") == others, table


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("sizes", [(9,), (5, 6), (3, 4, 5)])
def test_repeated_pixels_keep_nan_and_infinity(sizes, precision, gpu):
    """An infinity gives NaN wherever two taps of opposite signs read copies of it."""
    graph, rank = Graph(), len(sizes)
    x = doubled(graph, graph.input("n", 8, *sizes), rank)
    weights = graph.weight(16, 8, *[3] * rank)
    weights[:4] = np.abs(weights[:4])
    weights[0, 1].flat[0] = 0
    model = graph.finish(graph.Conv(x, weights, pads=[1] * 2 * rank))
    feed = graph.feed(n=3)
    for image, value in enumerate([np.inf, -np.inf, np.nan]):
        feed["x0"][(image, 1, *[image] * rank)] = value
    session = open_session(model, gpu, precision)
    assert not any("resize" in step.operations for step in session.plan(feed).steps)
    (found,), (expected,) = session.run(feed).values(), accuracy.Oracle(model).run(feed).values()
    assert np.isinf(expected).any()
    np.testing.assert_allclose(found, expected, atol=2e-2 if precision == "fp16" else 1e-5)


@pytest.mark.parametrize("left_out", ["waves", "backwards"])
def test_the_order_of_work_changes_no_bits(gpu, monkeypatch, left_out):
    """Long and short branches share waves, and the arena is used again and again."""
    graph = Graph()
    x = stem(graph, 32)
    for _ in range(6):
        branches = [x] * 3
        for depth in range(3):
            for index in range(depth + 1):
                branches[index] = graph.Tanh(square(graph, branches[index], 32, 32))
        pooled = graph.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4)
        x = convolve(graph, graph.Concat(*branches, pooled, axis=1), 128, 32, 1, 1)
    model = graph.finish(x)
    monkeypatch.setenv("TENON_KERNELS", "mma 64x32")
    together = open_session(model, gpu, "fp16")
    monkeypatch.setenv("TENON_KERNELS", f"mma 64x32,-{left_out}")
    in_turn = open_session(model, gpu, "fp16")
    for side in (4, 4, 4, 24, 24, 24):
        feed = graph.feed(n=1, h=side, w=side)
        np.testing.assert_array_equal(together.run(feed)[x], in_turn.run(feed)[x])


@pytest.mark.parametrize(
    ("box", "is_found"),
    [
        (np.s_[:, 1:3], True),
        (np.s_[1:3, 2:, :2], True),
        (np.s_[2:], True),
        (np.s_[:, ::3, 1:2], True),
        (np.s_[::-1, :2], False),
        (np.s_[:, [0, 1, 3]], False),
    ],
)
def test_slice_assignment(box, is_found, device):
    indices = np.stack([axis[box] for axis in np.indices((4, 6, 5))], axis=-1)
    graph = Graph()
    x, part = graph.input(4, 6, 5, "w"), graph.input(*indices.shape[:-1], "w")
    model = graph.finish(graph.ScatterND(x, indices, part))
    assert_matches(model, [graph.feed(w=3), graph.feed(w=8)], device)
    assert ("scatter" not in operations(model)) == is_found


def index_grid(g, x, box):
    """As PyTorch writes it: each axis's positions, sliced, repeated and stacked."""
    lists = []
    for axis, part in enumerate(box):
        positions = g.Range(0, g.Gather(g.Shape(x), axis), 1)
        bounds = [part.start or 0], [part.stop or 2**62], [0], [part.step or 1]
        lists.append(g.Reshape(g.Slice(positions, *bounds), [-1] + [1] * (len(box) - axis - 1)))
    places = g.Shape(functools.reduce(g.Add, lists))
    return g.Concat(*(g.Unsqueeze(g.Expand(each, places), [-1]) for each in lists), axis=-1)


@pytest.mark.parametrize(
    ("box", "is_found"),
    [
        (np.s_[:, 1:, 2:4], True),
        (np.s_[:1, :-1], True),
        (np.s_[-2:, 2:3, :], True),
        (np.s_[:, ::2], False),
    ],
)
def test_slice_assignment_at_any_size(box, is_found, device):
    graph = Graph()
    x = graph.input("n", "h", 5, 3)
    grid = index_grid(graph, x, box)
    model = graph.finish(graph.ScatterND(x, grid, graph.Neg(graph.GatherND(x, grid))))
    assert_matches(model, [graph.feed(n=3, h=4), graph.feed(n=1, h=1)], device)
    assert ("scatter" not in operations(model)) == is_found


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_large_grid_is_a_box_only_in_the_order_of_its_axes(order, device):
    graph = Graph()
    x, part = graph.input(400, 400), graph.input(300, 300)
    lists = [np.arange(7, 307)[:, None], np.arange(50, 350)]
    grid = [graph.Unsqueeze(graph.Expand(lists[axis], [300, 300]), [-1]) for axis in order]
    model = graph.finish(graph.ScatterND(x, graph.Concat(*grid, axis=-1), part))
    assert_matches(model, [graph.feed()], device)
    assert ("scatter" not in operations(model)) == (order == (0, 1))


def test_odd_channels_keep_nan_and_infinity(gpu):
    graph = Graph()
    y = graph.Conv(graph.input(1, 8, 4, 5), np.ones((9, 8, 1, 1), np.float32))
    model = graph.finish(graph.Conv(graph.Relu(y), np.ones((8, 9, 1, 1), np.float32)))
    feed = graph.feed()
    feed["x0"][0, 0, 0, :3] = np.inf, -np.inf, np.nan
    (found,) = open_session(model, gpu, "fp16").run(feed).values()
    np.testing.assert_array_equal(found[0, :, 0, :3], [[np.inf, 0, np.nan]] * 8)
