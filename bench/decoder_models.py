"""Writes decoders with random weights, in the shapes of SmolLM2-135M and Llama-3.2-1B.

| form | how the file is written |
| --- | --- |
| plain | standard operators, with the caches joined by Concat, as PyTorch's exporters do |
| fused | GroupQueryAttention and its companions, as ONNX Runtime's model builder does |
| int4 | the same, with MatMulNBits weights in blocks of 32 |
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
from onnx import TensorProto, helper, numpy_helper

#: The features of a head, and the most positions.
HEAD, CAPACITY = 64, 1024
#: Weights repeat after so many, since drawing a billion takes longer than all else. It is prime.
PERIOD = 100_003
MICROSOFT = ("GroupQueryAttention", "MatMulNBits", "SkipSimplifiedLayerNormalization")


@dataclass
class Size:
    layers: int
    width: int
    cache_heads: int
    inner: int
    words: int

    @property
    def heads(self) -> int:
        return self.width // HEAD

    def bytes_read(self, form: str, batch: int, context: int) -> float:
        """For one token."""
        layer = self.width * (2 * (self.width + self.cache_heads * HEAD) + 3 * self.inner)
        weights = self.layers * layer + self.width * self.words
        caches = batch * self.layers * 2 * self.cache_heads * HEAD * context
        return weights * (0.5625 if form == "int4" else 2) + caches * 2


SIZES = {
    "tiny": Size(2, 128, 1, 256, 1000),
    "135m": Size(30, 576, 3, 1536, 49152),
    "1b": Size(16, 2048, 8, 8192, 128256),
}


def angles() -> npt.NDArray[Any]:
    return np.outer(np.arange(CAPACITY), 10000.0 ** (-np.arange(0, HEAD, 2) / HEAD))


class Writer:
    def __init__(self, size: Size, form: str) -> None:
        self.size, self.form = size, form
        self.nodes: list[onnx.NodeProto] = []
        self.weights: dict[str, npt.NDArray[Any]] = {}
        self.random = np.random.default_rng(0)

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        name = f"w{len(self.weights)}"
        self.weights[name] = np.asarray(value, dtype)
        return name

    def normal(self, *shape: int, deviation: float) -> str:
        numbers = (self.random.standard_normal(PERIOD) * deviation).astype(np.float16)
        return self.constant(np.resize(numbers, shape), np.float16)

    def op(
        self, kind: str, *inputs: str, outputs: list[str] | None = None, **attributes: Any
    ) -> str:
        names = outputs or [f"t{len(self.nodes)}"]
        domain = "com.microsoft" if kind in MICROSOFT else ""
        self.nodes.append(
            helper.make_node(
                kind, inputs, names, f"n{len(self.nodes)}", domain=domain, **attributes
            )
        )
        return names[0]

    def linear(self, x: str, before: int, after: int, outputs: list[str] | None = None) -> str:
        if self.form != "int4":
            return self.op(
                "MatMul", x, self.normal(before, after, deviation=before**-0.5), outputs=outputs
            )
        low, high = self.random.integers(1, 16, (2, PERIOD), np.uint8)
        steps = np.resize(low | high << 4, (after, before // 32, 16))
        scales = self.random.uniform(0.1, 0.35, after * before // 32) * before**-0.5
        return self.op(
            "MatMulNBits",
            x,
            self.constant(steps, np.uint8),
            self.constant(scales, np.float16),
            K=before,
            N=after,
            bits=4,
            block_size=32,
            outputs=outputs,
        )

    def add_and_norm(self, x: str, change: str | None) -> tuple[str, str]:
        """Gives the sum, and the sum normalized."""
        gain = self.constant(self.random.uniform(0.8, 1.2, self.size.width), np.float16)
        if self.form == "plain":
            x = self.op("Add", x, change) if change else x
            wide = self.op("Cast", x, to=TensorProto.FLOAT)
            mean = self.op(
                "ReduceMean", self.op("Pow", wide, self.constant(2, np.float32)), axes=[-1]
            )
            root = self.op("Sqrt", self.op("Add", mean, self.constant(1e-5, np.float32)))
            scaled = self.op("Mul", wide, self.op("Div", self.constant(1, np.float32), root))
            return x, self.op("Mul", gain, self.op("Cast", scaled, to=TensorProto.FLOAT16))
        if not change:
            return x, self.op(
                "SimplifiedLayerNormalization", x, gain, epsilon=1e-5, axis=-1, stash_type=1
            )
        total = f"sum{len(self.nodes)}"
        return total, self.op(
            "SkipSimplifiedLayerNormalization",
            x,
            change,
            gain,
            epsilon=1e-5,
            outputs=[f"{total}.normal", "", "", total],
        )

    def cut(self, x: str, start: int, end: int, axis: int) -> str:
        return self.op(
            "Slice", x, self.constant([start]), self.constant([end]), self.constant([axis])
        )

    def plain_attention(self, layer: int, *operands: str) -> str:
        query, key, value, cosine, sine, mask = operands

        def split(x: str) -> str:
            return self.op(
                "Transpose",
                self.op("Reshape", x, self.constant([0, 0, -1, HEAD])),
                perm=[0, 2, 1, 3],
            )

        def rotate(x: str) -> str:
            turned = self.op(
                "Concat",
                self.op("Neg", self.cut(x, HEAD // 2, HEAD, 3)),
                self.cut(x, 0, HEAD // 2, 3),
                axis=3,
            )
            return self.op("Add", self.op("Mul", x, cosine), self.op("Mul", turned, sine))

        def remember(part: str, x: str) -> str:
            whole = self.op(
                "Concat",
                f"past_key_values.{layer}.{part}",
                x,
                axis=2,
                outputs=[f"present.{layer}.{part}"],
            )
            copies = self.constant([1, 1, self.size.heads // self.size.cache_heads, 1, 1])
            repeated = self.op("Expand", self.op("Unsqueeze", whole, self.constant([2])), copies)
            return self.op("Reshape", repeated, self.constant([0, self.size.heads, -1, HEAD]))

        keys, values = remember("key", rotate(split(key))), remember("value", split(value))
        scores = self.op(
            "MatMul", rotate(split(query)), self.op("Transpose", keys, perm=[0, 1, 3, 2])
        )
        shares = self.op(
            "Softmax",
            self.op("Add", self.op("Mul", scores, self.constant(HEAD**-0.5, np.float16)), mask),
            axis=-1,
        )
        return self.op(
            "Reshape",
            self.op("Transpose", self.op("MatMul", shares, values), perm=[0, 2, 1, 3]),
            self.constant([0, 0, -1]),
        )

    def attention_operands(self) -> list[str]:
        total = self.op("Gather", self.op("Shape", "attention_mask"), self.constant(1))
        if self.form != "plain":
            last = self.op(
                "Sub",
                self.op("ReduceSum", "attention_mask", self.constant([1]), keepdims=0),
                self.constant(1),
            )
            return [
                *(self.op("Cast", x, to=TensorProto.INT32) for x in (last, total)),
                *(self.constant(f(angles()), np.float16) for f in (np.cos, np.sin)),
            ]
        tables = [
            self.op(
                "Unsqueeze",
                self.op(
                    "Gather", self.constant(np.tile(f(angles()), 2), np.float16), "position_ids"
                ),
                self.constant([1]),
            )
            for f in (np.cos, np.sin)
        ]
        earlier = self.op(
            "LessOrEqual",
            self.op("Range", self.constant(0), total, self.constant(1)),
            self.op("Unsqueeze", "position_ids", self.constant([1, 3])),
        )
        present = self.op(
            "Unsqueeze",
            self.op("Cast", "attention_mask", to=TensorProto.BOOL),
            self.constant([1, 2]),
        )
        return [
            *tables,
            self.op(
                "Where",
                self.op("And", earlier, present),
                self.constant(0, np.float16),
                self.constant(-65504, np.float16),
            ),
        ]

    def add_layers(self) -> None:
        size, operands = self.size, self.attention_operands()
        x = self.op("Gather", self.normal(size.words, size.width, deviation=1), "input_ids")
        change = None
        for layer in range(size.layers):
            x, normal = self.add_and_norm(x, change)
            parts = [
                self.linear(normal, size.width, heads * HEAD)
                for heads in (size.heads, size.cache_heads, size.cache_heads)
            ]
            if self.form == "plain":
                mixed = self.plain_attention(layer, *parts, *operands)
            else:
                mixed = self.op(
                    "GroupQueryAttention",
                    *parts,
                    *(f"past_key_values.{layer}.{p}" for p in ("key", "value")),
                    *operands,
                    num_heads=size.heads,
                    kv_num_heads=size.cache_heads,
                    do_rotary=1,
                    outputs=[f"mixed{layer}", f"present.{layer}.key", f"present.{layer}.value"],
                )
            x, normal = self.add_and_norm(x, self.linear(mixed, size.width, size.width))
            gate, up = (self.linear(normal, size.width, size.inner) for _ in range(2))
            change = self.linear(
                self.op("Mul", self.op("Mul", gate, self.op("Sigmoid", gate)), up),
                size.inner,
                size.width,
            )
        self.linear(self.add_and_norm(x, change)[1], size.width, size.words, ["logits"])

    def save(self, path: Path) -> None:
        size = self.size
        self.add_layers()

        def caches(prefix: str, length: str) -> list[onnx.ValueInfoProto]:
            return [
                helper.make_tensor_value_info(
                    f"{prefix}.{layer}.{part}",
                    TensorProto.FLOAT16,
                    ["batch", size.cache_heads, length, HEAD],
                )
                for layer in range(size.layers)
                for part in ("key", "value")
            ]

        lengths = {"input_ids": "sequence", "attention_mask": "total"} | (
            {"position_ids": "sequence"} if self.form == "plain" else {}
        )
        inputs = [
            helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", length])
            for name, length in lengths.items()
        ]
        logits = helper.make_tensor_value_info(
            "logits", TensorProto.FLOAT16, ["batch", "sequence", size.words]
        )
        graph = helper.make_graph(
            self.nodes,
            "decoder",
            inputs + caches("past_key_values", "past"),
            [logits, *caches("present", "total")],
        )
        model = helper.make_model(
            graph,
            ir_version=9,
            opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)],
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.with_name("weights.bin").open("wb") as file:
            for name, weight in self.weights.items():
                if weight.nbytes <= 4096:
                    model.graph.initializer.append(numpy_helper.from_array(weight, name))
                    continue
                tensor = model.graph.initializer.add(name=name, dims=weight.shape)
                tensor.data_type = helper.np_dtype_to_tensor_dtype(weight.dtype)
                tensor.data_location = TensorProto.EXTERNAL
                place = {"location": "weights.bin", "offset": file.tell(), "length": weight.nbytes}
                for key, value in place.items():
                    tensor.external_data.add(key=key, value=str(value))
                file.write(weight.data)
        path.write_bytes(model.SerializeToString())
