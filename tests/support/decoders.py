"""Small decoders, in the forms in which exporters write their caches."""

import numpy as np
from onnx import TensorProto, helper

from models import Graph

WORDS, HEADS, FEATURES, LAYERS = 50, 4, 16, 2
WIDTH = HEADS * FEATURES
STATE = {"past.*": "present.*"}
CACHES = [f"{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]


class Decoder(Graph):
    """`form` is "concat", "group_query" or "attention". All take `ids` and `mask`."""

    def __init__(self, form, dtype=np.float32, mask_axis="total", cache_heads=2):
        super().__init__(opset=23)
        self.form, self.dtype, self.cache_heads = form, dtype, cache_heads
        self.named("ids", "batch", "sequence", dtype=np.int64)
        self.named("mask", "batch", mask_axis, dtype=np.int64)
        for cache in CACHES:
            self.named(f"past.{cache}", "batch", self.cache_heads, "past", FEATURES, dtype=dtype)
        x = self.Gather(self.random.standard_normal((WORDS, WIDTH)).astype(dtype), "ids")
        if form != "group_query":
            x = self.Add(x, self.Gather(self.weight(64, WIDTH).astype(dtype), self.positions()))
        for layer in range(LAYERS):
            parts = [self.linear(x, n * FEATURES) for n in (HEADS, cache_heads, cache_heads)]
            past = [f"past.{layer}.{part}" for part in ("key", "value")]
            mixed, *present = getattr(self, f"by_{form}")(*parts, *past)
            for name, cache in zip(past, present, strict=True):
                self.name(cache, name.replace("past", "present"))
            x = self.Add(x, self.Tanh(self.linear(mixed, WIDTH)))
        self.name(self.linear(x, WORDS), "logits")
        self.model = self.finish("logits", *(f"present.{cache}" for cache in CACHES))

    def named(self, name, *shape, dtype):
        self.input(*shape, dtype=dtype)
        self.inputs[-1].name = name

    def name(self, value, name):
        self.nodes.append(helper.make_node("Identity", [value], [name]))

    def linear(self, x, columns):
        return self.MatMul(x, self.weight(columns, WIDTH).T.astype(self.dtype))

    def size(self, x, axis):
        return self.Gather(self.Shape(x), axis)

    def positions(self):
        past = self.size("past.0.key", 2)
        return self.Range(past, self.Add(past, self.size("ids", 1)), 1)

    def split(self, x, heads):
        return self.Transpose(self.Reshape(x, [0, 0, heads, FEATURES]), perm=[0, 2, 1, 3])

    def is_seen(self):
        keys = self.Range(0, self.size("mask", 1), 1)
        is_unpadded = self.Unsqueeze(self.Cast("mask", to=TensorProto.BOOL), [1, 2])
        return self.And(self.LessOrEqual(keys, self.Unsqueeze(self.positions(), [1])), is_unpadded)

    def by_concat(self, query, key, value, past_key, past_value):
        def repeated(x):
            copies = self.Expand(self.Unsqueeze(x, [2]), [1, 1, HEADS // self.cache_heads, 1, 1])
            return self.Reshape(copies, [0, HEADS, -1, FEATURES])

        keys = self.Concat(past_key, self.split(key, self.cache_heads), axis=2)
        values = self.Concat(past_value, self.split(value, self.cache_heads), axis=2)
        scores = self.MatMul(
            self.split(query, HEADS), self.Transpose(repeated(keys), perm=[0, 1, 3, 2])
        )
        bias = self.Where(self.is_seen(), self.dtype(0), self.dtype(-30000))
        shares = self.Softmax(self.Add(self.Mul(scores, self.dtype(0.25)), bias), axis=-1)
        mixed = self.Transpose(self.MatMul(shares, repeated(values)), perm=[0, 2, 1, 3])
        return self.Reshape(mixed, [0, 0, WIDTH]), keys, values

    def by_attention(self, *operands):
        heads = {"q_num_heads": HEADS, "kv_num_heads": self.cache_heads}
        return self.Attention(*operands[:3], self.is_seen(), *operands[3:], outputs=3, **heads)

    def by_group_query(self, *operands):
        last = self.Sub(self.ReduceSum("mask", [1], keepdims=0), 1)
        angles = np.outer(np.arange(64), 0.7 ** np.arange(FEATURES // 2))
        return self.GroupQueryAttention(
            *operands,
            *(self.Cast(x, to=TensorProto.INT32) for x in (last, self.size("mask", 1))),
            *(turn(angles).astype(self.dtype) for turn in (np.cos, np.sin)),
            outputs=3,
            domain="com.microsoft",
            num_heads=HEADS,
            kv_num_heads=self.cache_heads,
            do_rotary=1,
        )

    def empty_caches(self, batch):
        empty = np.zeros((batch, self.cache_heads, 0, FEATURES), self.dtype)
        return {f"past.{cache}": empty for cache in CACHES}

    def feeds(self, lengths, batch=2):
        """One for each number of new tokens. In all but the first sequence, one token of the prompt
        is padding: the last for GroupQueryAttention, and the first otherwise.
        """
        mask = np.ones((batch, sum(lengths)), np.int64)
        mask[1:, lengths[0] - 1 if self.form == "group_query" else 0] = 0
        return [
            {"ids": self.random.integers(0, WORDS, (batch, added)), "mask": mask[:, :total].copy()}
            for added, total in zip(lengths, np.cumsum(lengths), strict=True)
        ]


def merged_decoder():
    """As Optimum merges them: the first run makes both caches, and later ones only read the one
    for cross attention, in whose place they give an empty tensor.
    """
    graph = Graph()
    x, source = graph.input("batch", "sequence", 8), graph.input("batch", "source", 8)
    has_past = graph.input(1, dtype=np.bool_)
    for length, name in [("past", "past.self"), ("past_source", "past.cross")]:
        graph.input("batch", length, 8)
        graph.inputs[-1].name = name
    weights = graph.constant(graph.weight(8, 8))

    def attend(keys):
        scores = graph.MatMul(x, graph.Transpose(keys, perm=[0, 2, 1]))
        return graph.MatMul(graph.Softmax(scores), keys)

    def first():
        cross = graph.MatMul(source, weights)
        return graph.Add(attend(x), attend(cross)), x, cross

    def later():
        keys = graph.Concat("past.self", x, axis=1)
        empty = graph.constant(np.zeros((0, 1, 8), np.float32))
        return graph.Add(attend(keys), attend("past.cross")), keys, empty

    outputs = ["y", "present.self", "present.cross"]
    sides = {"then_branch": graph.body(later), "else_branch": graph.body(first)}
    graph.nodes.append(helper.make_node("If", [has_past], outputs, **sides))
    return graph, graph.finish(*outputs)
