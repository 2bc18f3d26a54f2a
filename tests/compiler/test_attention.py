"""Attention's heads, lengths, windows and masks, in each of its kernels."""

import numpy as np
import pytest

import tenon
from kernels import count, forcing, kernels_of, pose_as, skip_unless_hopper
from models import Graph, assert_matches, open_session, operations

LIMITS = {"fp32": 2e-5, "tf32": 4e-3, "fp16": 4e-3, "bf16": 3e-2}
LOWEST = float(np.finfo(np.float32).min)


def attended(q, k, v, adjust):
    """All are [batch, heads, positions, features]. `adjust` turns scaled products into scores."""
    k, v = (np.repeat(x.astype(float), q.shape[1] // x.shape[1], 1) for x in (k, v))
    with np.errstate(invalid="ignore"):
        scores = adjust(q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3]))
        weights = np.exp(scores - scores.max(3, keepdims=True))
        return weights / weights.sum(3, keepdims=True) @ v


def check(model, feed, expected, device, precision, kernel=""):
    with forcing(kernel, device) as ran:
        session = open_session(model, device, precision)
        (found,) = session.run(feed).values()
        ran += kernels_of(session, feed)
    np.testing.assert_allclose(found, expected, LIMITS[precision], LIMITS[precision])
    return ran


def cached_attention(queries, keys, lengths, heads=(4, 2), features=(64, 64), **attributes):
    """ONNX's Attention over a cache that holds NaN past each length."""
    g = Graph(opset=25)
    q = g.input("n", heads[0], "queries", features[0])
    k, v = (g.input("n", heads[1], "keys", size) for size in features)
    model = g.finish(g.Attention(q, k, v, "", "", "", g.input("n", dtype=np.int64), **attributes))
    feed = g.feed(n=len(lengths), queries=queries, keys=keys) | {"x3": np.int64(lengths)}
    length = feed["x3"].reshape(-1, 1, 1, 1)
    behind = length - queries + np.arange(queries)[:, None] - np.arange(keys)
    ahead = 0 if attributes.get("is_causal") else attributes.get("right_window_size", np.inf)
    seen = (np.arange(keys) < length) & (behind >= -ahead)
    seen &= behind <= attributes.get("left_window_size", np.inf)
    cap = attributes.get("softcap")
    expected = attended(
        *(feed[name] for name in (q, k, v)),
        lambda s: np.where(seen, cap * np.tanh(s / cap) if cap else s, -np.inf),
    )
    for name in (k, v):
        feed[name] = np.where(np.arange(keys)[:, None] < length, feed[name], np.float32("nan"))
    return model, feed, np.where(seen.any(3, keepdims=True), expected, 0)


WINDOWS = {
    "none": {},
    "causal": {"is_causal": 1},
    "sliding": {"is_causal": 1, "left_window_size": 70, "softcap": 2.5},
    "both_ways": {"left_window_size": 9, "right_window_size": 150},
}


@pytest.mark.parametrize("queries", [1, 3, 150])
@pytest.mark.parametrize("window", WINDOWS)
def test_lengths_and_windows(window, queries, device):
    case = cached_attention(queries, 300, [300, 0, 131, 2], features=(24, 20), **WINDOWS[window])
    assert operations(case[0]).count("attention") == 1
    check(*case, device, "fp32")


@pytest.mark.parametrize("window", WINDOWS)
def test_the_reference_kernel(window):
    case = cached_attention(20, 90, [90, 0, 13], features=(8, 4), **WINDOWS[window])
    check(*case, "cpu", "fp32", "-attention")


@pytest.mark.parametrize("window", ["none", "sliding", "both_ways"])
@pytest.mark.parametrize(
    ("kernel", "precision", "queries"),
    [
        ("plain", "fp32", 5),
        ("fma attention 64x32", "fp32", 70),
        ("flash 64x64", "fp16", 70),
        ("flash 32x64", "tf32", 70),
        ("split attention 8x2/1", "fp16", 1),
        ("split attention 4x2/any", "bf16", 11),
        ("split attention 4x2/any", "fp32", 2),
        ("hopper pipeline 128x128t", "fp16", 150),
        ("hopper pipeline 192x128t", "bf16", 210),
    ],
)
def test_lengths_and_windows_in_each_kernel(kernel, precision, queries, window, gpu):
    case = cached_attention(queries, 400, [400, 0, 131], **WINDOWS[window])
    check(*case, gpu, precision, kernel)


