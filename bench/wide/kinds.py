"""The kinds of step that the sweep draws. Between them they reach every primitive of a device."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

from wide.drawing import Drawing, Unfit, noise


def elementwise(d: Drawing) -> str:
    shape = d.shape()
    other = [d.pick(size, size, 1) for size in shape]
    x, y = d.tensor(*shape), d.tensor(*other)
    match d.pick("arithmetic", "arithmetic", "select", "cast"):
        case "select":
            return d.node("Where", d.node("Greater", y, 0.0), x, -1.0)
        case "cast":
            return d.node("Cast", d.node("Add", x, y), to=d.pick(1, 3, 6, 9))
    return d.after(d.node(d.pick("Add", "Mul", "Div", "Max"), x, y))


def function(d: Drawing) -> str:
    name = d.pick(
        "Exp", "Erf", "Tanh", "Sin", "Log", "Sqrt", "Softplus", "Mish", "Elu", "HardSwish"
    )
    return d.node(name, d.tensor(*d.shape()))


def transpose(d: Drawing) -> str:
    shape = d.shape(d.pick(2, 3, 4, 5))
    order = d.random.permutation(len(shape)).tolist()
    return d.after(d.node("Transpose", d.given(noise(shape)), perm=order))


def shuffle(d: Drawing) -> str:
    block, channels, side = d.pick(2, 2, 4), d.size(1, 128), d.size(16, 1024)
    d.require_fit(4 * channels * (block * side) ** 2)
    if d.pick(True, False):
        x = d.tensor(1, channels, block * side, block * side)
        return d.node("SpaceToDepth", x, blocksize=block)
    x = d.tensor(1, channels * block**2, side, side)
    return d.node("DepthToSpace", x, blocksize=block, mode=d.pick("DCR", "CRD"))


def repeat(d: Drawing) -> str:
    shape = d.shape(bytes_each=2)
    repeats = [min(size, d.pick(1, 2, 4, size)) for size in shape]
    x = d.tensor(*(size // count for size, count in zip(shape, repeats, strict=True)))
    return d.after(d.node("Tile", x, repeats))


def slice_(d: Drawing) -> str:
    shape = d.shape()
    axis, step = d.axis(shape), d.pick(1, 1, 2, -1)
    bounds = (-1, -(2**31)) if step < 0 else (shape[axis] // d.pick(2, 7, 100), 2**31)
    return d.after(d.node("Slice", d.tensor(*shape), [bounds[0]], [bounds[1]], [axis], [step]))


def concat(d: Drawing) -> str:
    shape, count = d.shape(), d.pick(2, 2, 3, 5)
    axis = d.axis(shape)
    sizes = [max(1, shape[axis] // d.pick(count, count, 2 * count)) for _ in range(count)]
    parts = [d.tensor(*shape[:axis], size, *shape[axis + 1 :]) for size in sizes]
    return d.after(d.node("Concat", *parts, axis=axis))


def pad(d: Drawing) -> str:
    shape = d.shape()
    pads = [min(size - 1, d.pick(0, 0, 1, 3)) for size in 2 * shape]
    mode = d.pick("constant", "reflect", "edge")
    return d.after(d.node("Pad", d.tensor(*shape), pads, mode=mode))


def gather(d: Drawing) -> str:
    shape = d.shape()
    axis = d.pick(0, d.axis(shape))
    rows = d.size(shape[axis] / 8 + 1, 2 * shape[axis])
    table = d.tensor(*shape[:axis], rows, *shape[axis + 1 :])
    return d.after(d.node("Gather", table, d.indices(rows, shape[axis]), axis=axis))


def gather_elements(d: Drawing) -> str:
    shape = d.shape(bytes_each=12)
    axis = d.axis(shape)
    return d.node("GatherElements", d.tensor(*shape), d.indices(shape[axis], *shape), axis=axis)


def gather_nd(d: Drawing) -> str:
    count, width = d.shape(2)
    d.require_fit(count * (16 + 4 * width))
    side = math.isqrt(count)
    return d.after(d.node("GatherND", d.tensor(side, side, width), d.indices(side, count, 2)))


def scatter(d: Drawing) -> str:
    count, width = d.shape(2, 6)
    d.require_fit(count * (8 + 6 * width))
    reduction = d.pick("none", "add", "max")
    if reduction == "none":
        rows, places = count, d.given(d.random.permutation(count)[:, None])
    else:
        rows = d.size(count / 32 + 1, count)
        places = d.indices(rows, count, 1)
    x, updates = d.tensor(rows, width), d.tensor(count, width)
    return d.node("ScatterND", x, places, updates, reduction=reduction)


def reduce(d: Drawing) -> str:
    shape = d.shape(bytes_each=2)
    axes = sorted({d.axis(shape) for _ in range(d.pick(1, 1, 2, 4))})
    name = d.pick("ReduceSum", "ReduceMean", "ReduceMax", "ReduceL2")
    return d.after(d.node(name, d.tensor(*shape), axes, keepdims=d.pick(0, 1)))


def arg_max(d: Drawing) -> str:
    shape = d.shape(bytes_each=2)
    return d.node("ArgMax", d.tensor(*shape), axis=d.axis(shape))


def softmax(d: Drawing) -> str:
    shape = d.shape()
    name, axis = d.pick("Softmax", "Softmax", "LogSoftmax"), d.pick(-1, d.axis(shape))
    return d.node(name, d.tensor(*shape), axis=axis)


def layer_norm(d: Drawing) -> str:
    shape = d.shape()
    axis = d.pick(-1, -1, 1)
    name, scale = d.pick("LayerNormalization", "RMSNormalization"), noise(shape[axis:])
    return d.after(d.node(name, d.tensor(*shape), scale, axis=axis))


def draw_image(d: Drawing, most_channels: int = 1024) -> tuple[int, int, list[int]]:
    """A batch, channels, and one to three sides."""
    axes = d.pick(1, 2, 2, 2, 3)
    side = d.size(7, {1: 200000, 2: 1024, 3: 128}[axes])
    sides = [side * d.pick(2, 2, 3) // 2 for _ in range(axes)]
    return d.pick(1, 1, d.size(2, 64)), d.size(3, most_channels), sides


def group_norm(d: Drawing) -> str:
    batch, channels, sides = draw_image(d)
    d.require_fit(4 * batch * channels * math.prod(sides))
    x, scale = d.image(batch, channels, *sides), noise([channels])
    if d.pick(True, False):
        return d.after_image(d.node("InstanceNormalization", x, scale, scale), len(sides))
    groups = math.gcd(channels, d.pick(1, 8, 32, 32))
    y = d.node("GroupNormalization", x, scale, scale, num_groups=groups)
    return d.after_image(y, len(sides))


def pool(d: Drawing) -> str:
    batch, channels, sides = draw_image(d)
    axes = len(sides)
    taps = d.pick(2, 3, 3, 5) if axes == 3 else min(d.pick(2, 3, 3, 5, 9, 16), *sides)
    stride = d.pick(1, 2, taps)
    d.require_fit(2 * batch * channels * math.prod(sides) * (1 + stride**-axes))
    y = d.node(
        d.pick("MaxPool", "AveragePool"),
        d.image(batch, channels, *sides),
        kernel_shape=[taps] * axes,
        strides=[stride] * axes,
        pads=[(taps - 1) // 2 * (stride < taps)] * 2 * axes,
    )
    return d.after_image(y, axes)


def resize(d: Drawing) -> str:
    batch, channels, sides = draw_image(d, 256)
    scale = d.pick(2, 2, 4, 0.5, d.random.uniform(0.3, 3))
    sizes = [max(1, int(side * scale)) for side in sides]
    d.require_fit(2 * batch * channels * (math.prod(sides) + math.prod(sizes)))
    mode = d.pick("nearest", "linear", "linear", "cubic" if len(sides) < 3 else "linear")
    is_last = d.pick(True, False)
    x = (d.image if is_last else d.tensor)(batch, channels, *sides)
    y = d.node("Resize", x, "", "", [batch, channels, *sizes], mode=mode)
    return d.after_image(y, len(sides)) if is_last else y


def grid_sample(d: Drawing) -> str:
    batch, channels, side = d.size(1, 16), d.size(1, 256), d.size(16, 1024)
    d.require_fit(batch * side**2 * (4 * channels + 4))
    # A smooth warp, as optical flow gives, or points from anywhere.
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, side, dtype=np.float32)] * 2), -1)
    grid = grid + noise([batch, side, side, 2]) * np.float32(d.pick(2 / side, 0.3))
    x = d.image(batch, channels, side, side)
    mode = d.pick("linear", "linear", "nearest")
    return d.after_image(d.node("GridSample", x, d.given(grid.astype(np.float16)), mode=mode))


def draw_boxes(d: Drawing, count: int, side: int) -> npt.NDArray[Any]:
    corners = d.random.uniform(0, 0.8 * side, (count, 2))
    return np.hstack([corners, corners + d.random.uniform(0.02, 0.2, (count, 2)) * side])


def roi_align(d: Drawing) -> str:
    channels, side, count, bins = d.size(32, 512), d.size(32, 256), d.size(64, 4000), d.pick(7, 14)
    d.require_fit(2 * channels * (side**2 + count * bins**2))
    x = d.image(1, channels, side, side)
    boxes = d.given(draw_boxes(d, count, side).astype(np.float16))
    sizes: dict[str, Any] = {"output_height": bins, "output_width": bins, "sampling_ratio": 2}
    return d.after_image(d.node("RoiAlign", x, boxes, d.indices(1, count), **sizes))


def convolve(d: Drawing, form: str) -> str:
    batch, channels, sides = draw_image(d)
    axes, stride = len(sides), d.pick(1, 1, 2)
    taps = d.pick(1, 3, 3) if axes == 3 else d.pick(1, 3, 3, 3, 5, 7)
    filters, groups = d.pick(channels, d.size(3, 1024)), 1
    if form != "dense":
        filters, taps = channels, max(taps, 3)
        groups = channels if form == "depthwise" else math.gcd(channels, d.pick(2, 8, 32))
    dilation, positions = d.pick(1, 1, 1, 3), batch * math.prod(sides)
    weights = [filters, channels // groups, *[taps] * axes]
    moved = 2 * (positions * (channels + filters / stride**axes) + math.prod(weights))
    slowness = 16 if form == "depthwise" else 1
    d.require_fit(moved, slowness * 2 * positions / stride**axes * math.prod(weights))
    y = d.node(
        "Conv",
        d.image(batch, channels, *sides),
        noise(weights),
        noise([filters]),
        group=groups,
        strides=[stride] * axes,
        dilations=[dilation] * axes,
        pads=[taps // 2 * dilation] * 2 * axes,
    )
    return d.after_image(y, axes)


def transposed_convolution(d: Drawing) -> str:
    batch, channels, sides = draw_image(d)
    axes, filters = len(sides), d.size(3, 512)
    stride = d.pick(2, 8) if axes == 1 else 2
    taps = d.pick(stride, stride + 1, 2 * stride)
    positions, weights = batch * math.prod(sides), [channels, filters, *[taps] * axes]
    moved = 2 * (positions * (channels + filters * stride**axes) + math.prod(weights))
    d.require_fit(moved, 2 * positions * math.prod(weights))
    x, pads = d.image(batch, channels, *sides), [(taps - stride) // 2] * 2 * axes
    y = d.node("ConvTranspose", x, noise(weights), strides=[stride] * axes, pads=pads)
    return d.after_image(y, axes)


def linear(d: Drawing) -> str:
    rows, columns, depth = d.size(1, 2**20), d.size(2, 2**16), d.size(8, 2**14)
    d.require_fit(2 * (rows * columns + (rows + columns) * depth), 2 * rows * columns * depth)
    y = d.node("MatMul", d.tensor(rows, depth), noise([depth, columns]))
    other = d.pick(noise([columns]), None)
    return d.after(d.node("Add", y, d.given(noise([rows, columns])) if other is None else other))


def batched_product(d: Drawing) -> str:
    batch, rows, columns, depth = d.size(1, 2**16), *(d.size(2, 2**12) for _ in range(3))
    moved = 2 * batch * (rows * columns + (rows + columns) * depth)
    d.require_fit(moved, 2 * batch * rows * columns * depth)
    return d.after(d.node("MatMul", d.tensor(batch, rows, depth), d.tensor(batch, depth, columns)))


def packed_product(d: Drawing) -> str:
    rows, columns, depth = d.size(1, 1024), d.size(1024, 2**16), 128 * d.size(8, 128)
    block = d.pick(32, 128)
    d.require_fit(columns * depth / 2 + 2 * rows * (columns + depth), 2 * rows * columns * depth)
    steps = noise([columns, depth // block, block // 4]).view(np.uint8)
    scales = noise([columns, depth // block]) * np.float16(0.01)
    sizes: dict[str, Any] = {"K": depth, "N": columns, "bits": 4, "block_size": block}
    x = d.given(noise([rows, depth]))
    return d.after(d.node("MatMulNBits", x, steps, scales, domain="com.microsoft", **sizes))


def attention(d: Drawing) -> str:
    batch, kv_heads, keys = d.size(1, 256), d.size(1, 32), d.size(16, 2**14)
    heads, width = kv_heads * d.pick(1, 1, 4), d.pick(32, 40, 64, 64, 80, 96, 128, 128, 256, 512)
    queries = d.pick(keys, keys, 1, d.size(16, 2**13))
    moved = 4 * batch * width * (heads * queries + kv_heads * keys)
    d.require_fit(moved, 4 * batch * heads * queries * keys * width)
    sizes = [(heads, queries), (kv_heads, keys), (kv_heads, keys)]
    operands = [d.given(noise([batch, *size, width])) for size in sizes]
    form = d.pick("plain", "causal" if queries == keys else "plain", "masked")
    if form == "masked":
        operands.append(d.given(noise([batch, 1, queries, keys])))
    return d.node("Attention", *operands, is_causal=int(form == "causal"))


def scan(d: Drawing) -> str:
    shape = d.shape()
    return d.node("CumSum", d.tensor(*shape), d.axis(shape), reverse=d.pick(0, 0, 1))


def top_k(d: Drawing) -> str:
    shape = d.shape(d.pick(1, 2, 2, 3), 2)
    count = min(shape[-1], d.size(1, 1024))
    d.require_fit(math.prod(shape) * (2 + 10 * count / shape[-1]))
    return d.node("TopK", d.tensor(*shape), [count], outputs=2)


def sort(d: Drawing) -> str:
    shape = d.shape(d.pick(1, 2), 24)
    return d.node("TopK", d.tensor(*shape), shape[-1:], outputs=2)


def unique(d: Drawing) -> str:
    (count,) = d.shape(1, 128)
    return d.node("Unique", d.indices(d.size(16, count), count))


def compact(d: Drawing) -> str:
    shape, threshold = d.shape(d.pick(1, 2, 3), 6), d.pick(0.0, 1.0, 2.5)
    if d.pick(True, False):
        return d.node("NonZero", d.node("Greater", d.tensor(*shape), threshold))
    kept = d.node("Greater", d.given(noise(shape[:1])), threshold)
    return d.node("Compress", d.tensor(*shape), kept, axis=0)


def suppress(d: Drawing) -> str:
    count, classes = d.size(1000, 30000), d.pick(1, 1, 20, 80)
    boxes = d.given(draw_boxes(d, count, 640).astype(np.float32)[None])
    scores = d.given(d.random.random((1, classes, count), np.float32))
    limits = np.array([[0.5], [d.pick(0.5, 0.95)]], np.float32)
    return d.node("NonMaxSuppression", boxes, scores, [d.pick(100, 300)], *limits)


def fourier(d: Drawing) -> str:
    length, rows = d.pick(64, 256, 400, 512, 1000, 1024, 4096), d.size(100, 10**6)
    parts = d.pick(1, 2)
    d.require_fit(rows * length * 4 * (parts + 2))
    x = d.given(noise([rows, length, parts]).astype(np.float32))
    return d.node("DFT", x, onesided=d.pick(0, 1) if parts == 1 else 0)


def recurrent(d: Drawing) -> str:
    name, gates = d.pick(("LSTM", 4), ("GRU", 3))
    length, batch, width = d.size(8, 128), d.size(1, 512), d.size(64, 1024)
    d.require_fit(4 * length * batch * width, 4 * length * batch * gates * width**2)
    weights = noise([1, gates * width, width]) * np.float16(width**-0.5)
    x = d.given(noise([length, batch, width]))
    return d.node(name, x, weights, weights[:, ::-1], hidden_size=width)


KINDS: dict[str, Callable[[Drawing], str]] = {
    **{
        kind.__name__.rstrip("_"): kind
        for kind in (
            *(elementwise, function, transpose, shuffle, repeat, slice_, concat, pad),
            *(gather, gather_elements, gather_nd, scatter, reduce, arg_max, softmax, layer_norm),
            *(group_norm, pool, resize, grid_sample, roi_align, transposed_convolution, linear),
            *(batched_product, packed_product, attention, scan, top_k, sort, unique, compact),
            *(suppress, fourier, recurrent),
        )
    },
    "convolution": lambda d: convolve(d, "dense"),
    "grouped_convolution": lambda d: convolve(d, "grouped"),
    "depthwise_convolution": lambda d: convolve(d, "depthwise"),
}


def kind_of(seed: int) -> str:
    return list(KINDS)[seed % len(KINDS)]


def draw(seed: int) -> tuple[Drawing, bytes]:
    random = np.random.default_rng(seed)
    while True:
        drawing = Drawing(random)
        try:
            return drawing, drawing.model(KINDS[kind_of(seed)](drawing))
        except Unfit:
            continue
