"""Integer arithmetic that decides shapes, which the planner does in registers."""

import numpy as np
import pytest

import tenon
from models import Graph, assert_matches, open_session

SIZES = {
    "moves": lambda g, a: g.Gather(
        g.Reshape(g.Transpose(g.Expand(g.Reshape(a, [2, 1, 2]), [2, 3, 2])), [-1]), [-1, 6]
    ),
    "slices": lambda g, a: g.Slice(g.Concat(a, [3], g.Abs(g.Neg(a)), axis=0), [4], [0], [0], [-2]),
    "reductions": lambda g, a: g.Concat(
        g.Sub(g.ReduceMax(a), g.ReduceMin(a)), g.Div(g.ReduceProd(a), g.ReduceSum(a)), axis=0
    ),
    "broadcasts": lambda g, a: g.ReduceMax(
        g.Mod(g.Sub(g.Reshape(a, [4, 1]), [9, 2]), 5), [0], keepdims=0
    ),
    "choices": lambda g, a: g.Gather(g.Mul(g.Where(g.Less(a, 3), g.Add(a, 4), a), 2), [0, 3]),
    "indices": lambda g, a: g.Add(g.Gather(a, g.Mod(g.Gather(a, [1, 2]), 4)), 1),
}


def expanded_to(make):
    graph = Graph()
    x, numbers = graph.input(1, 1), graph.input(4, dtype=np.int64)
    return graph, graph.finish(graph.Expand(x, make(graph, numbers)))


@pytest.mark.parametrize("name", SIZES)
def test_sizes_follow_the_inputs(name, device):
    graph, model = expanded_to(SIZES[name])
    lists = graph.random.integers(1, 7, (6, 4))
    assert_matches(model, [graph.feed() | {"x1": numbers} for numbers in lists], device)


def test_a_division_by_zero_names_its_node(device):
    graph, model = expanded_to(lambda g, a: g.Div(g.Gather(a, [0, 1]), g.Gather(a, [2, 3])))
    session = open_session(model, device)
    with pytest.raises(tenon.Error, match=r"Div2.*division by zero"):
        session.run(graph.feed() | {"x1": np.array([4, 6, 2, 0])})
    [found] = session.run(graph.feed() | {"x1": np.array([4, 6, 2, 2])}).values()
    assert found.shape == (2, 3)


def test_sizes_that_do_not_broadcast_are_refused_after_others_that_did(device):
    graph = Graph()
    model = graph.finish(graph.Relu(graph.Add(graph.input("n"), graph.Relu(graph.input("m")))))
    session = assert_matches(model, [graph.feed(n=3, m=3), graph.feed(n=1, m=4)], device)
    with pytest.raises(tenon.Error, match="do not broadcast"):
        session.run(graph.feed(n=3, m=4))