@pytest.mark.parametrize(
    ("kernel", "architecture"),
    [("flash 64x64", 70), ("flash 64x64", 80), ("hopper pipeline 128x128t", None)],
)
def test_a_dense_mask_in_whole_vectors(kernel, architecture, gpu, monkeypatch):
    if architecture:
        pose_as(architecture, monkeypatch)
    g = Graph(opset=25)
    shapes = (1, 2, 70, 64), (1, 2, 152, 64), (1, 2, 152, 64), (1, 2, 70, 152)
    model = g.finish(g.Attention(*(g.input(*shape, dtype=np.float16) for shape in shapes)))
    feed = g.feed()
    q, k, v, mask = feed.values()
    check(model, feed, attended(q, k, v, lambda scores: scores + mask), gpu, "fp16", kernel)


@pytest.mark.parametrize("queries", [1, 7])
def test_a_cluster_shares_the_keys(queries, gpu):
    case = cached_attention(queries, 2100, [2100, 37], is_causal=1)
    skip_unless_hopper()
    check(*case, gpu, "fp16", "split attention 4x2/8")


@pytest.mark.parametrize(
    ("kernel", "precision", "features"),
    [
        ("flash", "fp16", (256, 256)),
        ("flash", "fp16", (512, 512)),
        ("flash", "bf16", (192, 128)),
        ("flash", "fp16", (21, 35)),
        ("flash", "fp16", (30, 30)),
        ("flash", "bf16", (36, 60)),
        ("fma attention", "fp32", (300, 300)),
        ("split attention", "fp16", (512, 512)),
        ("split attention", "fp32", (9, 130)),
        ("hopper pipeline 128x128t", "fp16", (40, 40)),
        ("hopper pipeline 128x176t", "fp16", (80, 80)),
        ("hopper pipeline 128x96t", "fp16", (192, 128)),
        ("hopper pipeline 128x80t", "fp16", (256, 256)),
        ("hopper pipeline 64x48f", "fp16", (512, 512)),
    ],
)
def test_heads_of_any_size(kernel, precision, features, gpu):
    queries = 3 if kernel.startswith("split") else 70
    case = cached_attention(queries, 200, [187], (2, 1), features, is_causal=1)
    check(*case, gpu, precision, kernel)


@pytest.mark.parametrize(
    ("architecture", "kernel", "precision"),
    [
        (70, "fma attention", "bf16"),
        (70, "flash", "fp16"),
        (75, "flash", "fp16"),
        (86, "flash", "fp16"),
    ],
)
def test_a_large_head_on_older_gpus(architecture, kernel, precision, gpu, monkeypatch):
    pose_as(architecture, monkeypatch)
    check(*cached_attention(40, 70, [61], (1, 1), (512, 512)), gpu, precision, kernel)


@pytest.mark.parametrize(("kernel", "queries"), [("flash 64x64", 50), ("split attention 8x1/1", 3)])
def test_voltas_tensor_cores(kernel, queries, gpu, monkeypatch):
    pose_as(70, monkeypatch)
    check(*cached_attention(queries, 150, [150, 61], **WINDOWS["sliding"]), gpu, "fp16", kernel)


@pytest.mark.parametrize("tile", ["192x128t", "128x192t", "128x128f", "256x64t", "64x128f"])
@pytest.mark.parametrize("window", ["none", "causal"])
def test_a_pipeline_with_more_jobs_than_blocks(tile, window, gpu):
    case = cached_attention(590, 600, [600, 595], (18, 1), (16, 16), **WINDOWS[window])
    check(*case, gpu, "fp16", f"hopper pipeline {tile}")


@pytest.mark.parametrize("past", [0, 5])
def test_causality_starts_at_the_first_new_key(past, device):
    g = Graph(opset=23)
    q, k, v = (g.input(1, 2, rows, 8) for rows in (7, 9, 9))
    caches = ["", g.input(1, 2, past, 8), g.input(1, 2, past, 8)] if past else []
    model, feed = g.finish(g.Attention(q, k, v, *caches, is_causal=1)), g.feed()
    keys, values = feed[k], feed[v]
    if past:
        keys, values = (
            np.concatenate([feed[a], feed[b]], 2) for a, b in zip(caches[1:], (k, v), strict=True)
        )
    seen = np.tri(7, 9 + past, past, bool)
    expected = attended(feed[q], keys, values, lambda s: np.where(seen, s, -np.inf))
    check(model, feed, expected, device, "fp32")


def exported_attention(g, adjust, queries, keys, heads=2, group=1, features=32):
    q = g.input("n", heads * group, queries, features)

    def repeated(x):
        copies = g.Expand(g.Unsqueeze(x, [2]), [1, 1, group, 1, 1])
        return g.Reshape(copies, [0, heads * group, -1, features])

    k, v = (repeated(g.input("n", heads, keys, features)) for _ in range(2))
    scores = g.Mul(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), features**-0.5)
    return g.finish(g.MatMul(g.Softmax(adjust(scores)), v))


