"""Sorting, selection, scans, scatter and suppression, at the sizes where their kernels change."""

import ml_dtypes
import numpy as np
import pytest

import accuracy
import tenon
from kernels import kernels_of
from models import Graph, open_session, single_node


def run(device, kernel, model, feed):
    session = open_session(model, device)
    assert any(name.startswith(kernel) for name in kernels_of(session, feed))
    return list(session.run(feed).values())


def with_ties(shape, dtype):
    random = np.random.default_rng(0)
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        values = random.integers(limits.min, limits.max, 500, dtype, endpoint=True)
        special = [limits.min, limits.max, 0]
    else:
        values = random.standard_normal(500).astype(dtype)
        special = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0]
    return random.choice(np.concatenate([values, np.array(special, dtype)]), shape)


def assert_best(device, x, k, largest):
    model, feed = single_node("TopK", x, [k], outputs=2, largest=largest, opset=24)
    kernel = (
        "" if device == "cpu" else "reduce" if k == largest == 1 and x.shape[-1] > 512 else "top_k"
    )
    values, indices = run(device, kernel, model, feed)
    ranks = np.unique(x if x.dtype.kind in "iu" else x.astype(float), return_inverse=True)[1]
    ranks = ranks.reshape(x.shape)
    expected = np.argsort(-ranks if largest else ranks, -1, kind="stable")[..., :k]
    np.testing.assert_array_equal(indices, expected)
    np.testing.assert_array_equal(
        values.astype(float), np.take_along_axis(x, expected, -1).astype(float)
    )


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize(
    ("shape", "k", "dtype"),
    [
        ((70, 1), 1, np.float32),
        ((37, 13), 5, np.int8),
        ((70, 64), 8, np.float16),
        ((9, 501), 32, np.float32),
        ((11, 100), 60, np.float16),
        ((3, 700), 700, np.float32),
        ((2, 2048), 1500, np.float64),
        ((40, 1500), 1500, np.float16),
        ((6, 4096), 4000, np.float32),
        ((5, 50), 50, np.int64),
        ((300, 600), 3, np.float32),
        ((20, 4000), 1900, np.float16),
        ((5, 513), 1, ml_dtypes.bfloat16),
        ((20, 2048), 20, np.float16),
        ((2, 3001), 1100, np.int32),
        ((2, 20000), 50, np.float16),
        ((1, 70001), 2100, np.float32),
        ((1, 17000), 7, np.int64),
        ((5, 4097), 4097, np.float16),
        ((1, 9000), 8000, np.float32),
        ((3, 5000), 5000, np.int64),
        ((700, 2), 2, np.float16),
        ((70, 4100), 4100, np.int16),
        ((70, 4097), 4097, np.float32),
        ((1, 70001), 70001, np.float16),
        ((270, 2101), 260, np.float16),
    ],
)
def test_the_best_come_in_a_stable_order(device, shape, k, dtype, largest):
    assert_best(device, with_ties(shape, dtype), k, largest)


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize(
    ("shape", "k", "dtype"),
    [
        ((1700, 1340), 4, np.float16),
        ((33, 66001), 70, np.float32),
        ((1, 2200008), 900, ml_dtypes.bfloat16),
        ((220, 10001), 3, np.int64),
    ],
)
def test_a_few_of_many_are_found_through_groups(device, shape, k, dtype, largest):
    x = with_ties(shape, dtype)
    # Rows of one value, and rows whose best all lie in the last group, which is not whole.
    x[1::7] = x[1::7, :1]
    x[::3] = 1
    x[::3, -2:] = 2 * largest
    assert_best(device, x, k, largest)


@pytest.mark.parametrize(("length", "dtype"), [(300001, np.float32), (1630000, np.float16)])
def test_a_row_too_long_for_merging(device, length, dtype):
    assert_best(device, with_ties((1, length), dtype), length, 1)


