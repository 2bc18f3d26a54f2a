"""NaN, infinity and huge no-data values reach only the results that read them, in every kernel.

Each result is held to its own terms, since a norm would be all outlier.
"""

import itertools

import numpy as np
import pytest

import tenon
from kernels import count, forcing, kernels_of
from models import Graph

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NOT_FINITE = [np.nan, np.inf, -np.inf]
OUTLIERS = [*NOT_FINITE, 1e3, -9999, -1e9, 1e20, 3e38]
TOLERANCES = {"fp32": 2e-5, "fp16": 3e-3}


def windows(x, taps, stride, pad, fill=0):
    """For each tap, its position and the elements that it meets."""
    x = np.pad(np.float64(x), [(0, 0)] * 2 + [(pad, pad)] * len(taps), constant_values=fill)
    for tap in np.ndindex(*taps):
        ends = np.array(x.shape[2:]) - taps + tap + 1
        yield tap, x[(..., *map(slice, tap, ends, itertools.repeat(stride)))]


def convolution(x, weights, stride, pad):
    groups, total = x.shape[1] // weights.shape[1], 0
    for tap, under in windows(x, weights.shape[2:], stride, pad):
        filters = np.float64(weights[(..., *tap)]).reshape(groups, -1, weights.shape[1])
        parts = under.reshape(len(x), groups, weights.shape[1], -1)
        total = total + np.einsum("goc,ngcp->ngop", filters, parts)
    return total.reshape(len(x), -1, *under.shape[2:])


def assert_close(found, expected, terms, precision="fp32"):
    """`terms` is the sum of the magnitudes of what each result adds up."""
    special = ~np.isfinite(expected)
    # Whether finite terms overflow depends on the order in which they are added.
    certain = ~(terms > 3e38) | special
    np.testing.assert_array_equal(found[special], expected[special])
    excess = ~(np.abs(found - expected) <= TOLERANCES[precision] * terms) & certain & ~special
    assert not excess.any(), (np.argwhere(excess)[:4], found[excess][:4], expected[excess][:4])


def run(session, *inputs):
    [result] = session.run({f"x{i}": x for i, x in enumerate(inputs)}).values()
    return result


