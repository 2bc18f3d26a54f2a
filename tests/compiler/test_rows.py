"""Reductions, softmax and normalization of every kind of shape, against NumPy in float64."""

import re

import numpy as np
import pytest

from kernels import forcing, kernels_of, skip_unless_hopper
from models import Graph, open_session, operations, single_node

TOLERANCES = {np.float32: 2e-5, np.float16: 4e-3, np.float64: 1e-9}


def noise(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


def run(model, feed, device, wish=""):
    """The one result, which a second run must repeat. A GPU runs the kernel that is wished for."""
    with forcing(wish if device == "cuda" else "") as ran:
        session = open_session(model, device)
        (first,), (second,) = (session.run(feed).values() for _ in range(2))
        ran += kernels_of(session, feed)
    assert first.tobytes() == second.tobytes()
    slow = [step.operations for step in session.plan(feed).steps if "reference" in step.kernel]
    assert first.dtype == np.float64 or not re.search("reduce|softmax|normalize", str(slow))
    return first


def assert_close(found, expected):
    tolerance = TOLERANCES[found.dtype.type]
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def standardized(x, axes, epsilon=1e-5):
    x = x.astype(np.float64)
    with np.errstate(invalid="ignore"):
        centered = x - x.mean(axes, keepdims=True)
        return centered / np.sqrt((centered**2).mean(axes, keepdims=True) + np.float32(epsilon))


def in_groups(x, groups):
    return standardized(x.reshape(len(x), groups, -1), 2).reshape(x.shape)


def exported_group_norm(g, x, groups, scale, shift):
    rows = g.InstanceNormalization(
        g.Reshape(x, [0, groups, -1]), np.ones(groups, scale.dtype), np.zeros(groups, scale.dtype)
    )
    return g.Add(g.Mul(g.Reshape(rows, g.Shape(x)), scale[:, None, None]), shift[:, None, None])


def standard_group_norm(g, x, groups, scale, shift):
    return g.GroupNormalization(x, scale, shift, num_groups=groups)


def microsoft_group_norm(g, x, groups, scale, shift):
    return g.GroupNorm(
        x, scale, shift, groups=groups, activation=0, channels_last=0, domain="com.microsoft"
    )


def decomposed_group_norm(g, x, groups, scale, shift):
    rows = g.Reshape(x, [0, groups, len(scale) // groups, -1])
    centered = g.Sub(rows, g.ReduceMean(rows, [2, 3]))
    deviation = g.Sqrt(g.Add(g.ReduceMean(g.Mul(centered, centered), [2, 3]), 1e-5))
    y = g.Reshape(g.Div(centered, deviation), g.Shape(x))
    return g.Add(g.Mul(y, scale[:, None, None]), shift[:, None, None])


def channels_last(norm, shape, groups, scale, shift):
    g = Graph()
    x = g.Transpose(g.input(*shape, dtype=scale.dtype), perm=[0, 3, 1, 2])
    y = norm(g, x, groups, scale, shift)
    return g.finish(g.Transpose(g.Mul(y, g.Sigmoid(y)), perm=[0, 2, 3, 1]))


def activated_group_norm(x, groups, scale, shift):
    y = in_groups(x.transpose(0, 3, 1, 2), groups).transpose(0, 2, 3, 1) * scale + shift
    return y / (1 + np.exp(-y))


@pytest.mark.parametrize(
    "norm", [exported_group_norm, standard_group_norm, microsoft_group_norm, decomposed_group_norm]
)
@pytest.mark.parametrize("groups", [1, 4, 24])
def test_each_form_of_group_norm_keeps_channels_last(norm, groups, device):
    scale, shift = noise(2, 24)
    model = channels_last(norm, ("n", "h", "w", 24), groups, scale, shift)
    assert operations(model) == ["normalize", "multiply", "add", "sigmoid", "multiply"]
    x = noise(2, 5, 7, 24) + 3
    assert_close(run(model, {"x0": x}, device), activated_group_norm(x, groups, scale, shift))
    (empty,) = open_session(model, device).run({"x0": x[:, :0]}).values()
    assert empty.shape == (2, 0, 7, 24)


@pytest.mark.parametrize(
    ("shape", "groups", "dtype", "wish"),
    [
        ((2, 9, 7, 80), 8, np.float16, "rows 8x32"),
        ((1, 37, 41, 120), 4, np.float16, "rows 16x16"),
        ((1, 67, 71, 32), 32, np.float16, "rows 4x64"),
        ((1, 47, 61, 128), 128, np.float16, "rows 16x16"),
        ((2, 33, 35, 32), 8, np.float32, "rows 8x32"),
        ((3, 31, 43, 15), 5, np.float32, "rows 16x16"),
        ((1, 1, 3, 1200), 300, np.float32, "rows 256x1"),
        ((1, 4, 5, 514), 2, np.float32, ""),
        ((1, 17, 19, 6), 3, np.float64, ""),
    ],
)
def test_groups_that_fit_no_vector(shape, groups, dtype, wish, device):
    scale, shift = noise(2, shape[-1], dtype=dtype) / 2
    x = noise(*shape, dtype=dtype) + noise(shape[-1], dtype=dtype)
    model = channels_last(exported_group_norm, shape, groups, scale, shift)
    assert_close(run(model, {"x0": x}, device, wish), activated_group_norm(x, groups, scale, shift))


@pytest.mark.parametrize("wish", ["rows cluster 8 4x64", "rows cluster 4 16x32"])
def test_a_cluster_shares_its_groups(wish, gpu):
    skip_unless_hopper()
    shape, (scale, shift) = (2, 37, 41, 80), noise(2, 80, dtype=np.float16) / 2
    x = noise(*shape, dtype=np.float16) + noise(80, dtype=np.float16)
    model = channels_last(exported_group_norm, shape, 8, scale, shift)
    assert_close(run(model, {"x0": x}, gpu, wish), activated_group_norm(x, 8, scale, shift))


def test_a_cluster_shares_a_long_row(gpu):
    skip_unless_hopper()
    g, rows = Graph(), awkward_rows(20004)
    model = g.finish(g.LayerNormalization(g.input(*rows.shape), np.ones(1, "f")))
    assert_close(run(model, {"x0": rows}, gpu, "rows cluster 8 1x256"), standardized(rows, 1))


@pytest.mark.parametrize(
    ("shape", "axis", "block"), [((2, 40000), 1, "1x256"), ((5000, 24), 0, "4x128")]
)
def test_a_cluster_finds_an_extreme(shape, axis, block, gpu):
    skip_unless_hopper()
    x = noise(*shape, dtype=np.float16)
    model, feed = single_node("ArgMax", x, axis=axis, keepdims=0)
    np.testing.assert_array_equal(
        run(model, feed, gpu, f"reduce cluster 8 {block}"), x.argmax(axis)
    )


def test_a_scale_for_each_group(device):
    g, x, (scale, shift) = Graph(), noise(2, 12, 5, 3), noise(2, 4)
    rows = g.InstanceNormalization(g.Reshape(g.input(*x.shape), [0, 4, -1]), scale, shift)
    found = run(g.finish(g.Reshape(rows, x.shape)), {"x0": x}, device)
    scale, shift = (np.repeat(each, 3)[:, None, None] for each in (scale, shift))
    assert_close(found, in_groups(x, 4) * scale + shift)


def awkward_rows(length):
    rows = noise(8, length)
    rows[0] = -9999
    rows[1] = 1e4 + rows[1] / 100
    rows[2] *= 1e25
    rows[3] = np.sign(rows[3]) * 3e38
    rows[4, 0] = rows[5, -1] = 1e7
    rows[6, length // 2] = np.inf
    rows[7, 1] = np.nan
    return rows


@pytest.mark.parametrize(
    ("is_transposed", "length"),
    [(False, 20004), (False, 12), (False, 1500), (True, 50), (True, 5001)],
)
def test_statistics_are_sound(is_transposed, length, device):
    g, rows = Graph(), awkward_rows(length)
    x = np.ascontiguousarray(rows.T[None]) if is_transposed else rows[None]
    turn = (lambda y: g.Transpose(y, perm=[0, 2, 1])) if is_transposed else (lambda y: y)
    y = g.InstanceNormalization(turn(g.input(*x.shape)), np.ones(8, "f"), np.zeros(8, "f"))
    found = run(
        g.finish(turn(y)), {"x0": x}, device, {5001: "rows 2x128", 1500: "rows 64"}.get(length, "")
    )[0]
    assert_close(found.T if is_transposed else found, standardized(rows, 1))


@pytest.mark.parametrize(("length", "wish"), [(132, "rows 8 by 2"), (1700, "rows 64 by 2")])
def test_rows_that_share_a_thread_stay_apart(length, wish, gpu):
    g, (scale, shift) = Graph(), noise(2, length)
    rows = np.concatenate([noise(507, length), awkward_rows(length)])
    model = g.finish(g.LayerNormalization(g.input(*rows.shape), scale, shift))
    assert_close(run(model, {"x0": rows}, gpu, wish), standardized(rows, 1) * scale + shift)


@pytest.mark.parametrize(
    ("shape", "axis", "dtype", "wish"),
    [
        ((2, 70001), 1, np.float32, "rows 256"),
        ((1, 90000), 1, np.float16, "rows 512"),
        ((2, 19, 9, 24), 1, np.float16, ""),
        ((1500, 5), 1, np.float32, ""),
        ((3, 150, 7), 1, np.float32, ""),
        ((9001, 6), 0, np.float32, "rows 4x64"),
        ((2, 3, 300), 1, np.float64, ""),
    ],
)
def test_softmax_along_any_axis(shape, axis, dtype, wish, device):
    x = 4 * noise(*shape, dtype=dtype)
    rows = np.moveaxis(x, axis, -1)
    rows[..., : shape[axis] // 2] = -np.inf
    if x.size > 2 * shape[axis]:
        rows[(0,) * (x.ndim - 1)] = -np.inf
        rows[(1,) * x.ndim] = np.inf
    model, feed = single_node("Softmax", x, axis=axis)
    assert operations(model) == ["softmax"]
    with np.errstate(invalid="ignore"):
        powers = np.exp(x.astype(np.float64) - x.max(axis, keepdims=True))
    np.testing.assert_allclose(
        run(model, feed, device, wish),
        powers / powers.sum(axis, keepdims=True),
        rtol=TOLERANCES[dtype],
        atol=np.finfo(dtype).smallest_subnormal,
    )


REDUCTIONS = [
    ((100003,), [0], "reduce 1x256"),
    ((3, 40000), [1], "reduce 1x256"),
    ((5000, 24), [0], "reduce 4x64"),
    ((7001, 3), [0], "reduce 4x64"),
    ((2, 900, 5, 8), [1, 3], "reduce 8x32"),
    ((30, 7, 90, 16), [0, 2], "reduce 8x32"),
    ((1100, 3), [1], "reduce 256x1"),
    ((2, 520), [0], "reduce 64x1"),
]


@pytest.mark.parametrize(("shape", "axes", "wish"), REDUCTIONS)
@pytest.mark.parametrize(
    ("op_type", "reduce", "dtype"),
    [
        ("ReduceMean", np.mean, np.float16),
        ("ReduceMax", np.max, np.float32),
        ("ReduceSum", np.sum, np.int32),
    ],
)
def test_reductions(shape, axes, wish, op_type, reduce, dtype, device):
    x = (20 * noise(*shape) + 5).astype(dtype)
    found = run(*single_node(op_type, x, axes, keepdims=0), device, wish)
    if dtype == np.float16:
        assert_close(found, reduce(x.astype(np.float64), tuple(axes)))
    else:
        np.testing.assert_array_equal(found, reduce(x, tuple(axes)))


@pytest.mark.parametrize(("shape", "axes", "wish"), [row for row in REDUCTIONS if len(row[1]) == 1])
@pytest.mark.parametrize(
    ("op_type", "find", "last", "dtype"),
    [
        ("ArgMax", np.argmax, 0, np.float16),
        ("ArgMin", np.argmin, 1, np.float32),
        ("ArgMax", np.argmax, 1, np.int8),
    ],
)
def test_positions_of_extremes(shape, axes, wish, op_type, find, last, dtype, device):
    x, (axis,) = noise(*shape).clip(-2, 2).round().astype(dtype), axes
    if dtype != np.int8 and x.ndim > 1:
        rows = np.moveaxis(x, axis, -1)
        rows[0, [0, 1]], rows[1] = np.nan, -np.inf if op_type == "ArgMax" else np.inf
    model, feed = single_node(op_type, x, axis=axis, keepdims=0, select_last_index=last)
    expected = shape[axis] - 1 - find(np.flip(x, axis), axis) if last else find(x, axis)
    np.testing.assert_array_equal(run(model, feed, device, wish), expected)