@pytest.mark.parametrize(("length", "k"), [(5000, 3), (5000, 5000), (30000, 30000)])
def test_keys_that_differ_in_few_bits(device, length, k):
    limits, shifts = np.array([[[1], [4], [4], [2**40], [2**41]], [[0], [37], [60], [0], [0]]])
    sparse = np.random.default_rng(0).integers(0, limits, (5, length)) << shifts
    assert_best(device, sparse, k, 1)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_selected_elements_keep_their_signs_and_are_not_gathered(device, dtype):
    x = np.tile(np.array([-1, 0.0, -2, -0.0, 3, -4, -5, -6, -7, -8, -9, -1], dtype), (50, 1))
    model, feed = single_node("TopK", x, [3], outputs=2)
    session = open_session(model, device)
    values, _ = session.run(feed).values()
    assert values.tobytes() == x[:, [4, 1, 3]].tobytes()
    if device == "cuda":
        assert not any("gather" in step.operations for step in session.profile(feed))


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((100, 3), 1, np.int64),
        ((5, 100), 1, np.float32),
        ((3, 1000), 1, np.float16),
        ((2, 20001), 1, np.int32),
        ((30000,), 0, np.int64),
        ((2, 70, 45), 1, np.float32),
        ((9000, 3), 0, np.float64),
        ((2, 600, 32), 1, np.float32),
        ((1, 4, 300), 1, np.int32),
        ((3, 11, 91000), 1, np.float16),
        ((2, 270401), 0, np.int64),
    ],
)
def test_running_sums(device, shape, axis, dtype):
    x = np.random.default_rng(0).integers(-2, 3, shape).astype(dtype)
    (sums,) = run(device, "scan", *single_node("CumSum", x, axis))
    np.testing.assert_array_equal(sums, np.cumsum(x, axis, dtype), strict=True)


def test_running_products_keep_signs_over_a_long_line(device):
    x = np.random.default_rng(0).choice(np.float32([-1, 1]), 20000)
    (products,) = run(device, "scan", *single_node("CumProd", x, 0, opset=26))
    np.testing.assert_array_equal(products, np.cumprod(x))


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
@pytest.mark.parametrize("shape", [(7,), (3, 1000), (129, 257)])
def test_nonzero(device, shape, share):
    x = np.random.default_rng(0).random(shape) < share
    (found,) = run(device, "compact", *single_node("NonZero", x))
    np.testing.assert_array_equal(found, np.array(np.nonzero(x)), strict=True)


@pytest.mark.parametrize("count", [0, 1, 6000])
def test_unique(device, count):
    x = np.random.default_rng(0).integers(0, 3000, count)
    model, feed = single_node("Unique", x, outputs=4)
    found = open_session(model, device).run(feed).values()
    for ours, expected in zip(found, np.unique(x, True, True, True), strict=True):
        np.testing.assert_array_equal(ours, expected, strict=True)


