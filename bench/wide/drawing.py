"""Builds the sweep's small FP16 models from random sizes and random neighbours."""

import functools
import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt
import onnx
from onnx import helper, numpy_helper

from zoo import Arrays

T = TypeVar("T")
Shape = list[int]

#: A drawn step moves about this many bytes, or does as much arithmetic as takes a GPU as long.
LEAST_BYTES, MOST_BYTES = 24e6, 128e6
ARITHMETIC_PER_BYTE = 300


class Unfit(Exception):
    """The sizes that were drawn make too much or too little work, or none."""


@functools.cache
def _noise() -> npt.NDArray[np.float16]:
    drawn = np.random.default_rng(0).standard_normal(1000003, np.float32).astype(np.float16)
    return np.resize(drawn, int(MOST_BYTES))


def noise(shape: Sequence[int]) -> npt.NDArray[np.float16]:
    if math.prod(shape) > MOST_BYTES:
        raise Unfit
    return _noise()[: math.prod(shape)].reshape(shape)


class Drawing:
    """One model in the making. `text` describes it to people."""

    def __init__(self, random: np.random.Generator) -> None:
        self.random = random
        self.inputs: Arrays = {}
        self.text: list[str] = []
        self._nodes: list[onnx.NodeProto] = []
        self._weights: list[onnx.TensorProto] = []

    def pick(self, *choices: T) -> T:
        return choices[self.random.integers(len(choices))]

    def size(self, least: float, most: float) -> int:
        """Each octave is as likely. Most are multiples of 8, as in real models."""
        return self._rounded(math.exp(self.random.uniform(math.log(least), math.log(most + 1))))

    def _rounded(self, size: float) -> int:
        return (
            int(size) // 8 * 8 if size >= 16 and self.random.random() < 0.7 else max(1, int(size))
        )

    def shape(self, rank: int | None = None, bytes_each: float = 4) -> Shape:
        """With as many elements as make a fit step, if it moves `bytes_each` for each."""
        count = self.size(LEAST_BYTES, MOST_BYTES) / bytes_each
        shares = self.random.dirichlet([1.5] * (rank or self.pick(2, 3, 3, 4, 4)))
        shape = [self._rounded(count**share) for share in shares]
        self.require_fit(math.prod(shape) * bytes_each)
        return shape

    def axis(self, shape: Shape) -> int:
        return int(self.random.integers(len(shape)))

    def require_fit(self, moved: float, arithmetic: float = 0) -> None:
        if not LEAST_BYTES <= max(moved, arithmetic / ARITHMETIC_PER_BYTE) <= MOST_BYTES:
            raise Unfit

    def node(self, op_type: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> str:
        """Gives the first output. Inputs that are not names become constants."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        results = [f"{op_type}{len(self._nodes)}.{index}" for index in range(outputs)]
        self._nodes.append(helper.make_node(op_type, names, results, **attributes))
        small = [each for each in inputs if isinstance(each, int | list)]
        large = [f"weight{list(each.shape)}" for each in inputs if np.size(each) > 64]
        details = [*map(str, small), *large, *(f"{k}={v}" for k, v in attributes.items())]
        self.text.append(f"{op_type}({', '.join(details)})" if details else op_type)
        return results[0]

    def _constant(self, value: Any) -> str:
        array = np.asarray(value, np.float16 if isinstance(value, float) else None)
        self._weights.append(numpy_helper.from_array(array, f"w{len(self._weights)}"))
        return self._weights[-1].name

    def given(self, array: npt.NDArray[Any]) -> str:
        name = f"x{len(self.inputs)}"
        self.inputs[name] = array
        self.text.append(f"{array.dtype}{list(array.shape)}")
        return name

    def indices(self, limit: int, *shape: int) -> str:
        return self.given(self.random.integers(0, limit, shape))

    def tensor(self, *shape: int) -> str:
        """A value of this shape, which may come from a neighbour that can be fused."""
        before = self.pick("none", "none", "none", "none", "activation", "transpose", "slice")
        if before == "transpose":
            order = self.random.permutation(len(shape))
            stored = noise([shape[axis] for axis in order])
            return self.node("Transpose", self.given(stored), perm=np.argsort(order).tolist())
        if before == "slice":
            wide = self.given(noise([*shape[:-1], 2 * shape[-1]]))
            return self.node("Slice", wide, [shape[-1]], [2 * shape[-1]], [-1])
        x = self.given(noise(shape))
        return self.node(self.pick("Relu", "Tanh"), x) if before == "activation" else x

    def image(self, batch: int, channels: int, *sides: int) -> str:
        """Channels-last in memory, as it would be after a convolution."""
        x = self.given(noise([batch, *sides, channels]))
        return self.node("Transpose", x, perm=[0, len(sides) + 1, *range(1, len(sides) + 1)])

    def after_image(self, y: str, axes: int = 2) -> str:
        return self.node("Transpose", self.after(y), perm=[0, *range(2, axes + 2), 1])

    def after(self, y: str) -> str:
        """Perhaps a neighbour that reads a float result."""
        match self.pick("none", "none", "relu", "silu", "gelu", "affine"):
            case "relu":
                return self.node("Relu", y)
            case "silu":
                return self.node("Mul", y, self.node("Sigmoid", y))
            case "gelu":
                return self.node("Gelu", y)
            case "affine":
                return self.node("Add", self.node("Mul", y, 0.3), 0.1)
        return y

    def model(self, output: str) -> bytes:
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.inputs.items()
        ]
        outputs = [onnx.ValueInfoProto(name=output)]
        graph = helper.make_graph(self._nodes, "drawn", ports, outputs, self._weights)
        opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=11)
        return bytes(model.SerializeToString())
