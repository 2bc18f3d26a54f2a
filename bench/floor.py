"""The time that a network's products alone would take at the GPU's best rate."""

import math
from pathlib import Path

import tenon
import zoo

#: FLOP/s of a large matrix product on an H100: measured in 16 bits, and half of that in TF32.
H100_RATES = {"fp16": 798e12, "bf16": 798e12, "tf32": 399e12}


def operation_count(model: Path, inputs: zoo.Arrays) -> int:
    network = tenon.Network.parse(model)
    for name, array in inputs.items():
        network.set_input(name, array.dtype, array.shape)
    network.tensor(network.outputs[0].name)  # One pass finds every tensor's shape.
    count = 0
    for node in network.nodes:
        if node.op_type not in ("Conv", "ConvTranspose", "MatMul", "Gemm"):
            continue
        x, weights, y = (network.tensor(name).shape for name in (*node.inputs[:2], node.outputs[0]))
        if node.op_type.startswith("Conv"):
            count += 2 * math.prod(y if node.op_type == "Conv" else x) * math.prod(weights[1:])
        else:
            count += 2 * math.prod(y) * x[0 if node.attributes.get("transA") else -1]
    return count


def floor_milliseconds(model: Path, inputs: zoo.Arrays, precision: str) -> float | None:
    if precision not in H100_RATES:
        return None
    return 1000 * operation_count(model, inputs) / H100_RATES[precision]
