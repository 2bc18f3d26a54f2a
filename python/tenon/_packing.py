"""Turns lists and None into the plain tensors that an engine takes in their place, and back."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ._arrays import TensorInfo
from ._core import PACKED_RANK, Error


def without_parts(ports: Sequence[TensorInfo]) -> tuple[TensorInfo, ...]:
    return tuple(port for port in ports if port.form != "part")


def _tensors_in(port: TensorInfo, value: Any) -> list[Any]:
    if value is None and port.form.startswith("optional"):
        return []
    if port.form.endswith("sequence") and not isinstance(value, list | tuple):
        raise Error(f"input {port.name!r} must be a list of arrays, not {type(value).__name__}")
    arrays = [np.asarray(item) for item in (value if port.form.endswith("sequence") else [value])]
    for array in arrays:
        if array.dtype != port.dtype or array.ndim > PACKED_RANK:
            raise Error(
                f"input {port.name!r} takes {port.dtype} arrays of up to {PACKED_RANK} axes, "
                f"not {array.dtype}{list(array.shape)}"
            )
    return arrays


def pack(port: TensorInfo, value: Any) -> dict[str, Any]:
    arrays = _tensors_in(port, value)
    shapes = [(-1,) * (PACKED_RANK - array.ndim) + array.shape for array in arrays]
    parts = {
        port.name: np.concatenate([np.empty(0, port.dtype), *map(np.ravel, arrays)]),
        f"{port.name}#shapes": np.array(shapes, np.int64).reshape(-1, PACKED_RANK),
    }
    if port.form.startswith("optional"):
        parts[f"{port.name}#present"] = np.array(value is not None)
    return parts


def unpack(port: TensorInfo, parts: Mapping[str, Any]) -> Any:
    elements = parts[port.name]
    if port.form == "tensor":
        return elements
    if not isinstance(elements, np.ndarray):
        raise Error(
            f"output {port.name!r} is not a plain tensor, so the inputs must be on the host"
        )
    if port.form.startswith("optional") and not parts[f"{port.name}#present"]:
        return None
    arrays, start = [], 0
    for row in parts[f"{port.name}#shapes"].tolist():
        shape = [size for size in row if size >= 0]
        arrays.append(elements[start : start + math.prod(shape)].reshape(shape))
        start += math.prod(shape)
    return arrays if port.form.endswith("sequence") else arrays[0]
