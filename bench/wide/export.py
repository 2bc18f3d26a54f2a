"""Exports a PyTorch network to ONNX, and leaves its random weights out."""

import json
import lzma
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
import torch

from wide.modules import Network

#: A weight of at most this many elements is kept.
SMALL = 256
#: So is a table, such as of positions, up to this size.
LARGEST_TABLE = 2**18


def export(network: Network, path: Path) -> None:
    how = {"dynamo": True} if network.dynamo else {"dynamo": False, "opset_version": 17}
    torch.onnx.export(
        network.module,
        tuple(network.inputs.values()),
        str(path),
        input_names=list(network.inputs),
        output_names=list(network.outputs),
        **how,
    )


def normal_recipe(values: npt.NDArray[Any]) -> str:
    """Rounded, so that weights which were drawn alike get one recipe."""
    mean, deviation = values.mean(dtype=np.float64), values.std(dtype=np.float64)
    if abs(mean) < 4 * deviation / values.size**0.5:
        mean = 0.0
    return f"normal {mean:.3g} {deviation:.2g}"


def weight_recipe(values: npt.NDArray[Any]) -> str | None:
    """None for a weight whose values matter. Its neighbours are alike, as random ones are not."""
    if values.dtype.kind != "f" or values.size <= SMALL or np.abs(values).max() > 6e4:
        return None
    centred = values.ravel().astype(np.float64) - values.mean(dtype=np.float64)
    ordered = abs(centred[1:] @ centred[:-1]) > 0.3 * (centred @ centred)
    return None if ordered and values.size <= LARGEST_TABLE else normal_recipe(values)


def input_recipe(values: npt.NDArray[Any]) -> str:
    is_float = values.dtype.kind == "f"
    if values.size <= 2**14 and not (is_float and abs(values.mean(dtype=np.float64)) < 0.5):
        return f"values {json.dumps(values.ravel().tolist())}"
    return normal_recipe(values) if is_float else f"integers {values.min()} {values.max()}"


def save(model: onnx.ModelProto, network: Network, graph: Path) -> None:
    for weight in model.graph.initializer:
        if weight.raw_data and (recipe := weight_recipe(onnx.numpy_helper.to_array(weight))):
            weight.doc_string = recipe
            weight.ClearField("raw_data")
    for port in model.graph.input:
        port.doc_string = input_recipe(network.inputs[port.name].numpy())
    for node in model.graph.node:
        # These hold stack traces.
        node.ClearField("doc_string")
        node.ClearField("metadata_props")
    graph.write_bytes(lzma.compress(model.SerializeToString()))


def export_weightless(network: Network, graph: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        export(network, Path(folder) / "model.onnx")
        save(onnx.load(Path(folder) / "model.onnx"), network, graph)