@pytest.mark.parametrize(("heads", "group"), [(2, 3), (1, 4)])
def test_exported_groups_and_caps_are_recognized(heads, group, device):
    g = Graph()
    model = exported_attention(
        g, lambda s: g.Mul(g.Tanh(g.Div(s, 3.0)), 3.0), "queries", "keys", heads, group
    )
    assert set(operations(model)) == {"transpose", "attention"}
    assert "softcap=3" in tenon.build(model, "fp32").graph_text()
    feed = g.feed(n=2, queries=9, keys=21)
    expected = attended(*feed.values(), lambda s: 3 * np.tanh(s / 3))
    check(model, feed, expected, device, "fp32")


def heads_in_the_batch(g, q, k, v):
    """As in BART and CLIP: the products are bmm, and the mask sees the heads apart."""
    q, k, v = (g.Reshape(x, [-1, 7, 8]) for x in (q, k, v))
    scores = g.Reshape(g.MatMul(q, g.Transpose(k, perm=[0, 2, 1])), [-1, 3, 7, 7])
    scores = g.Reshape(g.Add(scores, g.input("n", 1, 7, 7)), [-1, 7, 7])
    return g.MatMul(g.Softmax(scores), v)


def reshaped_weights(g, q, k, v):
    """As in DeBERTa."""
    q, k, v = (g.Reshape(x, [-1, 7, 8]) for x in (q, k, v))
    scores = g.Add(g.MatMul(q, g.Transpose(k, perm=[0, 2, 1])), g.Slice(q, [0], [7], [2]))
    scores = g.Where(g.input("n", 1, 1, 7, dtype=bool), -30.0, g.Reshape(scores, [-1, 3, 7, 7]))
    return g.MatMul(g.Reshape(g.Softmax(scores), [-1, 7, 7]), v)


def shifted_windows(g, q, k, v):
    """As in Swin V2: a scale and a bias for each head, and a mask for each window."""
    q, k, v = (g.Concat(x, g.Neg(x), axis=0) for x in (q, k, v))
    scores = g.Mul(
        g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), np.float32([[[0.5]], [[-1]], [[2]]])
    )
    scores = g.Reshape(g.Add(scores, g.weight(3, 7, 7)), [-1, 2, 3, 7, 7])
    scores = g.Reshape(g.Add(scores, g.input(1, 2, 1, 7, 7)), [-1, 3, 7, 7])
    return g.MatMul(g.Softmax(scores), v)


def five_axes(g, q, k, v):
    q = g.Concat(g.Unsqueeze(q, [2]), g.Unsqueeze(g.Neg(q), [2]), axis=2)
    k, v = (g.Unsqueeze(x, [2]) for x in (k, v))
    scores = g.MatMul(q, g.Transpose(k, perm=[0, 1, 2, 4, 3]))
    return g.MatMul(g.Softmax(g.Add(scores, g.input(3, 1, 1, 7))), v)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("form", [heads_in_the_batch, reshaped_weights, shifted_windows, five_axes])
def test_batch_axes_may_change_on_the_way(form, precision, device):
    g = Graph()
    model = g.finish(form(g, *(g.input("n", 3, 7, 8) for _ in range(3))))
    assert "attention" in operations(model) and "softmax" not in operations(model)
    assert_matches(model, [g.feed(n=1), g.feed(n=3)], device, precision)


def test_a_scale_for_each_head_does_not_overflow_the_queries(device):
    g = Graph()
    q, k, v = (g.input(1, 2, 7, 8) for _ in range(3))
    scores = g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2]))
    model = g.finish(g.MatMul(g.Softmax(g.Mul(scores, np.float32([[[100]], [[3]]]))), v))
    feed = g.feed()
    feed[q] = np.sign(feed[q]) * np.float32(1024)
    feed[k] = np.sign(feed[k]) * np.float32(2**-14)
    assert "attention" in operations(model)
    assert_matches(model, [feed], device, "fp16")


@pytest.mark.parametrize("pixels", [900, "pixels"])
def test_attention_among_channels_stays_two_products(pixels, device):
    g = Graph()
    q, k, v = (g.input(1, 2, 24, pixels) for _ in range(3))
    scores = g.Mul(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), 1 / 30)
    model = g.finish(g.MatMul(g.Softmax(scores), v))
    assert "attention" not in operations(model)
    assert_matches(model, [g.feed(pixels=900)], device)


