"""The task that finds a model's right outputs, with ONNX Runtime in float32."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

import accuracy
from wide import weightless
from wide.sketch import Sketch, sketch


def widen(graph: onnx.GraphProto) -> None:
    """ONNX Runtime lacks some operators in float16, and rounds the sums of others."""
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in [*graph.initializer, *(attribute.t for attribute in attributes)]:
        if tensor.data_type == TensorProto.FLOAT16:
            values = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT16:
            attribute.i = TensorProto.FLOAT
    for port in [*graph.input, *graph.output]:
        if is_float16(port):
            port.type.tensor_type.elem_type = TensorProto.FLOAT


def is_float16(port: onnx.ValueInfoProto) -> bool:
    return bool(port.type.tensor_type.elem_type == TensorProto.FLOAT16)


def expected_outputs(graph: Path, models: Path, _turns: object) -> Sketch:
    path, inputs = weightless.model_path(graph, models), weightless.make_inputs(graph)
    halves = {name for name, array in inputs.items() if array.dtype == np.float16}
    if not halves:
        return sketch(accuracy.Oracle(path, optimize=True).run(inputs))
    model = onnx.load(path)
    narrow = {port.name for port in model.graph.output if is_float16(port)}
    widen(model.graph)
    inputs |= {name: inputs[name].astype(np.float32) for name in halves}
    outputs = accuracy.Oracle(model.SerializeToString(), optimize=True).run(inputs)
    return sketch(outputs | {name: outputs[name].astype(np.float16) for name in narrow})
