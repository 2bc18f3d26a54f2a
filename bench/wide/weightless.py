"""Turns a weightless graph into a runnable model, and makes its inputs.

A .graph.xz file is compressed ONNX. The doc_string of each input, and of each weight that was left
out, says how to make it: "normal MEAN DEVIATION", "integers LOW HIGH" or "values [...]".
"""

import json
import lzma
import math
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx

from zoo import Arrays

GRAPHS = Path(__file__).parent / "graphs"
SUFFIX = ".graph.xz"
#: Elements between the starts of two weights that overlap. A prime, so that their rows differ.
SHIFT = 4099


def names(suite: str) -> list[str]:
    return sorted(graph.name.removesuffix(SUFFIX) for graph in (GRAPHS / suite).glob(f"*{SUFFIX}"))


def graph_path(suite: str, name: str) -> Path:
    return GRAPHS / suite / f"{name}{SUFFIX}"


def load(graph: Path) -> onnx.ModelProto:
    return onnx.load_model_from_string(lzma.decompress(graph.read_bytes()))


def draw(
    recipe: str, shape: Sequence[int], element_type: int, random: np.random.Generator
) -> npt.NDArray[Any]:
    kind, _, rest = recipe.partition(" ")
    dtype = onnx.helper.tensor_dtype_to_np_dtype(element_type)
    if kind == "values":
        return np.array(json.loads(rest), dtype).reshape(shape)
    first, second = map(float, rest.split())
    if kind == "integers":
        return random.integers(int(first), int(second), shape, endpoint=True).astype(dtype)
    drawn = random.standard_normal(shape, dtype=np.float32)
    return np.asarray(drawn * second + first, dtype)


def model_path(graph: Path, folder: Path) -> Path:
    """Makes the runnable model in `folder`, unless it is there.

    Weights of one recipe are overlapping stretches of one draw, in a file beside the model. They
    all differ, but the 10 GB of SDXL take a few seconds to make.
    """
    path = folder / f"{graph.name.removesuffix(SUFFIX)}.onnx"
    if path.exists():
        return path
    model = load(graph)
    alike = defaultdict(list)
    for weight in model.graph.initializer:
        if weight.doc_string:
            alike[weight.doc_string, weight.data_type].append(weight)
    folder.mkdir(parents=True, exist_ok=True)
    data, partial = path.with_suffix(".weights"), path.with_suffix(f".{os.getpid()}")
    random = np.random.default_rng(0)
    with partial.open("wb") as file:
        for (recipe, element_type), weights in alike.items():
            counts = [math.prod(weight.dims) for weight in weights]
            drawn = draw(recipe, [max(counts) + SHIFT * len(weights)], element_type, random)
            start = file.seek(-file.tell() % 64, os.SEEK_CUR)
            for index, (weight, count) in enumerate(zip(weights, counts, strict=True)):
                offset = start + index * SHIFT * drawn.itemsize
                _point_at(weight, data.name, offset, count * drawn.itemsize)
            file.write(drawn.data)
    partial.replace(data)
    partial.write_bytes(model.SerializeToString())
    return partial.replace(path)


def _point_at(weight: onnx.TensorProto, location: str, offset: int, length: int) -> None:
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, "offset": offset, "length": length}.items():
        weight.external_data.add(key=key, value=str(value))


def make_inputs(graph: Path) -> Arrays:
    random = np.random.default_rng(1)
    inputs: Arrays = {}
    for port in load(graph).graph.input:
        tensor = port.type.tensor_type
        shape = [dim.dim_value for dim in tensor.shape.dim]
        inputs[port.name] = draw(port.doc_string, shape, tensor.elem_type, random)
    return inputs


def weight_count(graph: Path) -> int:
    return sum(math.prod(weight.dims) for weight in load(graph).graph.initializer)
