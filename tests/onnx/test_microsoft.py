"""The domain com.microsoft: against ONNX Runtime or, for what it runs only on a GPU, against the
standard operators or NumPy. Its attention operators are in support/operator_cases.py."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest

import accuracy
import tenon
from models import Graph, assert_matches, open_session, operations

CASES, PAIRS = {}, {}
MS = {"domain": "com.microsoft"}


def case(make):
    CASES[make.__name__] = make
    return make


def pairs(make):
    """`make` yields each operator's result with that of the standard operators which it fuses."""
    PAIRS[make.__name__] = make
    return make


def integers(g, dtype, *shape):
    """Of 7 bits if signed, since ONNX Runtime's sums of products saturate on some processors."""
    return g.random.integers(*((0, 256) if dtype == np.uint8 else (-64, 64)), shape, dtype)


def scales(g, *shape):
    return g.random.uniform(0.002, 0.004, shape).astype(np.float32)


def quantized(g, x, dtype=np.uint8, scale=0.0311):
    """The integers, the scale and the zero point."""
    parameters = np.float32(scale), dtype(121 if dtype == np.uint8 else -3)
    return g.QuantizeLinear(x, *parameters), *parameters


@case
def fused_products(g):
    x, y = g.input("n", 6), g.input(3, 4, 6)
    gemm = x, g.weight(5, 6), g.weight(5)
    for name in "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh":
        yield g.FusedGemm(*gemm, transB=1, activation=name, **MS)
    for name, more in [
        ("LeakyRelu", {}),
        ("Elu", {}),
        ("ThresholdedRelu", {}),
        ("HardSigmoid", {"activation_beta": 0.4}),
        ("Selu", {"activation_gamma": 1.2}),
    ]:
        yield g.FusedGemm(
            *gemm, transB=1, beta=0.5, activation=name, activation_alpha=0.3, **more, **MS
        )
    yield g.FusedMatMul(y, g.input(4, 3, 6), transBatchA=1, transB=1, alpha=0.5, **MS)
    yield g.FusedMatMul(y, y, transBatchA=1, transBatchB=1, transA=1, **MS)
    yield g.TransposeMatMul(x, x, transA=1, **MS)


@case
def fused_convolutions(g):
    operands = g.input("n", 4, 6, 5), g.weight(6, 2, 3, 3), g.weight(6)
    settings = {"group": 2, "pads": [1, 1, 1, 1], **MS}
    for name, numbers in ("LeakyRelu", [0.2]), ("Clip", [-0.1, 0.6]), ("HardSigmoid", [0.3, 0.4]):
        yield g.FusedConv(*operands, activation=name, activation_params=numbers, **settings)
    yield g.FusedConv(*operands, g.input("n", 6, 6, 5), activation="Relu", **settings)


@case
def quantized_elementwise(g):
    for dtype in np.uint8, np.int8:
        a, b = quantized(g, g.input("n", 3, 4), dtype), quantized(g, g.input(4), dtype, 0.0207)
        c, result = quantized(g, g.input("n", 3, 4), dtype, 0.0419), (np.float32(0.0523), a[2])
        yield g.QLinearAdd(*a, *b, *result, **MS)
        yield g.QLinearMul(*a, *b, *result, **MS)
        yield g.QLinearLeakyRelu(*a, *result, alpha=0.2, **MS)
        yield g.QLinearSigmoid(*a, np.float32(0.0081), a[2], **MS)
        yield g.QLinearConcat(*result, *a, *c, axis=-2, **MS)
        yield g.QLinearWhere(g.Greater(g.input("n", 3, 4), 0.0), *a, *c, *result, **MS)
        for settings in {"opset": 13}, {"opset": 13, "axis": 1}, {"opset": 11, "axis": 1}:
            least = dtype(np.iinfo(dtype).min)
            yield g.QLinearSoftmax(*a, np.float32(1 / 256), least, **settings, **MS)


