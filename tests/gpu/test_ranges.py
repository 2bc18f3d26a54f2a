"""Shapes that change: what is tuned, what is borrowed, and that the results stay right."""

import numpy as np
import pytest

import accuracy
import tenon
from graphs import dense
from models import Graph


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TENON_CACHE_DIR", str(tmp_path))


def layers(graph, count=3):
    """Alike but for their weights, and the last but for its activation too."""
    x = graph.input("n", 64)
    for _ in range(count):
        x = graph.Add(x, graph.Relu(dense(graph, x, 64, 64)))
    return graph.finish(graph.Add(x, graph.Tanh(dense(graph, x, 64, 64))))


def listening(engine):
    phases = []
    return engine.session("cuda", progress=lambda phase, *_: phases.append(phase)), phases


def check(session, model, graph, rows):
    feed = graph.feed(n=rows)
    expected = accuracy.Oracle(model).run(feed)
    # A shape's first run launches its kernels one by one, and later ones replay a graph.
    for _ in range(3):
        assert accuracy.relative_error(session.run(feed), expected) < 1e-2


def test_a_range_is_tuned_throughout_before_the_first_run(gpu):
    graph = Graph()
    model = layers(graph)
    session, phases = listening(tenon.build(model, "fp16", {"x0": ((20, 64), (40, 64), (320, 64))}))
    assert "tuning" in phases
    phases.clear()
    for rows in (20, 33, 320, 77, 319):
        check(session, model, graph, rows)
    assert phases == []


def test_layers_that_are_alike_keep_their_own_constants_at_new_shapes(gpu):
    """A new shape builds only the first of them."""
    graph = Graph()
    x = first = graph.input("n", 64)
    outputs = []
    for layer in range(5):
        x = graph.Add(x, graph.Mul(graph.Tanh(dense(graph, x, 64, 64)), 0.3 + 0.2 * layer))
        outputs.append(graph.Softmax(graph.Slice(x, [-3], [2**31])))
        x = graph.Sub(graph.Softmax(x), first)
    model = graph.finish(*outputs)
    session = tenon.build(model, "fp16").session("cuda")
    for rows in (40, 41, 79, 21, 40):
        check(session, model, graph, rows)


def test_a_fault_in_a_repeated_layer_names_that_layer(gpu):
    graph = Graph()
    x = graph.input("n", 8)
    model = graph.finish(*[graph.Gather(x, graph.input("n", dtype=np.int64)) for _ in range(3)])
    session = tenon.build(model).session("cuda")
    session.run(graph.feed(n=5))
    with pytest.raises(tenon.Error, match="Gather1"):
        session.run(graph.feed(n=6) | {"x2": np.full(6, 6)})


def test_tables_stay_right_while_plans_come_and_go(gpu):
    """More shapes than a session keeps plans for, so that their memory is used again."""
    graph = Graph()
    x = graph.input(1, 2, "n", 5)
    scales = np.array([1, 1, 1.5, 2], np.float32)
    twins = [graph.Resize(image, "", scales, mode="linear") for image in (x, graph.Softmax(x))]
    model = graph.finish(*twins)
    session, oracle = tenon.build(model).session("cuda"), accuracy.Oracle(model)
    for rows in [*range(2, 90), *range(89, 1, -7)]:
        feed = graph.feed(n=rows)
        assert accuracy.error(session.run(feed), oracle.run(feed)) < 1e-5


def test_without_hints_a_shape_borrows_from_one_that_is_near(gpu):
    graph = Graph()
    model = layers(graph, 1)
    session, phases = listening(tenon.build(model, "fp16"))
    counts = []
    for rows in (40, 79, 21, 80):
        check(session, model, graph, rows)
        counts.append(phases.count("tuning"))
    assert counts[0] == counts[1] == counts[2] < counts[3]


def test_a_range_may_hold_shapes_that_the_model_refuses(gpu):
    graph = Graph()
    model = graph.finish(graph.Relu(graph.Reshape(graph.input("n"), np.array([-1, 6]))))
    session = tenon.build(model, "fp32", {"x0": ((1,), (6,), (100,))}).session("cuda")
    [found] = session.run({"x0": np.arange(-3, 9, dtype=np.float32)}).values()
    np.testing.assert_array_equal(found, np.arange(-3, 9).clip(0).reshape(2, 6))
    with pytest.raises(tenon.Error, match="100"):
        session.run({"x0": np.zeros(100, np.float32)})


@pytest.mark.parametrize("count", [2**18 - 1, 2**18, 3 * 2**17 + 5, 2**24 + 2**18 + 1])
def test_large_host_arrays_arrive_whole(count, gpu):
    graph = Graph()
    model = graph.finish(
        graph.Sub(graph.input("n", dtype=np.int32), graph.input("n", dtype=np.int32))
    )
    a = np.arange(count, dtype=np.int32)
    [found] = tenon.build(model).session("cuda").run({"x0": 3 * a, "x1": a[::-1].copy()}).values()
    np.testing.assert_array_equal(found, 4 * a - (count - 1))