@pytest.mark.parametrize("wide", ["scores", "values"])
def test_products_of_two_types_are_recognized(wide, device):
    g = Graph()
    q, k, v = (g.input(2, 2, rows, 16, dtype=np.float16) for rows in (9, 21, 21))
    inputs = [g.Cast(x, to=1) if wide == "scores" else x for x in (q, k)]
    scores = g.Mul(
        g.Cast(g.MatMul(inputs[0], g.Transpose(inputs[1], perm=[0, 1, 3, 2])), to=1), 0.25
    )
    weights = g.Cast(g.Softmax(scores), to=10 if wide == "scores" else 1)
    model, feed = g.finish(g.MatMul(weights, v if wide == "scores" else g.Cast(v, to=1))), g.feed()
    assert set(operations(model)) == {"transpose", "attention"}
    check(model, feed, attended(*feed.values(), lambda s: s), device, "fp16")


@pytest.mark.parametrize("kernel", ["flash 64x64", "hopper pipeline 128x128t"])
def test_a_mask_of_positions_is_never_written_out(kernel, gpu):
    g, size = Graph(), 260

    def adjust(scores):
        earlier = g.LessOrEqual(g.input(size, dtype=np.int64), g.input(size, 1, dtype=np.int64))
        return g.Add(scores, g.Where(earlier, 0.0, LOWEST))

    model, feed = exported_attention(g, adjust, size, size), g.feed(n=1)
    # Keys out of order give the last rows holes.
    feed |= {"x3": np.r_[:250, 259:249:-1], "x4": np.arange(size)[:, None]}
    seen = feed["x3"] <= feed["x4"]
    expected = attended(*list(feed.values())[:3], lambda s: np.where(seen, s, LOWEST))
    # The other steps make q, k and v narrow.
    assert count("pointwise", check(model, feed, expected, gpu, "fp16", kernel)) <= 3


@pytest.mark.parametrize("kernel", ["plain", "flash 64x64", "hopper pipeline 128x128t"])
@pytest.mark.parametrize(("height", "width"), [(7, 7), (3, 64)])
def test_a_bias_of_rows_and_columns_is_never_written_out(height, width, kernel, gpu):
    g, keys = Graph(), height * width

    def adjust(scores):
        rows, columns = g.input("n", 2, 70, height, 1), g.input("n", 2, 70, 1, width)
        return g.Add(scores, g.Reshape(g.Add(rows, columns), [0, 2, 70, keys]))

    model, feed = exported_attention(g, adjust, 70, keys), g.feed(n=2)
    q, k, v, rows, columns = feed.values()
    expected = attended(q, k, v, lambda s: s + (rows + columns).reshape(s.shape))
    # The other steps make q, k and v narrow.
    assert len(check(model, feed, expected, gpu, "fp16", kernel)) <= 4


def masked_attention(fill, replaces, spoil=None):
    """A sliding window over padded keys. Late queries see no key, and one row has holes."""
    queries, keys = 270, 1030
    g = Graph()

    def adjust(scores):
        allowed = g.input("n", 1, queries, keys, dtype=bool)
        return (
            g.Where(allowed, scores, fill)
            if replaces
            else g.Add(scores, g.Where(allowed, 0.0, fill))
        )

    model, feed = exported_attention(g, adjust, queries, keys, 1, 2), g.feed(n=1)
    allowed = (abs(3 * np.arange(queries)[:, None] - np.arange(keys)) < 50) & (
        np.arange(keys) < 740
    )
    allowed[130, ::7] = True
    feed["x3"] = allowed[None, None]
    if spoil:
        spoil(feed)

    def scores_of(s):
        return np.where(allowed, s, fill if replaces else s.astype(np.float32) + np.float32(fill))

    return model, feed, attended(*list(feed.values())[:3], scores_of)


MASKED_KERNELS = ["flash 64x64", "hopper pipeline 128x128t"]


@pytest.mark.parametrize("kernel", MASKED_KERNELS)
@pytest.mark.parametrize(
    ("fill", "replaces"), [(LOWEST, False), (-np.inf, False), (-3.0, False), (-1e4, True)]
)
def test_a_masks_spans_stand_for_it(fill, replaces, kernel, gpu):
    assert count("mask_spans", check(*masked_attention(fill, replaces), gpu, "fp16", kernel)) == 1


def hide_a_nan_key(feed):
    feed["x1"][0, 0, 1000, 5] = np.nan


def hide_an_infinite_value(feed):
    feed["x2"][0, 0, 1000, 5] = np.inf


def hide_a_score_beyond_the_mask(feed):
    feed["x0"][..., 0] = 8
    feed["x1"][0, 0, 1000, 0] = 16384


@pytest.mark.parametrize("kernel", MASKED_KERNELS)
@pytest.mark.parametrize(
    "spoil", [hide_a_nan_key, hide_an_infinite_value, hide_a_score_beyond_the_mask]
)
def test_a_mask_does_not_skip_what_shows_through_it(spoil, kernel, gpu):
    check(*masked_attention(-1e4, False, spoil), gpu, "fp16", kernel)
