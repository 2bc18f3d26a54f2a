"""Builds the plan of one Pad, whose profile allows amounts of at most 160."""

import sys
from pathlib import Path

import tensorrt as trt

model, plan = sys.argv[1:]
logger = trt.Logger()
builder = trt.Builder(logger)
network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH))
assert trt.OnnxParser(network, logger).parse_from_file(model)
profile = builder.create_optimization_profile()
profile.set_shape("input_image", (1, 1, 1, 1), (1, 800, 800, 3), (1, 1600, 1600, 3))
profile.set_shape_input(
    "pad_sizes", [0] * 8, [0, 0, 0, 0, 0, 80, 80, 0], [0, 0, 0, 0, 0, 160, 160, 0]
)
config = builder.create_builder_config()
config.add_optimization_profile(profile)
Path(plan).write_bytes(builder.build_serialized_network(network, config))
