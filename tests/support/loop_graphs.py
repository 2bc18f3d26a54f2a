"""Models with loops and branches. Each takes x0, which is float[n, 4]."""

import numpy as np

from models import Graph

LOOPS = {}
ROUND = (np.int64, np.bool_)


def case(function):
    LOOPS[function.__name__] = function
    return function


def build_loop(name):
    graph = Graph()
    outputs = LOOPS[name](graph, graph.input("n", 4))
    return graph, graph.finish(*outputs)


def length(g, x):
    return g.Gather(g.Shape(x), 0)


def zeros(*shape):
    return np.zeros(shape, np.float32)


@case
def counted(g, x):
    """Rows of 16 bytes are written in place, and those of 4 are copied."""

    def step(i, going, state):
        state = g.Tanh(g.Add(g.MatMul(state, g.weight(4, 4) / 2), g.Gather(x, i)))
        return going, state, state, g.ReduceSum(state, keepdims=0)

    body = g.body(step, *ROUND, np.float32)
    return g.Loop(length(g, x), "", zeros(1, 4), body=body, outputs=3)


@case
def counter(g, x):
    """As TensorFlow writes a loop: the limit is a state that never changes."""

    def step(_, __, i, end, total):
        following = g.Add(i, 1)
        return g.Less(following, end), following, end, g.Add(total, g.Gather(x, i)), total

    end = length(g, x)
    body = g.body(step, *ROUND, np.int64, np.int64, np.float32)
    return g.Loop("", g.Less(0, end), 0, end, zeros(4), body=body, outputs=4)


@case
def nested(g, x):
    def inner(j, going, total):
        return going, g.Add(g.Mul(total, 0.5), g.Cast(j, to=1))

    def outer(i, going, state):
        start = g.Add(state, g.Gather(x, i))
        return going, g.Loop(3, "", start, body=g.body(inner, *ROUND, np.float32))

    return [g.Loop(length(g, x), "", zeros(4), body=g.body(outer, *ROUND, np.float32))]


@case
def appended(g, x):
    def step(i, going, rows, columns):
        row = g.Sin(g.Gather(x, i))
        rows = g.Concat(rows, g.Unsqueeze(row, [0]), axis=0)
        return going, rows, g.Concat(columns, g.Reshape(row, [2, 2]), axis=1)

    body = g.body(step, *ROUND, np.float32, np.float32)
    return g.Loop(length(g, x), "", x, zeros(2, 1), body=body, outputs=2)


@case
def on_a_shape(g, x):
    """The branch also gives a shape, which the rest of the model needs."""

    def side(scale, columns):
        return g.body(lambda: (g.Mul(x, scale), g.Concat([-1], [columns], axis=0)))

    is_long = g.Greater(length(g, x), 5)
    y, shape = g.If(is_long, then_branch=side(2.0, 2), else_branch=side(3.0, 4), outputs=2)
    return [g.Relu(g.Reshape(y, shape))]


#: Those so far need nothing from the device, and so can be captured.
CAPTURABLE = list(LOOPS)


@case
def appended_and_read(g, x):
    def step(i, going, rows):
        row = g.Add(g.ReduceMean(rows, [0]), g.Gather(x, i))
        return going, g.Concat(rows, row, row, axis=0)

    return [g.Loop(length(g, x), "", zeros(1, 4), body=g.body(step, *ROUND, np.float32))]


@case
def appended_now_and_then(g, x):
    def step(i, going, rows):
        row = g.Unsqueeze(g.Gather(x, i), [0])
        longer = g.body(lambda: [g.Concat(rows, row, axis=0)])
        is_kept = g.Greater(g.ReduceSum(row, keepdims=0), 0.0)
        return going, g.If(is_kept, then_branch=longer, else_branch=g.body(lambda: [rows]))

    return [g.Loop(length(g, x), "", zeros(0, 4), body=g.body(step, *ROUND, np.float32))]


@case
def sizes_from_a_table(g, x):
    widths = g.Add(g.ArgMax(x, axis=1, keepdims=1), 1)

    def step(i, going, pieces):
        return going, g.Concat(pieces, g.Slice(g.Gather(x, i), [0], g.Gather(widths, i)), axis=0)

    return [g.Loop(length(g, x), "", zeros(0), body=g.body(step, *ROUND, np.float32))]


@case
def pasted(g, x):
    """As Mask R-CNN's masks are: each round resizes a row to a length of its own, and pads it."""
    ends = g.Concat(g.ArgMin(x, axis=1), g.Mul(g.ArgMax(x, axis=1), 5), axis=1)

    def step(i, going, rows):
        start, end = g.Split(g.Add(g.Gather(ends, i), g.Mod(i, 7)), num_outputs=2, outputs=2)
        width = g.ReduceMax(g.Concat(g.Sub(end, start), [2], axis=0))
        row = g.Resize(g.Gather(x, g.Unsqueeze(i, [0])), "", "", width, mode="linear", axes=[1])
        around = g.Concat([0], start, [0], g.Sub(32, g.Add(start, width)), axis=0)
        return going, g.Concat(rows, g.Pad(row, around), axis=0)

    return [g.Loop(length(g, x), "", zeros(0, 32), body=g.body(step, *ROUND, np.float32))]


@case
def until_the_device_says(g, x):
    def step(i, _, total):
        total = g.Add(total, g.ReduceL1(g.Gather(x, i), keepdims=0))
        return g.Less(total, 30.0), total, total

    body = g.body(step, *ROUND, np.float32)
    return g.Loop(length(g, x), True, np.float32(0), body=body, outputs=2)


@case
def round_as_a_size(g, x):
    """Its rounds are alike, but a recording of some cannot stand for others."""

    def step(i, going, total):
        start = g.Unsqueeze(i, [0])
        return going, g.Add(total, g.Slice(x, start, g.Add(start, 1)))

    return [g.Loop(length(g, x), "", zeros(1, 4), body=g.body(step, *ROUND, np.float32))]
