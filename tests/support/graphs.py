"""Small graphs, each aimed at one thing that the passes or the generated kernels must get right.

Each takes a `Graph` and returns its outputs. The dynamic sizes are n, h and w.
"""

import numpy as np

from models import Graph

SIZES = [{"n": 2, "h": 16, "w": 8}, {"n": 1, "h": 7, "w": 9}, {"n": 3, "h": 5, "w": 70}]
GRAPHS = {}


def case(function):
    GRAPHS[function.__name__] = function
    return function


def convolve(g, x, inputs, outputs, *taps, **attributes):
    weights = g.weight(outputs, inputs // attributes.get("group", 1), *taps)
    return g.Conv(x, weights, g.weight(outputs), **attributes)


def dense(g, x, inputs, outputs):
    return g.Add(g.MatMul(x, g.weight(outputs, inputs).T), g.weight(outputs))


def self_attention(g, x, heads, features, mask=None, layout="thirds", **settings):
    """The queries, keys and values are parts of one product of `x`."""
    width = heads * features
    mixed = dense(g, x, 72, 3 * width)
    if layout == "by head":
        mixed = g.Reshape(mixed, [0, 0, heads, 3 * features])
    parts = g.Split(mixed, axis=-1, num_outputs=3, outputs=3)
    order = [1, 2, 0, 3] if layout == "positions first" else [0, 2, 1, 3]
    q, k, v = (g.Transpose(g.Reshape(part, [0, 0, heads, features]), perm=order) for part in parts)
    y = g.Attention(q, k, v, *([mask] if mask else []), **settings)
    return g.Transpose(y, perm=[0, 2, 1, 3])


@case
def broadcasts(g):
    x = g.input("n", "h", 16)
    return g.Add(g.Mul(x, g.input("h", 1)), g.Sigmoid(g.input(16))), g.Where(
        g.input("n", 1, 1, dtype=bool), x, 0.5
    )


@case
def sizes_that_may_be_one(g):
    rows = g.Slice(g.input("h", 8), [0], [1], [0])
    return g.Sub(g.input("w", 8), rows), g.Mul(
        g.input(3, 8), g.Slice(g.input(3, "w"), [0], [1], [1])
    )


@case
def reshapes_and_transposes(g):
    x = g.Transpose(g.input("n", "h", 6, 8), perm=[0, 2, 1, 3])
    return g.Relu(g.Reshape(x, [0, 3, -1, 4])), g.Transpose(
        g.Reshape(g.Neg(x), [-1, 12]), perm=[1, 0]
    )


@case
def slices(g):
    x = g.input("n", "h", 24)
    return (
        g.Slice(x, [8], [24], [2]),
        g.Slice(x, [-1, 3], [-100, 19], [1, 2], [-2, 1]),
        g.Mul(*g.Split(x, axis=2, num_outputs=2, outputs=2)),
    )


@case
def concatenations(g):
    x = g.input("n", "w", 8)
    return (
        g.Concat(x, g.Tanh(x), axis=2),
        g.Concat(g.input("n", "w", 3), x, g.input("n", "w", 5), axis=2),
        g.Concat(x, g.input("n", "h", 8), axis=1),
    )


@case
def many_parts(g):
    x = g.input("n", "w")
    return (g.Concat(*(g.Add(x, float(part)) for part in range(150)), axis=1),)


@case
def pads(g):
    x = g.input("n", "h", "w", 8)
    amounts = [0, 2, 1, 4, 0, -1, 3, 4]
    return g.Pad(x, amounts, 1.5), *(
        g.Pad(x, [0, 2, 1, 0, 0, 1, 3, 0], mode=mode) for mode in ("reflect", "edge", "wrap")
    )


@case
def gathers(g):
    table, ids = g.input(5, "h", 16), g.input("n", "w", dtype=np.int64)
    return (
        g.Gather(table, ids),
        g.Gather(table, g.Neg(ids), axis=2),
        g.GatherElements(g.input("n", 7), ids, axis=1),
        g.GatherND(table, g.input("n", 2, dtype=np.int64)),
        g.GatherND(g.input("n", 4, 8), g.input("n", "h", 1, dtype=np.int64), batch_dims=1),
    )


@case
def reductions(g):
    x = g.input("n", "h", "w", 24)
    return (
        g.ReduceMean(x, [1, 2]),
        g.Sqrt(g.ReduceSumSquare(x, [3], keepdims=0)),
        g.ReduceMax(x, [0, 2]),
        g.ReduceMin(x, keepdims=0),
        g.ArgMax(g.input("n", "w", 33), axis=2),
        g.ReduceSum(g.input("h", "w", dtype=np.int32), [1]),
    )


@case
def mean_of_branches(g):
    """A branch inside the loop of a reduction, on which NVRTC can hang."""
    x = g.input("n", 16, 8, 8)
    branches = [g.Relu(convolve(g, x, 16, channels, 1, 1)) for channels in (32, 48, 48, 24)]
    return (g.GlobalAveragePool(g.Concat(*branches, axis=1)),)


@case
def rows(g):
    x = g.input("n", "h", "w")
    wide = g.input("n", 20000)
    return (
        g.Softmax(x),
        g.Softmax(x, axis=1),
        g.LogSoftmax(x),
        g.Softmax(wide),
        g.LayerNormalization(wide, g.weight(20000)),
        g.LayerNormalization(g.Add(g.input("h", 768), g.input(768)), g.weight(768), g.weight(768)),
        g.LayerNormalization(g.input("w", 6), g.weight(6)),
    )


@case
def integers(g):
    x = g.Sub(g.Mul(g.input("n", "w", dtype=np.int64), 2**40 + 7), 2**40)
    small = g.input("h", 4, dtype=np.int32)
    return (
        g.Div(x, -7),
        g.Mod(x, -5),
        g.Cast(x, to=6),
        g.MatMul(small, np.arange(12, dtype=np.int32).reshape(4, 3)),
    )


@case
def doubles(g):
    x = g.input("h", 6, dtype=np.float64)
    return (g.Softmax(g.MatMul(x, g.weight(6, 5).astype(np.float64))),)


@case
def sizes_as_data(g):
    x = g.input("n", "w")
    width = g.Gather(g.Shape(x), 1)
    return (
        g.Div(g.Add(x, g.Cast(g.Range(0, width, 1), to=1)), g.Sqrt(g.Cast(width, to=1))),
        g.Shape(x),
        g.Trilu(g.input("h", "h")),
        g.Tile(x, [2, 3]),
    )


@case
def size_found_on_the_device(g):
    x = g.input("h", 100)
    count = g.ReduceSum(g.Cast(g.Greater(g.input(100), 0.0), to=7))
    return g.Softmax(g.Slice(g.Relu(x), [0], count, [1])), g.Neg(x)


@case
def outputs_that_no_step_writes(g):
    x = g.input("n", "w")
    y = g.Exp(x)
    return g.Identity(x), y, g.Identity(y), g.Reshape(y, [-1]), g.Identity(g.weight(3, 100))


@case
def pools(g):
    x = g.Relu(g.input("n", 16, "h", "w"))
    return (
        g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]),
        g.AveragePool(x, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 1], ceil_mode=1),
        g.AveragePool(x, kernel_shape=[3, 3], pads=[1, 1, 1, 1], count_include_pad=1),
        g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_LOWER"),
    )