@case
def quantized_windows(g):
    x = quantized(g, g.input("n", 4, 5, 4))
    result = np.float32(0.0173), np.uint8(100)
    window = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 1], **MS}
    weights = integers(g, np.int8, 6, 4, 3, 2), scales(g, 6), np.zeros(6, np.int8)
    for last in 0, 1:
        yield g.QLinearGlobalAveragePool(*x, *result, channels_last=last, **MS)
        yield g.QLinearAveragePool(
            *x, *result, channels_last=last, count_include_pad=last, **window
        )
    yield g.QLinearConv(*x, *weights, *result, np.int32([900] * 6), channels_last=1, **window)
    yield g.NhwcMaxPool(x[0], **window)


@case
def quantized_products(g):
    x = g.input("n", 24)
    a, sums = quantized(g, x), g.random.integers(-5000, 5000, 6, np.int32)
    for b in [
        (integers(g, np.int8, 24, 6), scales(g, 6), np.zeros(6, np.int8)),
        (integers(g, np.uint8, 24, 6), scales(g), np.uint8(119)),
        (integers(g, np.uint8, 24, 6), scales(g, 6), integers(g, np.uint8, 6)),
    ]:
        yield g.QGemm(*a, *b, sums, np.float32(0.03), np.uint8(130), **MS)
        yield g.QGemm(*a, b[0].T, *b[1:], sums, transB=1, alpha=0.5, **MS)
        yield g.QGemm(g.Transpose(a[0]), *a[1:], *b, transA=1, **MS)
        yield g.MatMulIntegerToFloat(a[0], b[0], a[1], b[1], a[2], b[2], g.weight(6), **MS)
        yield g.DynamicQuantizeMatMul(g.input(2, "n", 24), *b, g.weight(6), **MS)
    yield g.DynamicQuantizeMatMul(x, integers(g, np.int8, 24, 6), scales(g, 1), **MS)


@case
def quantizers_of_each_width(g):
    x = g.input("n", 4)
    for dtype in np.int8, np.uint16, np.int16, ml_dtypes.int4, ml_dtypes.uint4:
        for parameters in (scales(g), np.array(3, dtype)), (scales(g, 4), np.ones(4, dtype)):
            steps = g.QuantizeLinear(x, *parameters, axis=-1, **MS)
            yield g.DequantizeLinear(steps, *parameters, axis=-1, **MS)
    yield g.DequantizeLinear(np.int32([70000, -3]), scales(g, 2), axis=0, **MS)


@case
def quantized_transformer(g):
    x, scale, zero = quantized(g, g.input(2, "n", 8))
    weights = x, integers(g, np.int8, 8, 24), g.weight(24), scale
    mask = g.Min(g.input(2, "n", dtype=np.int32), np.int32(1))
    settings = {"num_heads": 2, **MS}
    yield g.QAttention(*weights, scales(g, 24), np.int32([1, 2]), zero, **settings)
    past = g.input(2, 2, 2, 3, 4)
    yield from g.QAttention(
        *weights, scales(g), "", zero, np.int8(2), past, unidirectional=1, outputs=2, **settings
    )
    ids = g.input(2, "n", dtype=np.int32)
    tables = [integers(g, np.uint8, *shape) for shape in [(3, 8), (9, 8), (3, 8), (8,), (8,)]]
    parameters = [scales(g) for _ in tables] + [integers(g, np.uint8) for _ in tables]
    yield from g.QEmbedLayerNormalization(ids, ids, *tables, mask, *parameters, outputs=2, **MS)


