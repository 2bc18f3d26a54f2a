"""Builds with the example's plugins, from a model and from layers, or loads and runs plans.

Takes the library, and then "build", or "load" and the plans.
"""

import ctypes
import sys
from pathlib import Path

import driver
import numpy as np
import tensorrt as trt

library, action, *paths = sys.argv[1:]
plans = [Path(path).read_bytes() for path in paths]
logger = trt.Logger()


def parse(network):
    assert trt.OnnxParser(network, logger).parse_from_file("model.onnx")


def add_layers(network):
    def gain(value):
        return [trt.PluginField("gain", np.float32([value]), trt.PluginFieldType.FLOAT32)]

    registry = trt.get_plugin_registry()
    v2 = registry.get_plugin_creator("CenterRows", "1").create_plugin("", gain(3))
    v3 = registry.get_creator("CenterRows", "2").create_plugin(
        "", gain(0.5), trt.TensorRTPhase.BUILD
    )
    x = network.add_input("x0", trt.float32, (-1, -1))
    first = network.add_plugin_v2([network.add_unary(x, trt.UnaryOperation.NEG).get_output(0)], v2)
    magnitudes = network.add_unary(first.get_output(0), trt.UnaryOperation.ABS)
    second = network.add_plugin_v3([magnitudes.get_output(0)], [], v3)
    first.name, second.name = "CenterRows1", "CenterRows3"
    assert first.plugin.serialize() == v2.serialize() and second.plugin.plugin_version == "2"
    network.mark_output(second.get_output(0))


def build(define):
    builder = trt.Builder(logger)
    network = builder.create_network(1)
    define(network)
    profile = builder.create_optimization_profile()
    profile.set_shape("x0", (1, 1), (4, 50), (40, 300))
    config = builder.create_builder_config()
    config.add_optimization_profile(profile)
    config.set_flag(trt.BuilderFlag.REFIT)
    return builder.build_serialized_network(network, config)


def centered(x):
    return x - x.mean(1, keepdims=True)


def run_and_capture(context, x):
    output = context.engine.get_tensor_name(1)
    assert context.set_input_shape("x0", x.shape) and context.get_tensor_shape(output) == x.shape
    source, target = driver.Buffer(x.nbytes), driver.Buffer(x.nbytes)
    assert context.set_tensor_address("x0", int(source))
    assert context.set_tensor_address(output, int(target))
    source.write(np.zeros_like(x))
    assert context.execute_async_v3(driver.stream)
    source.write(x)
    assert driver.run_as_graph(lambda: context.execute_async_v3(driver.stream))
    return target.read(x.shape, np.float32)


def check(engine):
    contexts = [engine.create_execution_context() for _ in range(2)]
    random = np.random.default_rng(0)
    for index, shape in enumerate([(3, 7), (40, 300), (9, 33), (1, 2)]):
        x = random.standard_normal(shape, np.float32)
        expected = 0.5 * centered(abs(3 * centered(-x)))
        np.testing.assert_allclose(run_and_capture(contexts[index % 2], x), expected, atol=1e-5)
    inspector = engine.create_engine_inspector()
    layers = inspector.get_engine_information(trt.LayerInformationFormat.JSON)
    assert "CenterRows1" in layers and "CenterRows3" in layers


for plan in plans:
    assert trt.Runtime(logger).deserialize_cuda_engine(plan) is None
ctypes.CDLL(library)
if action == "build":
    Path("parsed.engine").write_bytes(build(parse))
    Path("layered.engine").write_bytes(build(add_layers))
for plan in plans:
    check(trt.Runtime(logger).deserialize_cuda_engine(plan))
    refitted = trt.Runtime(logger).deserialize_cuda_engine(plan)
    assert trt.Refitter(refitted, logger).refit_cuda_engine()
    check(refitted)
