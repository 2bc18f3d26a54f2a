"""Exports a detector and runs it, with the TensorRT calls that ultralytics 8.4 makes.

Takes a model, its task's folder, the precision (16 or 8), and "dynamic" or "static".
"""

import json
import re
import sys
from pathlib import Path

import driver
import numpy as np
import tensorrt as trt

model, folder, bits, dynamic = sys.argv[1], sys.argv[2], sys.argv[3], sys.argv[4] == "dynamic"
images = driver.read_input(folder)
logger = trt.Logger(trt.Logger.INFO)
is_old = int(trt.__version__.split(".")[0]) < 10


class Calibrator(trt.IInt8Calibrator):
    def __init__(self):
        trt.IInt8Calibrator.__init__(self)
        self.batches, self.buffer = [images, images[::-1].copy()], driver.Buffer(images.nbytes)

    def get_algorithm(self):
        return trt.CalibrationAlgoType.MINMAX_CALIBRATION

    def get_batch_size(self):
        return len(images)

    def get_batch(self, names):
        if not self.batches:
            return None
        self.buffer.write(self.batches.pop())
        return [int(self.buffer)]

    def read_calibration_cache(self):
        pass

    def write_calibration_cache(self, cache):
        pass


def protect_head(network, config):
    layers = [network.get_layer(index) for index in range(network.num_layers)]
    last = max(int(block) for layer in layers for block in re.findall(r"model\.(\d+)/", layer.name))
    wanted = {trt.LayerType.ACTIVATION: trt.float32, trt.LayerType.CONVOLUTION: trt.float16}
    for layer in layers:
        if layer.name.startswith(f"/model.{last}/") and layer.type in wanted:
            layer.precision = wanted[layer.type]
            for index in range(layer.num_outputs):
                layer.set_output_type(index, layer.precision)
    config.set_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)


def export(path):
    builder = trt.Builder(logger)
    config = builder.create_builder_config()
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, 1 << 30)
    network = builder.create_network(
        is_old << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH)
    )
    assert builder.platform_has_fast_fp16 == builder.platform_has_fast_int8 == driver.WITH_CUDA
    assert trt.OnnxParser(network, logger).parse_from_file(model)
    for tensor in (network.get_input(0), network.get_output(0)):
        print(tensor.name, tensor.shape, tensor.dtype)
    if dynamic:
        profile = builder.create_optimization_profile()
        batch, channels, height, width = images.shape
        most = (batch, channels, 2 * height, 2 * width)
        profile.set_shape("images", min=(1, channels, 8, 8), opt=images.shape, max=most)
        config.add_optimization_profile(profile)
        if is_old and bits == "8":
            config.set_calibration_profile(profile)
    config.set_flag(trt.BuilderFlag.FP16)
    if bits == "8":
        config.set_flag(trt.BuilderFlag.INT8)
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
        config.int8_calibrator = Calibrator()
        protect_head(network, config)
    header = json.dumps({"stride": 2}).encode()
    with path.open("wb") as file:
        file.writelines([len(header).to_bytes(4, "little"), header])
        file.write(builder.build_serialized_network(network, config))


def allocate(engine, context):
    """Version 8 gets buffers for the usual shapes, and the others for the largest."""
    buffers = []
    for index in range(engine.num_bindings if is_old else engine.num_io_tensors):
        if is_old:
            if engine.binding_is_input(index) and -1 in tuple(engine.get_binding_shape(index)):
                context.set_binding_shape(index, tuple(engine.get_profile_shape(0, index)[1]))
            shape, dtype = context.get_binding_shape(index), engine.get_binding_dtype(index)
        else:
            name = engine.get_tensor_name(index)
            is_input = engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT
            if is_input and -1 in tuple(engine.get_tensor_shape(name)):
                context.set_input_shape(name, tuple(engine.get_tensor_profile_shape(name, 0)[2]))
            shape, dtype = context.get_tensor_shape(name), engine.get_tensor_dtype(name)
        buffers.append(driver.Buffer(np.empty(tuple(shape), trt.nptype(dtype)).nbytes))
    return buffers


def predict(path):
    contents = path.read_bytes()
    plan = contents[4 + int.from_bytes(contents[:4], "little") :]
    engine = trt.Runtime(logger).deserialize_cuda_engine(plan)
    assert hasattr(engine, "num_bindings") == is_old
    context = engine.create_execution_context()
    buffers = allocate(engine, context)
    if is_old or dynamic:
        if is_old:
            assert context.set_binding_shape(engine.get_binding_index("images"), images.shape)
        else:
            assert context.set_input_shape("images", images.shape)
        buffers[0].write(images)
        assert context.execute_v2([int(buffer) for buffer in buffers])
    else:
        for name, buffer in zip(engine, buffers, strict=True):
            context.set_tensor_address(name, int(buffer))
        assert context.execute_async_v3(driver.stream)
        buffers[0].write(images)
        assert driver.run_as_graph(lambda: context.execute_async_v3(driver.stream))
    return buffers[1].read(tuple(context.get_tensor_shape("output0")), np.float32)


export(Path(folder) / "detector.engine")
predict(Path(folder) / "detector.engine").tofile(f"{folder}/output_0.bin")