@case
def weights_in_blocks(g):
    x, rows = g.input("n", 32), g.Sub(g.input("n", 2, dtype=np.int64), 1)
    for kind in 0, 1:
        packed = integers(g, np.uint8, 96)
        yield g.MatMulBnb4(
            x, packed, scales(g, 12), K=32, N=6, block_size=16, quant_type=kind, **MS
        )
    settings = {"block_size": 16, **MS}
    for bits in 2, 4, 8:
        table = integers(g, np.uint8, 5, 6 * bits), rows, scales(g, 5, 3)
        zero_points = integers(g, np.uint8, 5, (3 * bits + 7) // 8)
        yield g.GatherBlockQuantized(*table, bits=bits, **settings)
        yield g.GatherBlockQuantized(*table, zero_points, bits=bits, **settings)
    for dtype in ml_dtypes.int4, ml_dtypes.uint4:
        table = g.random.integers(0, 8, (20, 40)).astype(dtype)
        for axis, blocked, shape in (0, 1, (20, 3)), (1, 1, (20, 3)), (1, 0, (2, 40)):
            parameters = scales(g, *shape), g.random.integers(0, 8, shape).astype(dtype)
            axes = {"gather_axis": axis, "quantize_axis": blocked}
            yield g.GatherBlockQuantized(table, rows, *parameters, **axes, **settings)


SWIGLU = {
    "activation_type": "swiglu",
    "swiglu_fusion": 1,
    "activation_alpha": 1.702,
    "activation_beta": 1.0,
    "swiglu_limit": 0.9,
}


@case
def experts(g):
    x, scores = g.input("n", 16), g.input("n", 4)
    last = g.weight(4, 16, 32), g.weight(4, 16)
    for settings in SWIGLU, *({"activation_type": name} for name in ("relu", "gelu", "silu")):
        width = 64 if settings is SWIGLU else 32
        first = g.weight(4, width, 16) * 8, g.weight(4, width)
        for k in 1, 2:
            routing = {"k": k, "normalize_routing_weights": k - 1}
            yield g.MoE(x, scores, *first, *last, **routing, **settings, **MS)


@case
def quantized_experts(g):
    x, scores = g.input("n", 32), g.input("n", 4)
    for bits, blocks, normalizes in (4, (), 1), (8, (), 0), (4, (2,), 1):
        layers = [
            operand
            for rows in (64, 32)
            for operand in (
                integers(g, np.uint8, 4, rows, 4 * bits),
                scales(g, 4, rows, *blocks),
                g.weight(4, rows),
            )
        ]
        settings = {"k": 2, "expert_weight_bits": bits, "normalize_routing_weights": normalizes}
        if blocks:
            settings["block_size"] = 16
            layers += ["", "", "", *(integers(g, np.uint8, 4, n, bits // 4) for n in (64, 32))]
        yield g.QMoE(x, scores, *layers, **settings, **SWIGLU, **MS)


@case
def recurrent_attention(g):
    q, k, v = g.input(2, "n", 8), g.Mul(g.input(2, "n", 8), 0.3), g.input(2, "n", 12)
    a, b = g.input(2, "n", 4), g.input(2, "n", 4)
    gates = g.LinearAttentionGate(a, g.weight(4), -np.abs(g.weight(4)), b, outputs=2, **MS)
    yield from g.LinearAttention(
        q, k, v, g.input(2, 4, 4, 3), *gates, q_num_heads=2, kv_num_heads=4, outputs=2, **MS
    )
    convolved = g.input(2, 4, "n"), g.weight(4, 1, 3), g.weight(4), g.input(2, 4, 2)
    yield from g.CausalConvWithState(*convolved, activation="silu", ndim=1, outputs=2, **MS)
    yield g.GatedRMSNorm(q, g.weight(4), k, **MS)
    yield g.GatedRMSNorm(q, g.weight(8), k, activation="sigmoid", **MS)
    yield g.GatedAdd(q, k, g.input(2, "n", 1), **MS)


@case
def gated_delta_net(g):
    q, k, v = g.input(2, "n", 2, 4), g.input(2, "n", 2, 4), g.input(2, "n", 4, 3)
    a, b, state = g.input(2, "n", 4), g.input(2, "n", 4), g.input(2, 4, 3, 4)
    settings = {"qk_l2_norm": 1, "beta_activation": "sigmoid", "outputs": 2, **MS}
    rest = b, state, g.weight(4)
    yield from g.GatedDeltaNet(
        q, g.Mul(k, 1e-4), v, "", a, *rest, g.weight(4), gate_activation="qwen", **settings
    )
    fine = g.input(2, "n", 4, 4)
    yield from g.GatedDeltaNet(
        q, k, v, "", fine, *rest, g.weight(16), gate_activation="kda", scale=0.3, **settings
    )
    packed, decay = g.Reshape(g.input(2, "n", 28), [-1, 28]), g.Reshape(g.Neg(g.Abs(a)), [-1, 4])
    yield from g.GatedDeltaNet(
        packed, "", "", "", decay, "", state, update_rule="gated", outputs=2, **MS
    )


@case
def multimodal_rotary_embedding(g):
    places = g.input(3, 2, "n", dtype=np.int64), g.weight(9, 6), g.weight(9, 6)
    for layout in 0, 1:
        settings = {"mrope_section": [3, 2, 1], "mrope_layout": layout, **MS}
        yield g.MRotaryEmbedding(g.input(2, 3, "n", 12), *places, scale=0.5, **settings)
        partly = {"num_heads": 2, "rotary_embedding_dim": 12, "interleaved": 1}
        yield g.MRotaryEmbedding(g.input(2, "n", 32), *places, **partly, **settings)


def attention_operands(g, past):
    """The queries, keys and values, and the number of positions with the past ones."""
    q = g.input(1, "n", 64)
    total = g.Cast(g.Add(g.Shape(q, start=1, end=2), past), to=6)
    return (q, g.input(1, "n", 32), g.input(1, "n", 32)), total


@case
def quantized_caches(g):
    for bits, kind, shape in (
        (8, "PER_TENSOR", (1,)),
        (8, "PER_CHANNEL", (1, 2, 1, 16)),
        (4, "PER_TENSOR", (1,)),
    ):
        fresh, total = attention_operands(g, 3)
        dtype = np.int8 if bits == 8 else np.uint8
        caches = [integers(g, dtype, 1, 2, 3, 2 * bits) for _ in "kv"]
        steps = [scales(g, *shape) * (10 if bits == 8 else 100) for _ in "kv"]
        lengths = g.Sub(total, np.int32(1)), g.Squeeze(total)
        settings = {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits}
        heads = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3, **MS}
        yield from g.GroupQueryAttention(
            *fresh, *caches, *lengths, *[""] * 5, *steps, **settings, **heads
        )


@pytest.mark.parametrize("name", CASES)
def test_operators_match_onnx_runtime(name, device):
    is_old = tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 32)
    if is_old and name in ("recurrent_attention", "gated_delta_net"):
        pytest.skip("needs ONNX Runtime 1.32")
    graph = Graph()
    model = graph.finish(*CASES[name](graph))
    session, oracle = open_session(model, device), accuracy.Oracle(model)
    for feed in graph.feed(n=2), graph.feed(n=7):
        found = session.run(feed)
        for output, expected in oracle.run(feed).items():
            assert (found[output].dtype, found[output].shape) == (expected.dtype, expected.shape)
            if expected.dtype.itemsize == 1:
                # A few may round the other way.
                steps = np.abs(found[output].astype(int) - expected)
                assert steps.max() <= 1 and steps.sum() <= 1 + steps.size / 50, output
            else:
                assert accuracy.error(found, {output: expected}) <= accuracy.LIMITS["fp32"], output


@pytest.mark.parametrize("direction", ["forward", "bidirectional"])
@pytest.mark.parametrize("columns", [(), (32,)])
def test_quantized_lstm_is_nearer_to_floats_than_onnx_runtime(direction, columns, device):
    g, count = Graph(), 1 + (direction == "bidirectional")
    x, bias = g.input(5, 2, 8), g.weight(count, 64)
    weights = [integers(g, np.int8, count, 8, 32) for _ in "wr"]
    steps, zeros = scales(g, count, *columns), np.zeros((count, *columns), np.int8)
    settings = {"hidden_size": 8, "direction": direction, "outputs": 3}
    rest = bias, np.int32([5, 3]), "", "", "", steps, zeros, steps, zeros
    found = g.DynamicQuantizeLSTM(x, *weights, *rest, **settings, **MS)
    floats = [(w * steps.reshape(count, 1, -1)).transpose(0, 2, 1) for w in weights]
    exact = g.LSTM(x, *floats, *rest[:2], **settings)
    model, feed = g.finish(*found, *exact), g.feed()
    ours, theirs = open_session(model, device).run(feed), accuracy.Oracle(model).run(feed)
    assert accuracy.relative_error(ours, theirs) < 0.01
    for name, reference in zip(found, exact, strict=True):
        np.testing.assert_allclose(ours[name], theirs[reference], atol=1e-5)


@pairs
def diffusion(g):
    x, skip, bias = g.input(2, "n", 3, 8), g.input(2, 8), g.weight(8)
    first, last = {"perm": [0, 3, 1, 2]}, {"perm": [0, 2, 3, 1]}
    affine = g.weight(8), g.weight(8)

    def normalized(image):
        return g.Transpose(
            g.GroupNormalization(g.Transpose(image, **first), *affine, num_groups=2), **last
        )

    y, total = normalized(x), g.Add(g.Add(x, g.Unsqueeze(skip, [1, 2])), bias)
    yield g.GroupNorm(x, *affine, groups=2, activation=1, **MS), g.Mul(y, g.Sigmoid(y))
    plain = {"groups": 2, "activation": 0, **MS}
    yield (
        g.GroupNorm(g.Transpose(x, **first), *affine, channels_last=0, **plain),
        g.Transpose(y, **first),
    )
    fused = g.SkipGroupNorm(x, *affine, skip, bias, outputs=2, **plain)
    yield from zip(fused, (normalized(total), total), strict=True)
    filters = g.weight(4, 8, 1, 3)
    convolved = g.Transpose(g.Conv(g.Transpose(x, **first), filters, bias[:4]), **last)
    yield g.NhwcConv(x, filters.transpose(0, 2, 3, 1), bias[:4], **MS), convolved
    yield g.NhwcFusedConv(x, filters, bias[:4], activation="Relu", **MS), g.Relu(convolved)
    tokens = g.input(2, "n", 8)
    left, right = g.Split(g.Add(tokens, bias), axis=2, num_outputs=2, outputs=2)
    yield g.BiasSplitGelu(tokens, bias, **MS), g.Mul(left, g.Gelu(right))
    yield g.BiasAdd(tokens, bias, tokens, **MS), g.Sum(tokens, bias, tokens)


@pairs
def biased(g):
    x, matrix, bias = g.input(2, 3, "n", 4), g.weight(4, 4), g.weight(4)
    product = g.MatMul(x, matrix)
    yield g.GemmFastGelu(x, matrix, bias, **MS), g.Gelu(g.Add(product, bias), approximate="tanh")
    yield g.FusedMatMulActivation(x, matrix, activation="Softmax", **MS), g.Softmax(product)
    yield g.BiasDropout(x, bias, product, **MS), g.Sum(x, bias, product)
    for inner, mask in (1, g.input(2, 1, 1, 4)), (0, g.input(1, 1, "n", 4)):
        fused = g.BiasSoftmax(x, mask, axis=3, is_inner_broadcast=inner, **MS)
        yield fused, g.Softmax(g.Add(x, mask))


@pairs
def narrow_float_weights(g):
    x, bias = g.input("n", 32), g.weight(6)
    fp8, steps = (g.weight(6, 32) * 99).astype(ml_dtypes.float8_e4m3fn), scales(g, 6, 2)
    floats = fp8.astype(np.float32) * steps.repeat(16, 1)
    fused = g.MatMulBlockQuantizedFp8Weight(x, fp8, steps, "", bias, block_size=16, **MS)
    yield fused, g.Gemm(x, floats, bias, transB=1)
    fp4, steps = (g.weight(6, 32) * 12).astype(ml_dtypes.float4_e2m1fn), np.abs(fp8[:, :2])
    packed = fp4.view(np.uint8)[:, ::2] | fp4.view(np.uint8)[:, 1::2] << 4
    floats = fp4.astype(np.float32) * steps.astype(np.float32).repeat(16, 1) / 8
    fused = g.MatMulBlockQuantizedFp4Weight(
        x, packed, steps.view(np.uint8), [0.125], "", bias, **MS
    )
    yield fused, g.Gemm(x, floats, bias, transB=1)


@pairs
def experts_in_blocks_of_8_bits(g):
    """ONNX Runtime rounds the activations of these."""
    x, scores = g.input("n", 32), g.input("n", 4)
    steps = [integers(g, np.uint8, 4, rows, 32) for rows in (64, 32)]
    sizes, zeros = (
        [scales(g, 4, n, 2) for n in (64, 32)],
        [integers(g, np.uint8, 4, n, 2) for n in (64, 32)],
    )
    floats = [
        (w.astype(np.float32) - zero.repeat(16, 2)) * size.repeat(16, 2)
        for w, size, zero in zip(steps, sizes, zeros, strict=True)
    ]
    layers = steps[0], sizes[0], "", steps[1], sizes[1], "", "", "", "", *zeros
    settings = {"k": 2, "normalize_routing_weights": 1, **SWIGLU, **MS}
    fused = g.QMoE(x, scores, *layers, expert_weight_bits=8, block_size=16, **settings)
    yield fused, g.MoE(x, scores, floats[0], "", floats[1], **settings)


@pairs
def relative_positions(g):
    table, ahead = g.weight(2, 16), np.arange(50) - np.arange(40)[:, None]
    for both_ways, buckets in (1, 8), (0, 16):
        distance, exact = np.abs(ahead) if both_ways else np.maximum(-ahead, 0), buckets // 2
        far = exact + np.log(np.maximum(distance, 1) / exact) / np.log(30 / exact) * exact
        bucket = np.where(distance < exact, distance, np.minimum(far, buckets - 1)).astype(int)
        bucket += both_ways * buckets * (ahead > 0)
        settings = {"max_distance": 30, "is_bidirectional": both_ways, **MS}
        fused = g.RelativePositionBias(table.reshape(16, 2), [40], [50], **settings)
        yield fused, g.Identity(table[None, :, bucket])
    q, bias, positions = g.input(2, "n", 8), g.weight(8), g.input(1, 2, "n", "n")
    matrix, shift, factor = g.weight(4, 6), g.weight(6), g.weight(1, 2, 1, 1)
    heads = g.Transpose(g.Reshape(g.Add(q, bias), [0, 0, 2, 4]), perm=[0, 2, 1, 3])
    halves = g.Split(g.Add(g.MatMul(heads, matrix), shift), axis=3, num_outputs=2, outputs=2)
    u, r = (g.Sigmoid(g.ReduceSum(half, [3])) for half in halves)
    fused = g.GatedRelativePositionBias(
        q, bias, positions, matrix, shift, factor, num_heads=2, **MS
    )
    yield fused, g.Mul(g.Add(g.Mul(u, g.Sub(g.Mul(r, factor), 1.0)), 2.0), positions)


@pairs
def sparse_attention(g):
    seen = np.array([[[1, 0, 0], [0, 1, 0], [1, 0, 1]], [[1, 0, 0], [1, 1, 0], [0, 1, 1]]], bool)
    rows, columns = (
        np.int32([[0, 1, 2, 4], [0, 1, 3, 5]]),
        np.int32([[0, 1, 0, 2, 0], [0, 0, 1, 1, 2]]),
    )
    fresh, empty = [g.input(1, 11, width) for width in (64, 32, 32)], g.input(1, 2, 0, 16)
    lengths = np.int32(11), np.int32([11])
    heads = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3, **MS}
    fused = g.SparseAttention(
        *fresh, empty, empty, rows, columns, *lengths, sparse_block_size=4, **heads
    )
    bias = np.where(seen[[0, 1, 0, 1]].repeat(4, 1).repeat(4, 2), np.float32(0), -1e9)
    rest = np.int32([10]), np.int32(11), "", "", "", bias[None, :, :11, :11]
    yield from zip(fused, g.GroupQueryAttention(*fresh, empty, empty, *rest, **heads), strict=True)


@pytest.mark.parametrize("name", PAIRS)
def test_operators_match_what_they_fuse(name, device):
    graph = Graph()
    outputs = dict(PAIRS[name](graph))
    session = open_session(graph.finish(*outputs, *outputs.values()), device)
    found = session.run(graph.feed(n=5))
    for fused, plain in outputs.items():
        np.testing.assert_allclose(
            found[fused], found[plain], 1e-4, 1e-5, err_msg=fused, strict=True
        )


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_quantized_products_read_their_weights_in_8_bits(dtype):
    g = Graph()
    x = g.input(2, "n", 32)
    a, scale, zero = g.DynamicQuantizeLinear(x, outputs=3)
    b = [(integers(g, dtype, 32, 96), scales(g), dtype(3)) for _ in range(4)]
    model = g.finish(
        g.QGemm(*quantized(g, g.input("n", 32)), *b[0], **MS),
        g.DynamicQuantizeMatMul(x, *b[1], **MS),
        g.MatMulIntegerToFloat(a, b[2][0], scale, b[2][1], zero, b[2][2], **MS),
        g.QAttention(
            a, b[3][0], g.weight(96), scale, b[3][1], "", zero, b[3][2], num_heads=2, **MS
        ),
    )
    assert tenon.build(model).graph_text().count("int8[96, 32]) quantized=1") == 4


def test_weights_in_blocks_are_not_scaled_on_each_run():
    g, sizes = Graph(), {"K": 512, "N": 256, "block_size": 64}
    weights = integers(g, np.uint8, 65536), scales(g, 2048)
    y = g.MatMulBnb4(g.input("n", 512), *weights, quant_type=1, **sizes, **MS)
    assert operations(g.finish(y)) == ["matmul"]


def test_a_file_in_one_processors_layout_names_the_level_that_is_portable(tmp_path, device):
    g = Graph()
    y = g.Relu(g.Conv(g.input(1, 16, 8, 8), g.weight(16, 16, 3, 3)))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "extended.onnx")
    onnxruntime.InferenceSession(g.finish(y), options, ["CPUExecutionProvider"])
    assert_matches(tmp_path / "extended.onnx", [g.feed()], device)
    with pytest.raises(tenon.Error, match=r"nchwc.ReorderInput.*one processor.*ENABLE_EXTENDED"):
        tenon.build(g.finish(g.ReorderInput(y, domain="com.microsoft.nchwc")))


