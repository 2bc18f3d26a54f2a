"""TensorRT's sampling plugins and ModelOpt's Q/DQ, against standard operators or NumPy."""

import re

import ml_dtypes
import numpy as np
import pytest

import accuracy
import tenon
from models import Graph, open_session, single_node

TRT = {"domain": "trt"}
FP8, FP4 = ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def run(device, op_type, *operands, **attributes):
    model, feed = single_node(op_type, *operands, **attributes, **TRT)
    return list(open_session(model, device).run(feed).values())


def standard(op_type, *operands, **attributes):
    model, feed = single_node(op_type, *operands, **attributes)
    return accuracy.Oracle(model).run(feed).popitem()[1]


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, 1e-4, 1e-5, strict=True)


def test_group_normalization(device):
    x, (scale, bias) = noise(2, 6, 3, 5), noise(2, 6)
    (found,) = run(device, "GroupNormalizationPlugin", x, scale, bias, num_groups=3, eps=0.5)
    assert_close(found, standard("GroupNormalization", x, scale, bias, num_groups=3, epsilon=0.5))


@pytest.mark.parametrize(("mode", "centered", "version"), [(1, 1, "1"), (0, 0, "2")])
def test_roi_align(mode, centered, version, device):
    operands = noise(2, 3, 9, 8), np.float32([[1, 2, 11, 9], [0, 3.5, 6, 15], [4, 4, 5, 5]])
    shared = {"output_height": 2, "output_width": 3, "sampling_ratio": 2, "spatial_scale": 0.5}
    ours = {"mode": mode, "coordinate_transformation_mode": centered, "plugin_version": version}
    theirs = {
        "mode": ["max", "avg"][mode],
        "coordinate_transformation_mode": ["output_half_pixel", "half_pixel"][centered],
    }
    (found,) = run(device, "ROIAlign_TRT", *operands, np.int32([1, 0, 1]), **shared, **ours)
    assert_close(found, standard("RoiAlign", *operands, np.int64([1, 0, 1]), **shared, **theirs))


def test_modulated_deformable_convolution(device):
    x, offsets, mask = noise(2, 4, 7, 7), noise(2, 36, 4, 4), noise(2, 18, 4, 4)
    weights, bias = noise(6, 2, 3, 3), noise(6)
    ours = {"stride": [2, 2], "padding": [2, 2], "dilation": [2, 2], "deformable_group": 2}
    theirs = {"strides": [2, 2], "pads": [2] * 4, "dilations": [2, 2], "offset_group": 2}
    (found,) = run(
        device, "ModulatedDeformConv2d", x, offsets, mask, weights, bias, group=2, **ours
    )
    assert_close(found, standard("DeformConv", x, weights, offsets, bias, mask, group=2, **theirs))


def test_deformable_attention_samples_as_grid_sample_does(device):
    levels, starts = np.int32([[4, 5], [2, 3]]), np.int32([0, 20])
    values, shares = noise(2, 26, 3, 4), noise(2, 7, 3, 2, 5)
    places = noise(2, 7, 3, 2, 5, 2) / 2 + 0.5
    expected = 0
    for level, ((height, width), start) in enumerate(zip(levels, starts, strict=True)):
        image = values[:, start : start + height * width].transpose(0, 2, 3, 1)
        grid = places[:, :, :, level].swapaxes(1, 2).reshape(6, 7, 5, 2) * 2 - 1
        samples = standard("GridSample", image.reshape(6, 4, height, width), grid)
        expected += np.einsum(
            "nhfqp,nqhp->nqhf", samples.reshape(2, 3, 4, 7, 5), shares[:, :, :, level]
        )
    (found,) = run(
        device, "MultiscaleDeformableAttnPlugin_TRT", values, levels, starts, places, shares
    )
    assert_close(found, expected)


def rounded(x, dtype):
    limit = float(ml_dtypes.finfo(dtype).max)
    return x.clip(-limit, limit).astype(dtype).astype(np.float32)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_fp8_pairs_round_and_saturate(dtype, device):
    g, x = Graph(), noise(5, 8).astype(dtype)
    scale = np.array([2**-8], dtype)
    narrow = g.TRT_FP8QuantizeLinear(g.input(5, 8, dtype=dtype), scale, **TRT)
    y = g.TRT_FP8DequantizeLinear(narrow, scale, **TRT)
    found = open_session(g.finish(y), device).run({"x0": x})[y]
    assert_close(found, rounded(x / scale, FP8).astype(dtype) * scale)