def assert_used(session, kernel, *inputs):
    steps = session.profile({f"x{i}": x for i, x in enumerate(inputs)})
    assert any(step.kernel.startswith(kernel) for step in steps), steps


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def spoiled(x, values):
    """Copies with each value in single elements, in whole pixels, and in a region."""
    random = np.random.default_rng(1)
    region = (..., *(slice(size // 2 - 1, None) for size in x.shape[2:]))
    for value in values:
        elements = random.random(x.shape) < 0.01 / x.shape[1]
        pixels = random.random((len(x), 1, *x.shape[2:])) < 0.01
        for where in elements, np.broadcast_to(pixels, x.shape), region:
            copy = x.copy()
            copy[where] = value
            yield copy


def check_convolution(inputs, weights, device, kernel, precision="fp32", stride=1, pad=1):
    """Behind it is a bias and a ReLU, which kernels fuse. Gives the plan's kernels."""
    g, rank, x = Graph(), weights.ndim - 2, inputs[0]
    bias = np.linspace(0.5, 1, len(weights), dtype=np.float32)
    attributes = {"strides": [stride] * rank, "pads": [pad] * 2 * rank}
    sums = g.Conv(
        g.input(*x.shape), weights, bias, group=x.shape[1] // weights.shape[1], **attributes
    )
    session = tenon.build(g.finish(g.Relu(sums)), precision).session(device, 2)
    bias = bias.reshape(-1, *[1] * rank)
    for x in inputs:
        expected = np.maximum(convolution(x, weights, stride, pad) + bias, 0)
        terms = convolution(np.abs(x), np.abs(weights), stride, pad) + bias
        assert_close(run(session, x), expected, terms, precision)
    assert_used(session, kernel, x)
    return kernels_of(session, {"x0": x})


def filters(*shape):
    return Graph().weight(*shape)


@pytest.mark.parametrize(
    ("shape", "columns", "pad"),
    [((2, 19, 19, 23), 21, 1), ((1, 16, 20, 23), 16, 3), ((1, 16, 3, 14, 14), 16, 1)],
)
def test_winograd_keeps_outliers_to_their_windows(shape, columns, pad):
    weights = filters(columns, shape[1], *[3] * (len(shape) - 2))
    x = normal(*shape)
    inputs = [*spoiled(x, OUTLIERS), *spoiled(np.zeros_like(x), [1e4]), np.full_like(x, 1e37)]
    check_convolution(inputs, weights, "cpu", "winograd", pad=pad)


@pytest.mark.parametrize("tap", [(1, 1), (0, 0), (2, 1)])
def test_winograd_ignores_outliers_under_weights_of_zero(tap):
    weights = np.zeros((16, 16, 3, 3), np.float32)
    weights[(..., *tap)] = filters(16, 16)
    x = normal(1, 16, 24, 24)
    stripes = np.where(np.arange(24) % 3 == 0, np.float32(-1e9), x)
    check_convolution([stripes, *spoiled(x, [-1e9, np.nan])], weights, "cpu", "winograd")


def test_winograd_weighs_each_channel():
    """One in much larger units must not hide the outliers of the others."""
    weights, inputs = filters(16, 16, 3, 3), list(spoiled(normal(1, 16, 24, 24), [-9999]))
    weights[:, 0] *= 1e-5
    for x in inputs:
        x[:, 0] = 1e5
    check_convolution(inputs, weights, "cpu", "winograd")


@pytest.mark.parametrize("value", [1e4, -1e9, 3e38, np.inf, np.nan])
@pytest.mark.parametrize("where", [(3, 5, 0, 2), (..., 5, 1, 1), (..., 0, 0)])
def test_winograd_with_outliers_among_its_weights(where, value):
    weights, x = filters(16, 16, 3, 3), np.maximum(normal(1, 16, 24, 24), 0)
    weights[where] = value
    check_convolution([x], weights, "cpu", "winograd")


def test_winograd_with_parts_a_residual_and_weights_that_are_inputs():
    g = Graph()
    parts = [g.MaxPool(g.input(1, n, 12, 17), kernel_shape=[1, 2]) for n in (133, 3)]
    sums = g.Conv(g.Concat(*parts, axis=1), g.input(37, 136, 3, 3), pads=[1] * 4)
    model = g.finish(g.LeakyRelu(g.Add(sums, g.input(1, 37, 12, 16)), alpha=0.5))
    session = tenon.build(model).session("cpu", 3)
    weights, residual = filters(37, 136, 3, 3), normal(1, 37, 12, 16)
    for channel, value, weight in (2, np.nan, 0), (130, 1e9, 0), (134, 1e9, 0), (0, 0, 1e9):
        x = np.maximum(normal(1, 136, 12, 17), 0)
        x[0, channel, 5, 6], weights[7, 9, 0, 0] = value, weight
        inputs = x[:, :133].copy(), x[:, 133:].copy(), weights, residual
        pooled = np.maximum(x[..., 1:], x[..., :-1])
        sums = convolution(pooled, weights, 1, 1) + residual
        terms = convolution(pooled, np.abs(weights), 1, 1) + np.abs(residual)
        assert_close(run(session, *inputs), np.where(sums < 0, sums / 2, sums), terms)
    assert_used(session, "winograd", *inputs)


@pytest.mark.parametrize("zeros", [0, 0.5, 0.85])
def test_winograd_takes_ordinary_activations_itself(zeros):
    """Whole numbers add up exactly in a tile that is computed directly, but not in transforms."""
    random, g = np.random.default_rng(0), Graph()
    x = np.float32(random.integers(1, 999, (1, 32, 32, 32)) * (random.random((32,) * 3) >= zeros))
    weights = np.float32(random.integers(-99, 100, (32, 32, 3, 3)))
    session = tenon.build(g.finish(g.Conv(g.input(*x.shape), weights, pads=[1] * 4))).session("cpu")

    def exact_tiles():
        is_exact = run(session, x) == convolution(x, weights, 1, 1)
        return np.argwhere(is_exact.reshape(32, 8, 4, 8, 4).all((0, 2, 4))).tolist()

    assert exact_tiles() == []
    x[..., 9:12, 13:16] = 0
    assert exact_tiles() == [[2, 3]]


#: The input, the filters, the stride and the CPU's kernel. Sizes leave lanes, panels and tiles
#: partly empty, and the GPU reads the strided images in blocks that the windows do not fill.
CONVOLUTIONS = {
    "dense": ((2, 24, 13, 15), (40, 24, 3, 3), 1, "winograd"),
    "odd_channels": ((2, 13, 11, 13), (19, 13, 3, 3), 1, "panels"),
    "stem": ((2, 3, 30, 33), (24, 3, 7, 7), 2, "panels"),
    "wide_stem": ((1, 3, 40, 43), (24, 3, 19, 19), 6, "panels"),
    "stem_of_a_signal": ((2, 1, 301), (16, 1, 10), 4, "panels"),
    "stem_of_a_volume": ((1, 2, 9, 10, 11), (16, 2, 3, 4, 5), 2, "panels"),
    "one_column": ((1, 37, 11, 13), (1, 37, 3, 3), 1, "panels"),
    "groups": ((1, 72, 11, 13), (72, 24, 3, 3), 1, "panels"),
    "narrow_groups": ((1, 32, 11, 13), (32, 4, 3, 3), 1, ""),
    "depthwise": ((2, 40, 13, 19), (40, 1, 3, 3), 1, "depthwise"),
    "large_depthwise": ((1, 24, 13, 19), (24, 1, 5, 5), 1, "depthwise"),
    "strided_depthwise": ((1, 19, 17, 21), (19, 1, 5, 4), 2, "depthwise"),
}


def check_case(name, device, precision, kernel):
    shape, filter_shape, stride, _ = CONVOLUTIONS[name]
    inputs = list(spoiled(normal(*shape), NOT_FINITE if precision == "fp16" else OUTLIERS))
    weights = filters(*filter_shape)
    return check_convolution(inputs, weights, device, kernel, precision, stride)


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions(name, device):
    check_case(name, device, "fp32", CONVOLUTIONS[name][-1] if device == "cpu" else "")


@pytest.mark.parametrize(
    ("kernel", "precision", "names"),
    [
        *((kernel, "fp16", ["dense", "wide_stem"]) for kernel in ("hopper", "patch")),
        ("joint image", "fp16", ["stem"]),
        ("mma", "fp16", ["odd_channels", "wide_stem", "groups"]),
        ("tiled", "fp32", ["odd_channels", "stem", "groups"]),
        ("dot", "fp32", ["odd_channels", "stem"]),
        ("depthwise", "fp16", ["depthwise", "narrow_groups"]),
        ("staged depthwise", "fp32", ["large_depthwise"]),
        ("halo", "fp16", ["strided_depthwise", "narrow_groups", "groups", "one_column"]),
        ("cudnn", "fp16", ["dense", "stem"]),
        ("cudnn", "fp32", ["dense"]),
    ],
)
def test_each_family_of_the_gpu(kernel, precision, names, gpu):
    with forcing(kernel, gpu) as ran:
        for name in names:
            ran += check_case(name, gpu, precision, kernel)


@pytest.mark.parametrize("name", ["groups", "narrow_groups"])
def test_cudnn_gets_no_groups_since_it_lets_a_nan_across(name, gpu, monkeypatch):
    monkeypatch.setenv("TENON_KERNELS", "cudnn")
    assert count("cudnn", check_case(name, gpu, "fp16", "")) == 0


@pytest.mark.parametrize(("rows", "depth", "columns"), [(37, 45, 21), (2, 77, 35), (45, 131, 401)])
def test_products(rows, depth, columns, device):
    g = Graph()
    model = g.finish(g.Gemm(g.input(rows, depth), g.input(columns, depth), transB=1))
    session = tenon.build(model).session(device, 2)
    for value in OUTLIERS:
        a, b = normal(rows, depth), normal(columns, depth)
        a[1, 0] = b[3, -1] = b[-1, 1] = value
        expected = np.einsum("rd,cd->rc", np.float64(a), b)
        assert_close(run(session, a, b), expected, np.abs(np.float64(a)) @ np.abs(b).T)


@pytest.mark.parametrize("kind", ["Max", "Average"])
def test_pools(kind, device):
    g, x = Graph(), normal(2, 19, 11, 14)
    attributes = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1] * 4}
    attributes |= {"count_include_pad": 1} if kind == "Average" else {}
    model = g.finish(getattr(g, f"{kind}Pool")(g.input(*x.shape), **attributes))
    session = tenon.build(model).session(device)
    for each in spoiled(x, OUTLIERS):
        under = [part for _, part in windows(each, (3, 2), 2, 1, -np.inf if kind == "Max" else 0)]
        if kind == "Max":
            np.testing.assert_array_equal(run(session, each), np.max(under, 0))
        else:
            assert_close(run(session, each), np.mean(under, 0), np.abs(under).sum(0))


def special_rows(length):
    """Each outlier first, last and everywhere, among ordinary rows."""
    rows = normal(len(OUTLIERS) + 1, 4, length)
    for group, value in zip(rows, [*OUTLIERS, -3e38], strict=True):
        group[0, 0] = group[1, -1] = group[2] = value
    return rows.reshape(-1, length)


@pytest.mark.parametrize("length", [5, 77, 2051])
def test_reductions(length, device):
    g, x = Graph(), special_rows(length)
    rows, columns = g.input(*x.shape), g.input(*x.T.shape)
    kinds = [g.ReduceMax, g.ReduceMin, g.ReduceSum]
    outputs = [kind(y, [axis]) for kind in kinds for y, axis in ((rows, 1), (columns, 0))]
    found = tenon.build(g.finish(*outputs)).session(device).run({"x0": x, "x1": x.T.copy()})
    found = np.reshape([found[name].ravel() for name in outputs], (3, 2, -1))
    for largest, smallest, total in found.transpose(1, 0, 2):
        np.testing.assert_array_equal([largest, smallest], [x.max(1), x.min(1)])
        assert_close(total, np.float64(x).sum(1), np.abs(np.float64(x)).sum(1))


@pytest.mark.parametrize("length", [5, 77, 2051, 40000])
def test_softmax_and_normalization(length, device):
    g, x = Graph(), special_rows(length)
    rows = g.input(*x.shape)
    outputs = g.Softmax(rows), g.LayerNormalization(rows, np.ones(length, np.float32))
    found = tenon.build(g.finish(*outputs)).session(device).run({"x0": x})
    wide = np.float64(x)
    powers = np.exp(wide - wide.max(1, keepdims=True))
    softmax = powers / powers.sum(1, keepdims=True)
    assert_close(found[outputs[0]], softmax, softmax + 1e-30)
    centered = wide - wide.mean(1, keepdims=True)
    normalized = centered / np.sqrt(np.mean(centered**2, 1, keepdims=True) + 1e-5)
    assert_close(found[outputs[1]], normalized, np.abs(normalized) + 1)


def test_resizing_reads_no_tap_of_weight_zero(device):
    g, x = Graph(), normal(1, 5, 9, 11)
    attributes = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    model = g.finish(g.Resize(g.input(*x.shape), "", "", [1, 5, 17, 21], **attributes))
    session = tenon.build(model).session(device)
    for each in spoiled(x, OUTLIERS):
        np.testing.assert_array_equal(run(session, each)[..., ::2, ::2], each)