COMBINERS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@pytest.mark.parametrize(
    ("count", "height", "width", "dtype", "reduction"),
    [
        (5, 40, 1, np.float32, "add"),
        (1000, 50, 16, np.float16, "add"),
        (700, 300, 3, np.int64, "max"),
        (700, 9, 8, np.int8, "min"),
        (600, 5, 2, np.float64, "mul"),
        (20000, 70000, 1, np.int32, "add"),
        (20000, 3, 4, np.float32, "add"),
        (3000, 100, 8, np.float16, "none"),
        (20, 9001, 3, np.float32, "none"),
        (3000, 5000, 1, np.uint8, "none"),
        (900, 2000, 21, np.float16, "max"),
        (5000, 40, 23, np.float32, "add"),
        (300, 400, 15, np.float16, "none"),
        (30, 504, 15, np.float16, "none"),
    ],
)
def test_scatter_with_busy_rows(device, count, height, width, dtype, reduction):
    random = np.random.default_rng(0)
    rows = np.where(random.random(count) < 0.7, 1, random.integers(-height, height, count))
    x, updates = (random.integers(-2, 3, (n, width)).astype(dtype) for n in (height, count))
    if reduction == "mul":
        updates = np.sign(updates - 0.5)
    model, feed = single_node("ScatterND", x, rows[:, None], updates, reduction=reduction)
    is_narrow = device == "cpu" and dtype == np.int8
    (found,) = run(device, "reference" if is_narrow else "scatter", model, feed)
    expected = x.copy()
    if reduction == "none":
        for row, update in zip(rows, updates, strict=True):
            expected[row] = update
    else:
        COMBINERS[reduction].at(expected, rows, updates)
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("nodes", ["nodes", 100])
def test_rounds_of_messages_move_whole_rows_and_share_one_sort(device, nodes):
    graph = Graph()
    x = graph.input(nodes, 16)
    sources, targets = (graph.input("edges", dtype=np.int64) for _ in range(2))
    for _ in range(2):
        sent = graph.Gather(x, sources)
        spread = graph.Expand(graph.Unsqueeze(targets, [1]), graph.Shape(sent))
        x = graph.ScatterElements(x, spread, sent, reduction="add")
    model, feed = graph.finish(x), graph.feed(nodes=40, edges=500)
    session = open_session(model, device)
    first = session.run(feed)
    assert accuracy.error(first, accuracy.Oracle(model).run(feed)) < 1e-4
    np.testing.assert_array_equal(session.run(feed)[x], first[x])
    assert "edges, 16" not in "".join(
        line for line in tenon.build(model).graph_text().splitlines() if "int64" in line[:16]
    )
    if device == "cuda":
        assert kernels_of(session, feed).count("sort") == 1


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize(
    "given", [(5, 1, 1), (1, 6, 1), (5, 6, 1), (1, 1, 8), (5, 1, 8), (5, 6, 8)]
)
def test_indices_that_are_repeated_over_some_axes(device, given, axis):
    graph = Graph()
    x, updates = graph.input(5, 6, 8), graph.input(5, 6, 8)
    indices = graph.Expand(graph.input(*given, dtype=np.int64), [5, 6, 8])
    model = graph.finish(
        graph.GatherElements(x, indices, axis=axis),
        graph.ScatterElements(x, indices, updates, axis=axis, reduction="add"),
        graph.ScatterElements(x, indices, updates, axis=axis),
    )
    feed = graph.feed()
    found = open_session(model, device).run(feed)
    assert accuracy.error(found, accuracy.Oracle(model).run(feed)) < 1e-5


@pytest.mark.parametrize("operator", ["GatherElements", "add", "none"])
def test_one_bad_index_among_many_is_reported(device, operator):
    x, indices = np.zeros((4, 96), np.float32), np.ones((4, 96), np.int64)
    indices[2, 43] = 96
    if operator == "GatherElements":
        model, feed = single_node(operator, x, indices, axis=1)
    else:
        model, feed = single_node("ScatterElements", x, indices, x, axis=1, reduction=operator)
    with pytest.raises(tenon.Error, match="out of range"):
        open_session(model, device).run(feed)


@pytest.mark.parametrize(
    ("images", "classes", "count", "limit", "least_score"),
    [
        (2, 3, 300, 20, 0.5),
        (1, 2, 700, 400, -1),
        (1, 1, 900, 2**62, -1),
        (2, 2, 600, 550, 0.2),
        (1, 2, 2000, 500, 0.9),
    ],
)
def test_suppression(device, images, classes, count, limit, least_score):
    random = np.random.default_rng(0)
    corners = random.random((images, count, 2), np.float32) * 100
    # Each box of a chain strikes out the next, so that no order but the true one settles it.
    corners[:, :60] = 200 + np.arange(60)[:, None] * [0, 2]
    scores = random.random((images, classes, count), np.float32)
    scores[..., :60] = np.linspace(2, 1, 60)
    # A long run of equal boxes leaves whole stretches of the order with nothing to keep.
    corners[:, 60 : count * 2 // 3] = 50
    scores[:, 0, 60 : count * 2 // 3] = 0.95 + np.arange(count * 2 // 3 - 60) * 1e-6
    boxes = np.concatenate([corners, corners + 10], 2)
    model, feed = single_node(
        "NonMaxSuppression", boxes, scores, [limit], [0.5], [float(least_score)]
    )
    (expected,) = accuracy.Oracle(model).run(feed).values()
    np.testing.assert_array_equal(run(device, "suppress", model, feed)[0], expected, strict=True)
