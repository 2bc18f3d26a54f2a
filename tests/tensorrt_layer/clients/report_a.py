"""Builds a detector as a program for TensorRT 7 would. A third argument corrects its last steps."""

import sys

import driver
import tensorrt as trt

model, folder, *corrected = sys.argv[1:]
print(trt.version)
logger = trt.Logger(trt.Logger.WARNING)
builder = trt.Builder(logger)
network = builder.create_network()
parser = trt.OnnxParser(network, logger)
with open(model, "rb") as file:
    parser.parse(file.read())
builder.max_batch_size = 4
config = builder.create_builder_config()
config.max_workspace_size = 1 << 30
plan = builder.build_engine(network, config).serialize()
with trt.Runtime(logger) as runtime:
    engine = runtime.deserialize_cuda_engine(plan)
context = engine.create_execution_context()
print("loaded")

images = driver.read_input(folder)
if corrected:
    shapes = [(len(images), *engine.get_binding_shape(name)[1:]) for name in engine]
    buffers = [driver.Buffer(trt.volume(shape) * trt.float32.itemsize) for shape in shapes]
else:
    buffers = [driver.Buffer(size) for size in network.get_binding_shape(0)]
buffers[0].write(images)
assert context.execute_async(
    batch_size=len(images),
    bindings=[int(buffer) for buffer in buffers],
    stream_handle=driver.stream,
)
for index in range(1, engine.num_bindings):
    output = buffers[index].read(shapes[index], trt.nptype(engine.get_binding_dtype(index)))
    output.tofile(f"{folder}/output_{index - 1}.bin")
driver.destroy_context()