@case
def resizes(g):
    x = convolve(g, g.input("n", 8, "h", "w"), 8, 16, 1, 1)
    doubled = g.Resize(x, "", [1.0, 1.0, 2.0, 2.0], mode="linear")
    return (
        convolve(g, g.Concat(doubled, g.Resize(x, "", [1.0, 1.0, 2.0, 2.0]), axis=1), 32, 8, 3, 3),
        g.Resize(x, "", [1.0, 1.0, 1.3, 0.7], mode="cubic"),
    )


@case
def residual_block(g):
    x = g.Relu(convolve(g, g.input("n", 3, "h", "w"), 3, 64, 7, 7, strides=[2, 2], pads=[3] * 4))
    y = convolve(
        g, g.Relu(convolve(g, x, 64, 128, 3, 3, pads=[1] * 4, strides=[2, 2])), 128, 192, 1, 1
    )
    y = g.BatchNormalization(
        y, g.weight(192), g.weight(192), g.weight(192), np.abs(g.weight(192)) + 0.5
    )
    y = g.Relu(g.Add(y, convolve(g, x, 64, 192, 1, 1, strides=[2, 2])))
    return y, dense(g, g.Flatten(g.GlobalAveragePool(y)), 192, 10)


@case
def inverted_residual(g):
    x = convolve(g, g.input("n", 16, "h", "w"), 16, 40, 1, 1)
    x = convolve(g, g.Mul(x, g.Sigmoid(x)), 40, 40, 5, 5, group=40, pads=[2] * 4, strides=[2, 2])
    gate = g.Sigmoid(
        convolve(g, g.Relu(convolve(g, g.GlobalAveragePool(x), 40, 6, 1, 1)), 6, 40, 1, 1)
    )
    return (
        convolve(
            g,
            g.HardSwish(
                convolve(g, g.Mul(x, gate), 40, 40, 3, 3, group=40, dilations=[2, 2], pads=[2] * 4)
            ),
            40,
            3,
            1,
            1,
        ),
    )


