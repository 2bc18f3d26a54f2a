"""Loops and branches: what the host decides, what is recorded, and what grows in place."""

import re

import numpy as np
import pytest

import accuracy
import tenon
from loop_graphs import LOOPS, ROUND, build_loop, length, zeros
from models import Graph, assert_matches, open_session
from texts import parse


@pytest.mark.parametrize("name", LOOPS)
def test_each_loop_on_changing_and_repeated_lengths(name, device):
    """A GPU records the rounds when it meets a length again, and then replays them."""
    graph, model = build_loop(name)
    assert_matches(model, [graph.feed(n=n) for n in (1, 9, 9, 9, 2, 71, 71, 71, 9)], device)


@pytest.mark.parametrize("name", ["counted", "appended"])
def test_a_long_loop_replays_one_recording_for_many_rounds(name, device):
    graph, model = build_loop(name)
    assert_matches(model, [graph.feed(n=333)], device)


def steps_in_rounds(model, feed, precision="fp32"):
    steps = open_session(model, "cpu", precision).profile(feed)
    return [step for step in steps if step.rounds > 1]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_round_does_not_copy_what_has_grown(precision):
    g = Graph()
    x = g.MatMul(g.input("n", 4), g.weight(4, 4))

    def step(i, going, rows, columns):
        row = g.MatMul(g.Unsqueeze(g.Gather(x, i), [0]), g.weight(4, 4))
        columns = g.Concat(columns, g.Reshape(row, [2, 2]), axis=1)
        return going, g.Concat(rows, row, axis=0), columns

    body = g.body(step, *ROUND, np.float32, np.float32)
    model = g.finish(*g.Loop(length(g, x), "", zeros(0, 4), zeros(2, 0), body=body, outputs=2))
    steps = steps_in_rounds(model, g.feed(n=20), precision)
    assert steps and not any("concat" in step.operations for step in steps)
    assert_matches(model, [g.feed(n=20)], "cpu", precision)


@pytest.mark.parametrize("columns", ["4", "m"])
def test_a_round_over_a_sequence_does_not_work_on_all_of_it(columns, device):
    model = parse(f"""main (float[n, {columns}] x) => (float[n, {columns}] y) {{
        rows = SplitToSequence (x)
        sines = SequenceMap (rows) <
            body = each (float[1, {columns}] a) => (float[1, {columns}] b) {{ b = Sin (a) }}
        >
        y = ConcatFromSequence <axis = 0> (sines)
    }}""")
    x = np.random.default_rng(0).standard_normal((80, 4), np.float32)
    session = open_session(model, device)
    for _ in range(2):
        np.testing.assert_allclose(session.run({"x": x})["y"], np.sin(x), 1e-5, 1e-6)
    results = [step.result for step in steps_in_rounds(model, {"x": x})]
    sizes = [np.prod([int(size) for size in re.findall(r"[\[ ](\d+)", text)]) for text in results]
    assert sizes and max(sizes) <= 16, results


def test_a_part_that_does_not_fit_is_named(device):
    g = Graph()
    first, part = g.input("n", "a"), g.input(1, "b")
    body = g.body(lambda _, going, rows: (going, g.Concat(rows, part, axis=0)), *ROUND, np.float32)
    session = open_session(g.finish(g.Loop(2, "", first, body=body)), device)
    with pytest.raises(tenon.Error, match=r"Loop.*cannot append.*\[1, 3\].*\[2, 4\]"):
        session.run(g.feed(n=2, a=4, b=3))
    assert next(iter(session.run(g.feed(n=2, a=3, b=3)).values())).shape == (4, 3)
    assert next(iter(session.run(g.feed(n=0, a=4, b=3)).values())).shape == (2, 3)


def test_a_branch_on_a_shape_is_decided_while_planning(device):
    g = Graph()
    x = g.input("n", 4)
    sides = {
        "then_branch": g.body(lambda: [g.Concat(x, x, axis=0)]),
        "else_branch": g.body(lambda: [g.Sin(x)]),
    }
    y = g.If(g.Greater(length(g, x), 5), **sides)
    session = open_session(g.finish(y), device)
    for rows, expected, operation in [(6, 12, "concat"), (5, 5, "sin")]:
        assert session.output_shapes(g.feed(n=rows)) == {y: (expected, 4)}
        steps = session.plan(g.feed(n=rows)).steps
        assert [step.operations for step in steps] == ["branch", operation]


@pytest.mark.parametrize("has_counter", [False, True])
def test_a_loop_that_the_host_counts_can_be_cancelled(has_counter, device):
    def step(_, going, i, x):
        return g.Less(i, 2**62) if has_counter else going, g.Add(i, 1), g.Sin(x)

    def cancel(phase, *_):
        if phase == "looping":
            raise KeyboardInterrupt

    g = Graph()
    limit, body = g.input(dtype=np.int64), g.body(step, *ROUND, np.int64, np.float32)
    model = g.finish(*g.Loop(limit, True, 0, g.input(4), body=body, outputs=2))
    session = tenon.build(model).session(device, progress=cancel)
    with pytest.raises(KeyboardInterrupt):
        session.run(g.feed() | {limit: np.array(2**62)})
    feed = g.feed() | {limit: np.array(3)}
    assert accuracy.error(session.run(feed), accuracy.Oracle(model).run(feed)) < 1e-5