def test_an_fp8_product_is_the_graph_that_the_standard_operators_give():
    def graph_text(quantize):
        g = Graph()
        operands = (quantize(g, x, np.float32(0.01)) for x in (g.input(8, 32), g.weight(32, 16)))
        return tenon.build(g.finish(g.Identity(g.MatMul(*operands)))).graph_text()

    def modelopts(g, x, scale):
        return g.TRT_FP8DequantizeLinear(g.TRT_FP8QuantizeLinear(x, scale, **TRT), scale, **TRT)

    def onnxs(g, x, scale):
        return g.DequantizeLinear(g.QuantizeLinear(x, scale, output_dtype=17), scale)

    assert graph_text(modelopts) == graph_text(onnxs)


def test_an_fp8_product_runs_on_fp8_tensor_cores(gpu):
    g, scale = Graph(), np.float32(2**-5)
    x, weights = noise(200, 256), noise(256, 96)
    operands = (
        g.TRT_FP8DequantizeLinear(g.TRT_FP8QuantizeLinear(value, scale, **TRT), scale, **TRT)
        for value in (g.input(200, 256), weights)
    )
    y = g.MatMul(*operands)
    session = open_session(g.finish(y), gpu)
    if not re.search(r"H[128]00|H20\b|L4|RTX [45]0", session.device_name):
        pytest.skip(f"{session.device_name} may have no FP8 tensor cores")
    # Where the tensor cores lack the type, a step before the product widens its operand.
    quantizing, product = session.plan({"x0": x}).steps
    assert quantizing.result.startswith("float8") and product.kernel.startswith(("hopper", "mma"))
    expected = rounded(x / scale, FP8) @ rounded(weights / scale, FP8) * scale**2
    assert accuracy.relative_error(session.run({"x0": x}), {y: expected}) < 1e-3


def test_int4_blocks_follow_the_scales_shape(device):
    g, x, scales = Graph(), noise(32, 6), np.abs(noise(2, 6)) / 4
    spread = scales.repeat(16, 0)
    narrow = g.TRT_INT4QuantizeLinear(g.input(32, 6), scales, **TRT)
    outputs = (
        g.TRT_INT4DequantizeLinear(narrow, scales, **TRT),
        g.DequantizeLinear(x, scales, axis=0, block_size=16, **TRT),
    )
    for found in open_session(g.finish(*outputs), device).run({"x0": x}).values():
        assert_close(found, np.round(x / spread).clip(-8, 7) * spread)


def test_nvfp4(device):
    x = noise(3, 32)
    x[1, :16] = 0
    largest = np.abs(x).reshape(3, 2, 16).max(2)
    unit = largest.max() / np.float32(6) / np.float32(448)
    scales = rounded(largest / 6 / unit, FP8)
    spread = (scales * unit).repeat(16, 1)
    steps = rounded(x / np.where(spread > 0, spread, 1), FP4)
    found = run(device, "TRT_FP4DynamicQuantize", x, unit, block_size=16, outputs=2)
    assert [part.dtype for part in found] == [FP4, FP8]
    assert_close(found[0].astype(np.float32), steps)
    assert_close(found[1].astype(np.float32), scales)
    assert_close(run(device, "TRT_FP4QDQ", x, block_size=16)[0], steps * spread)


def test_mxfp8(device):
    g, x = Graph(), noise(3, 64) * np.float32([[1], [1e-3], [1e4]])
    exponents = np.ceil(np.log2(np.abs(x).reshape(3, 2, 32).max(2) / 448))
    spread = (2**exponents).repeat(32, 1)
    steps, blocks = rounded(x / spread, FP8), {"axis": -1, "block_size": 32, **TRT}
    parts = g.TRT_MXFP8DynamicQuantize(g.input(3, 64), output_dtype=17, outputs=2, **blocks)
    stored = steps.astype(FP8), (exponents + 127).astype(np.uint8)
    outputs = [
        g.TRT_MXFP8DequantizeLinear(*each, output_dtype=1, **blocks)
        for each in (parts, stored, (x, 1.0))
    ]
    for found in open_session(g.finish(*outputs), device).run({"x0": x}).values():
        assert_close(found, steps * spread)


@pytest.mark.parametrize(
    ("op_type", "settings", "message"),
    [
        ("ROIAlign_TRT", {"output_height": 0}, "output_height must be from 1"),
        ("ModulatedDeformConv2d", {"padding": [1]}, "padding must be two small numbers"),
        ("MultiscaleDeformableAttnPlugin_TRT", {}, "the values must have 4 axes"),
        ("TRT_FP4QDQ", {"block_size": 0}, "block_size must be positive"),
        ("NMS_TRT", {"inputOrder": [0, 1, 7]}, "inputOrder must have 0, 1 and 2"),
    ],
)
def test_bad_nodes_are_named(op_type, settings, message):
    model, _ = single_node(op_type, *[noise(2, 4)] * 3, **settings, **TRT)
    with pytest.raises(tenon.Error, match=f"node '{op_type}0'.*{message}"):
        tenon.build(model)
