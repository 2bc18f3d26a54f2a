"""Builds with the example's plugins, or loads what an earlier run built and captures a graph."""

import ctypes
import sys
from pathlib import Path

import driver
import numpy as np
import tensorrt as trt

action, library = sys.argv[1:]
logger = trt.Logger()
plan = Path("model.engine")
if action == "load":
    assert trt.Runtime(logger).deserialize_cuda_engine(plan.read_bytes()) is None
ctypes.CDLL(library)

if action == "build":
    builder = trt.Builder(logger)
    network = builder.create_network(1)
    assert trt.OnnxParser(network, logger).parse_from_file("model.onnx")
    profile = builder.create_optimization_profile()
    profile.set_shape("x0", (1, 1), (4, 50), (40, 300))
    config = builder.create_builder_config()
    config.add_optimization_profile(profile)
    plan.write_bytes(builder.build_serialized_network(network, config))
    sys.exit()


def centered(x):
    return x - x.mean(1, keepdims=True)


engine = trt.Runtime(logger).deserialize_cuda_engine(plan.read_bytes())
output = engine.get_tensor_name(1)
contexts = [engine.create_execution_context() for _ in range(2)]
random = np.random.default_rng(0)
for index, shape in enumerate([(3, 7), (40, 300), (9, 33), (1, 2)]):
    context = contexts[index % 2]
    x = random.standard_normal(shape, np.float32)
    assert context.set_input_shape("x0", shape) and context.get_tensor_shape(output) == shape
    source, target = driver.Buffer(x.nbytes), driver.Buffer(x.nbytes)
    assert context.set_tensor_address("x0", int(source))
    assert context.set_tensor_address(output, int(target))
    source.write(np.zeros_like(x))
    assert context.execute_async_v3(driver.stream)
    source.write(x)
    assert driver.run_as_graph(lambda: context.execute_async_v3(driver.stream))  # noqa: B023
    expected = 0.5 * centered(abs(3 * centered(-x)))
    np.testing.assert_allclose(target.read(shape, np.float32), expected, atol=1e-5)
layers = engine.create_engine_inspector().get_engine_information(trt.LayerInformationFormat.JSON)
assert "CenterRows1" in layers and "CenterRows3" in layers