@pytest.mark.parametrize(
    ("op_type", "advice"),
    [
        ("EPContext", "compiled for one device; use the file from before"),
        ("QOrderedMatMul", "layout of one device's kernels; use the quantized file"),
        ("MatMulNBitsQkv", "layout of one device's kernels"),
        ("WhisperBeamSearch", "use the encoder and decoder files"),
        ("DecoderMaskedMultiHeadAttention", "use the encoder and decoder files"),
        ("RemovePadding", "before it was converted to packing mode"),
        ("PagedAttention", "without paged attention"),
        ("VarlenCausalConvWithState", "without paged attention"),
    ],
)
def test_an_operator_for_one_runtime_says_which_file_to_use(op_type, advice):
    g = Graph()
    with pytest.raises(tenon.Error, match=f"com.microsoft.{op_type}.*{op_type}0.*{advice}"):
        tenon.build(g.finish(getattr(g, op_type)(g.input(2), **MS)))


@pytest.mark.parametrize(
    ("op_type", "settings", "message"),
    [
        ("MatMulNBits", {"weight_prepacked": 1}, "layout of.*CUDA kernels; use the file"),
        ("MatMulBnb4", {"quant_type": 2}, "quant_type must be 0 or 1"),
        ("FusedGemm", {"activation": "Loop"}, "activation = 'Loop' is not defined"),
        ("QLinearAdd", {}, "a scale or zero point must have 1 axes"),
        ("MoE", {"k": 3}, "k is 3, but there are 2 experts"),
    ],
)
def test_bad_nodes_are_named(op_type, settings, message):
    g = Graph()
    y = getattr(g, op_type)(g.input(1, 2), g.input(1, 2), g.input(1, 2), **settings, **MS)
    with pytest.raises(tenon.Error, match=f"node '{op_type}0'.*{message}"):
        tenon.build(g.finish(y))