@case
def odd_convolutions(g):
    x = g.input("n", 48, "h", "w")
    return (
        convolve(g, x, 48, 24, 3, 3, group=3, pads=[1, 0, 2, 1]),
        convolve(g, x, 48, 36, 3, 1, group=12),
        convolve(g, x, 48, 7, 2, 3, dilations=[2, 1]),
        convolve(g, g.input("n", 5, "h", "w"), 5, 16, 3, 3, strides=[2, 2], auto_pad="SAME_UPPER"),
        convolve(g, g.input("n", 32, "w"), 32, 40, 5, pads=[2, 2], strides=[3]),
        g.Conv(x, g.input(8, 48, 3, 3)),
    )


@case
def volumes(g):
    x = g.LeakyRelu(convolve(g, g.input("n", 1, 6, "h", "w"), 1, 32, 3, 3, 3))
    x = convolve(g, x, 32, 32, 3, 3, 3, pads=[1] * 6, strides=[1, 2, 1])
    return (g.ConvTranspose(x, g.weight(32, 2, 3, 3, 3)),)


@case
def transposed_convolutions(g):
    x = g.input("n", 16, "h", "w")
    return (
        g.ConvTranspose(x, g.weight(16, 8, 4, 4), g.weight(8), strides=[2, 2], pads=[1] * 4),
        g.ConvTranspose(
            x,
            g.weight(16, 3, 3, 2),
            strides=[2, 3],
            pads=[1, 0, 1, 0],
            output_padding=[1, 2],
            group=2,
        ),
        g.ConvTranspose(
            x, g.weight(16, 4, 3, 3), strides=[3, 1], dilations=[2, 2], pads=[3, 1, 0, 2]
        ),
    )


@case
def patches(g):
    x = convolve(g, g.input("n", 3, 32, 48), 3, 64, 8, 8, strides=[8, 8])
    return (dense(g, g.Transpose(g.Reshape(x, [0, 64, -1]), perm=[0, 2, 1]), 64, 24),)


@case
def feed_forward(g):
    x = dense(g, g.input("n", "w", 72), 72, 200)
    return (g.Add(dense(g, g.Gelu(dense(g, x, 200, 1032)), 1032, 200), x),)


@case
def batched_products(g):
    a = g.input("n", 3, "h", 40)
    return (
        g.MatMul(a, g.input("n", 3, 40, "w")),
        g.MatMul(a, g.Transpose(g.input(3, 24, 40), perm=[0, 2, 1])),
        g.MatMul(g.Transpose(a, perm=[0, 1, 3, 2]), g.input("h", 5)),
        g.MatMul(a, g.weight(40)),
        g.MatMul(g.input("h", 0), g.input(0, 4)),
    )


def attend(g, x, heads, features, mask=None, guard=False):
    width = heads * features
    q, k, v = (g.Reshape(dense(g, x, width, width), [0, 0, heads, features]) for _ in range(3))
    scores = g.Div(
        g.MatMul(g.Transpose(q, perm=[0, 2, 1, 3]), g.Transpose(k, perm=[0, 2, 3, 1])),
        features**0.5,
    )
    weights = g.Softmax(scores if mask is None else g.Add(scores, mask))
    if guard:
        weights = g.Where(g.IsNaN(weights), 0.0, weights)
    return g.Reshape(
        g.Transpose(g.MatMul(weights, g.Transpose(v, perm=[0, 2, 1, 3])), perm=[0, 2, 1, 3]),
        [0, 0, width],
    )


@case
def attention(g):
    padding = g.Where(g.input("n", 1, 1, "w", dtype=bool), 0.0, float(np.finfo(np.float32).min))
    return (
        attend(g, g.input("n", "w", 128), 2, 64, padding),
        attend(g, g.input("n", "w", 120), 3, 40),
        attend(g, g.input("n", "h", 10), 2, 5),
    )


@case
def attention_with_empty_rows(g):
    mask = g.Where(
        g.And(g.input("n", 1, "w", 1, dtype=bool), g.input("w", "w", dtype=bool)), 0.0, -np.inf
    )
    return (attend(g, g.input("n", "w", 64), 2, 32, mask, guard=True),)


@case
def cross_attention(g):
    scores = g.MatMul(
        g.Mul(g.input("n", "h", 16), 0.25), g.Transpose(g.input("n", "w", 16), perm=[0, 2, 1])
    )
    filled = g.Where(g.input("h", "w", dtype=bool), scores, -1e35)
    return (g.MatMul(g.Softmax(filled), g.input("n", "w", 200)),)


def build_case(name):
    graph = Graph()
    return graph, graph.finish(*GRAPHS[name](graph))
