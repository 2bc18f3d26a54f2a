"""TensorRT 8's networks whose shapes leave out the batch, and its shape bindings."""

import sys

import numpy as np
import tensorrt as trt

assert trt.__version__ == "8.6.1"
builder = trt.Builder(trt.Logger())
network = builder.create_network()
softmax = network.add_softmax(network.add_input("x", trt.float32, (3, 2, 2)))
network.mark_output(softmax.get_output(0))
builder.max_batch_size = 5
engine = builder.build_engine(network, builder.create_builder_config())
assert engine.has_implicit_batch_dimension
assert (engine.max_batch_size, engine.get_binding_shape(1)) == (5, (3, 2, 2))
x = np.random.default_rng(0).random((4, 3, 2, 2), np.float32)
y = np.zeros_like(x)
context = engine.create_execution_context()
assert context.execute(4, [x.ctypes.data, y.ctypes.data])
np.testing.assert_allclose(y, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
assert not context.execute(6, [x.ctypes.data, y.ctypes.data])

network = builder.create_network(1)
assert trt.OnnxParser(network, builder.logger).parse_from_file(sys.argv[1])
assert network.get_input(1).dtype is trt.int32
profile = builder.create_optimization_profile()
profile.set_shape("input_image", (1, 1, 1, 1), (1, 2, 2, 2), (1, 4, 4, 4))
profile.set_shape_input("pad_sizes", [0] * 8, [1] * 8, [2] * 8)
config = builder.create_builder_config()
config.add_optimization_profile(profile)
engine = builder.build_engine(network, config)
context = engine.create_execution_context()
assert engine.is_shape_binding(engine["pad_sizes"]) and not context.all_shape_inputs_specified
assert context.set_binding_shape(0, (1, 3, 2, 2))
assert context.set_shape_input(1, [0, 1, 0, 0, 0, 0, 0, 2])
y = np.full(context.get_binding_shape(2), np.nan, np.float32)
assert context.execute_v2([x.ctypes.data, 0, y.ctypes.data])
np.testing.assert_array_equal(y, np.pad(x[:1], [(0, 0), (1, 0), (0, 0), (0, 2)]))
