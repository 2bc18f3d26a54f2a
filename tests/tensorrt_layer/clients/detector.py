"""A small YOLO-style detector, built layer by layer. With TensorRT 8 its batch is implicit."""

import sys
from pathlib import Path

import numpy as np
import tensorrt as trt

folder = Path(sys.argv[1])
stream = np.fromfile(folder / "weights.bin", np.float32)
builder = trt.Builder(trt.Logger())
network = builder.create_network()
LEAD = () if network.has_implicit_batch_dimension else (0,)
Operation = trt.ElementWiseOperation


def take(count):
    global stream
    taken, stream = stream[:count], stream[count:]
    return taken


def combine(a, b, operation):
    return network.add_elementwise(a, b, operation).get_output(0)


def sigmoid(x):
    return network.add_activation(x, trt.ActivationType.SIGMOID).get_output(0)


def join(parts, axis=0):
    layer = network.add_concatenation(parts)
    layer.axis = axis + len(LEAD)
    return layer.get_output(0)


def cut(x, start, shape, stride=None):
    ones = (1,) * len(LEAD)
    layer = network.add_slice(x, LEAD + start, ones + shape, ones + (stride or (1,) * len(shape)))
    if LEAD:
        batch = network.add_slice(network.add_shape(x).get_output(0), (0,), (1,), (1,))
        rest = network.add_constant((len(shape),), np.int64(shape))
        sizes = network.add_concatenation([batch.get_output(0), rest.get_output(0)])
        layer.set_input(2, sizes.get_output(0))
    return layer.get_output(0)


def block(x, outputs, size, stride=1):
    kernel = take(outputs * x.shape[-3] * size * size)
    layer = network.add_convolution_nd(x, outputs, (size, size), kernel)
    layer.stride_nd, layer.padding_nd = (stride, stride), (size // 2, size // 2)
    gain, offset, mean, variance = (take(outputs) for _ in range(4))
    scale = gain / np.sqrt(variance + 1e-5)
    y = network.add_scale(layer.get_output(0), trt.ScaleMode.CHANNEL, offset - mean * scale, scale)
    return combine(y.get_output(0), sigmoid(y.get_output(0)), Operation.PROD)


def head(x):
    channels, side = x.shape[-3], x.shape[-1]
    layer = network.add_convolution_nd(x, 14, (1, 1), take(14 * channels), take(14))
    layer = network.add_shuffle(layer.get_output(0))
    layer.reshape_dims = (*LEAD, 2, 7, -1)
    layer.second_transpose = (0, 1, 3, 2) if LEAD else (0, 2, 1)
    y = sigmoid(layer.get_output(0))
    cells = np.float32([(cell % side, cell // side) for cell in range(side * side)])
    grid = network.add_constant((1,) * (len(LEAD) + 1) + cells.shape, cells).get_output(0)
    centers = combine(cut(y, (0, 0, 0), (2, side * side, 2)), grid, Operation.SUM)
    layer = network.add_scale(centers, trt.ScaleMode.UNIFORM, scale=np.float32([32 / side]))
    rest = cut(y, (0, 0, 2), (2, side * side, 5))
    layer = network.add_shuffle(join([layer.get_output(0), rest], 2))
    layer.reshape_dims = (*LEAD, -1, 7)
    return layer.get_output(0)


image = network.add_input("image", trt.float32, (-1,) * len(LEAD) + (3, 32, 32))
phases = [cut(image, (0, i % 2, i // 2), (3, 16, 16), (1, 2, 2)) for i in range(4)]
fine = block(block(join(phases), 8, 3), 16, 3, 2)
fine = combine(fine, block(block(fine, 8, 1), 16, 3), Operation.SUM)
pooled = [block(fine, 16, 3, 2)]
for _ in range(2):
    pooling = network.add_pooling_nd(pooled[-1], trt.PoolingType.MAX, (3, 3))
    pooling.padding_nd = (1, 1)
    pooled.append(pooling.get_output(0))
coarse = block(join(pooled), 16, 1)
resize = network.add_resize(coarse)
resize.scales = (1,) * len(LEAD) + (1, 2, 2)
fine = block(join([resize.get_output(0), fine]), 16, 3)
boxes = join([head(fine), head(coarse)])
assert boxes.shape == (-1,) * len(LEAD) + (160, 7) and not stream.size
scores = network.add_reduce(
    cut(boxes, (0, 4), (160, 3)), trt.ReduceOperation.MAX, 2 << len(LEAD), False
)
best = network.add_topk(scores.get_output(0), trt.TopKOperation.MAX, 10, 1 << len(LEAD))
network.mark_output(boxes)
network.mark_output(best.get_output(0))

config = builder.create_builder_config()
config.clear_flag(trt.BuilderFlag.TF32)
if LEAD:
    profile = builder.create_optimization_profile()
    profile.set_shape("image", *[(batch, 3, 32, 32) for batch in (1, 2, 4)])
    config.add_optimization_profile(profile)
else:
    builder.max_batch_size = 4
plan = builder.build_serialized_network(network, config)
context = trt.Runtime(builder.logger).deserialize_cuda_engine(plan).create_execution_context()
outputs = [np.empty((3, 160, 7), np.float32), np.empty((3, 10), np.float32)]
images = np.fromfile(folder / "input_0.bin", np.float32)
addresses = [array.ctypes.data for array in (images, *outputs)]
if LEAD:
    assert context.set_input_shape("image", (3, 3, 32, 32)) and context.execute_v2(addresses)
else:
    assert context.execute(3, addresses)
for index, output in enumerate(outputs):
    output.tofile(folder / f"output_{index}.bin")
