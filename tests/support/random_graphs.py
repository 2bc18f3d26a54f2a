"""Makes a valid graph from a seed."""

import math
import random
from dataclasses import dataclass

import numpy as np

from models import Graph

#: "a" and "b" are dynamic and never 0; "e" is dynamic and may be.
SIZES = [1, 1, 2, 3, 4, 5, 7, 8, 16, "a", "a", "b"]
LOWEST = float(np.finfo(np.float32).min)
ACTIVATIONS = ["Relu", "Relu", "Tanh", "Sigmoid", "Softplus", "Neg", "Abs", "Gelu", "HardSwish"]
SPECIAL_VALUES = [np.nan, np.inf, -np.inf, LOWEST, 1e30, -1e9, -9999, 100, -100, 0, 1e-30, -1e-42]
FILLS = [-np.inf, -np.inf, LOWEST, LOWEST, -1e30, -1e9, -1e4, -3.0, 0.0, 1e9]


@dataclass
class Tensor:
    name: str
    #: None is a dynamic size that is not 0, and is not known to equal any other.
    shape: list

    @property
    def may_be_empty(self):
        return "e" in self.shape or 0 in self.shape


class RandomGraph(Graph):
    def __init__(self, seed):
        super().__init__()
        self.random = np.random.default_rng(seed)
        self.dice = dice = random.Random(seed)
        shape = [dice.choice(SIZES) for _ in range(dice.choice([0, 1, 2, 3, 3, 4, 4, 4]))]
        if shape and dice.random() < 0.15:
            shape[dice.randrange(len(shape))] = dice.choice([0, "e"])
        elif dice.random() < 0.08:  # Large enough for Winograd.
            shape = [1, dice.choice([16, 19]), dice.choice([16, 19]), dice.choice([16, 20])]
        #: Whether ordinary inputs give ordinary values throughout.
        self.is_tame = True
        self.tensors = [Tensor(self.input(*shape), shape)]
        steps = [getattr(self, name) for name in dir(RandomGraph) if name.startswith("step_")]
        wanted = dice.randint(3, 10)
        while len(self.tensors) < wanted:
            x = self.tensors[-1] if dice.random() < 0.75 else dice.choice(self.tensors)
            if (made := dice.choice(steps)(x)) is not None:
                self.tensors.append(Tensor(*made))

    def all_tensors(self):
        return [node.output[0] for node in self.nodes]

    def results(self):
        return sorted({self.tensors[-1].name, self.dice.choice(self.tensors[1:]).name})

    def feeds(self):
        sizes = [1, 2, 3, 6, 8]
        return [
            self.feed(a=self.dice.choice(sizes), b=self.dice.choice(sizes), e=empty)
            for empty in (0, 3)
        ]

    def with_special_values(self, feed):
        """The same inputs, with some elements, slices or whole tensors made special."""
        floats = [name for name, x in feed.items() if x.dtype.kind == "f" and x.size > 0]
        spoilt = {name: x.copy() for name, x in feed.items()}
        for name in self.dice.choices(floats, k=self.dice.randint(1, 3)) if floats else []:
            x, how = spoilt[name], self.dice.random()
            place = [self.dice.randrange(size) for size in x.shape]
            if how < 0.15:
                with np.errstate(all="ignore"):
                    x *= np.float32(self.dice.choice([1e-30, 1e-12, 30, 1e12, 1e30]))
                continue
            if how < 0.6:
                place = [slice(None) if self.dice.random() < 0.5 else at for at in place]
            x[tuple(place)] = self.dice.choice(SPECIAL_VALUES)
        return spoilt

    def _extreme(self, values):
        self.is_tame = False
        return float(self.dice.choice(values))

    def _axis(self, x):
        return self.dice.randrange(len(x.shape))

    def _operand(self, shape):
        """A weight if it can be and luck wants it, and otherwise an input."""
        if all(isinstance(size, int) and size > 0 for size in shape) and self.dice.random() < 0.6:
            return self.weight(*shape)
        return self.input(*shape)

    def _partner(self, x):
        """Something that broadcasts to x."""
        alike = [t.name for t in self.tensors if t.shape == x.shape and None not in t.shape]
        if alike and self.dice.random() < 0.4:
            return self.dice.choice(alike)
        return self._operand(self._broadcasting_to(x.shape))

    def _broadcasting_to(self, shape):
        kept = shape[self.dice.randint(0, len(shape)) :]
        return [1 if size is None or self.dice.random() < 0.3 else size for size in kept]

    def _activated(self, y):
        name = self.dice.choice([*ACTIVATIONS, "LeakyRelu", "Clip", "swish", "written gelu"])
        if name == "LeakyRelu":
            return self.LeakyRelu(y, alpha=0.125)
        if name == "Clip":
            return self.Clip(y, -1.0, 6.0)
        if name == "swish":
            return self.Mul(y, self.Sigmoid(y))
        if name == "written gelu":
            return self.Mul(self.Mul(y, self.Add(self.Erf(self.Div(y, 2**0.5)), 1.0)), 0.5)
        return getattr(self, name)(y)

    def _with_epilogue(self, y, shape, axis):
        """Scales and shifts along `axis`, which can be folded, a residual and an activation."""
        along = [shape[axis], *[1] * (len(shape) - 1 - axis)]
        for _ in range(self.dice.randint(0, 3) if isinstance(shape[axis], int) else 0):
            numbers, how = self.weight(shape[axis]), self.dice.random()
            if how < 0.1:
                numbers[0] = self._extreme([0, 1e-30, 1e-9, 1e9, 1e30, np.inf, np.nan])
            if how > 0.8 and axis == 1:
                others = (self.weight(shape[axis]) for _ in range(2))
                y = self.BatchNormalization(y, numbers, *others, numbers**2 + 0.5)
            else:
                y = self.dice.choice([self.Mul, self.Add])(y, numbers.reshape(along))
        if None not in shape and self.dice.random() < 0.2:
            y = self.Add(y, self.input(*shape))
        return self._activated(y) if self.dice.random() < 0.5 else y, shape

    def step_unary(self, x):
        return self._activated(x.name), x.shape

    def step_binary(self, x):
        operands = self.dice.sample([x.name, self._partner(x)], 2)
        return getattr(self, self.dice.choice(["Add", "Sub", "Mul", "Max"]))(*operands), x.shape

    step_binary_again = step_binary

    def step_select(self, x):
        condition = self.Greater(self.input(*[s or 1 for s in x.shape[-1:] if s != 0]), 0.0)
        return self.Where(condition, x.name, self._partner(x)), x.shape

    def step_transpose(self, x):
        order = self.dice.sample(range(len(x.shape)), len(x.shape))
        return (self.Transpose(x.name, perm=order), [x.shape[i] for i in order]) if order else None

    def step_merge_axes(self, x):
        if len(x.shape) < 2 or x.may_be_empty:
            return None
        at = self.dice.randrange(len(x.shape) - 1)
        sizes = self.Shape(x.name)
        before, after = self.Slice(sizes, [0], [at]), self.Slice(sizes, [at + 2], [99])
        pair = x.shape[at : at + 2]
        merged = math.prod(pair) if all(isinstance(size, int) for size in pair) else None
        shape = [*x.shape[:at], merged, *x.shape[at + 2 :]]
        return self.Reshape(x.name, self.Concat(before, [-1], after, axis=0)), shape

    def step_split_last_axis(self, x):
        last = x.shape[-1] if 0 < len(x.shape) < 5 else None
        if not isinstance(last, int) or last % 2 or x.may_be_empty:
            return None
        pair = self.dice.sample([2, last // 2], 2)
        return self.Reshape(x.name, [0] * (len(x.shape) - 1) + pair), x.shape[:-1] + pair

    def step_expand(self, x):
        if len(x.shape) > 4:
            return None
        at = self.dice.randint(0, len(x.shape))
        target = [1] * (len(x.shape) + 1)
        target[at] = self.dice.randint(1, 3)
        shape = [*x.shape[:at], target[at], *x.shape[at:]]
        return self.Expand(self.Unsqueeze(x.name, [at]), target), shape

    def _resized(self, x, axis, change):
        """x's shape with one size changed; a dynamic size must not become 0."""
        size = x.shape[axis]
        new = change(size) if isinstance(size, int) else "e" if size == "e" else None
        return [*x.shape[:axis], new, *x.shape[axis + 1 :]]

    def step_slice(self, x):
        if not x.shape or x.shape[axis := self._axis(x)] == "e":
            return None
        bounds = [(0, 99, 2), (-1, -99, -1), (-2, 99, 1), (0, 3, 1)]
        if isinstance(x.shape[axis], int):
            bounds += [(1, 99, 1), (1, -1, 2)]
        start, end, step = self.dice.choice(bounds)
        shape = self._resized(x, axis, lambda size: len(range(size)[start:end:step]))
        return self.Slice(x.name, [start], [end], [axis], [step]), shape

    def step_concat(self, x):
        if not x.shape or x.shape[axis := self._axis(x)] == "e":
            return None
        joined = self.Concat(x.name, self.Neg(x.name), axis=axis)
        return joined, self._resized(x, axis, lambda size: 2 * size)

    def _project(self, x, columns):
        """A product along the last axis, or a convolution along the second; and that axis."""
        if len(x.shape) == 4 and isinstance(x.shape[1], int):
            taps = self.dice.choice([1, 3])
            window = {"kernel_shape": [taps] * 2, "pads": [taps // 2] * 4, "strides": [1, 1]}
            return Tensor(*self._convolved(x, columns, x.shape[2:], 1, window)), 1
        y = self.MatMul(x.name, self.weight(x.shape[-1], columns))
        last = len(x.shape) - 1
        return Tensor(*self._with_epilogue(y, [*x.shape[:-1], columns], last)), last

    def _can_project(self, x):
        return len(x.shape) >= 2 and isinstance(x.shape[-1], int) and not x.may_be_empty

    def step_branches(self, x):
        """Products of x and of each other, side by side."""
        if not self._can_project(x):
            return None
        first, axis = self._project(x, self.dice.choice([4, 8, 16]))
        parts = [first]
        for _ in range(self.dice.randint(1, 2)):
            parts.append(self._project(self.dice.choice([x, *parts]), self.dice.choice([4, 8]))[0])
        parts += self.dice.sample([x, first], self.dice.randint(0, 1))
        self.dice.shuffle(parts)
        self.tensors.append(first)
        total = sum(part.shape[axis] for part in parts)
        joined = self.Concat(*(part.name for part in parts), axis=axis)
        return joined, self._resized(first, axis, lambda _: total)

    def step_gate(self, x):
        if not self._can_project(x):
            return None
        half = self.dice.choice([1, 3, 4, 8])
        if self.dice.random() < 0.4:
            (y, axis), gate = self._project(x, half), self._project(x, half)[0].name
            return self.Mul(y.name, gate), y.shape
        y, axis = self._project(x, 2 * half)
        bounds = self.dice.choice([[(0, half, 1), (half, 99, 1)], [(1, 99, 2), (0, 99, 2)]])
        value, gate = (self.Slice(y.name, [a], [b], [axis], [step]) for a, b, step in bounds)
        return self.Mul(value, self._activated(gate)), self._resized(y, axis, lambda _: half)

    def step_activated_branch(self, x):
        """A product's result is needed before and after its activation."""
        if not self._can_project(x):
            return None
        y = self._project(x, 8)[0]
        branch = self._project(Tensor(self._activated(y.name), y.shape), 8)[0]
        return self.Add(y.name, branch.name), y.shape

    def step_moved_product(self, x):
        """Its last axis stays last, so its kernel can do the moving."""
        if not self._can_project(x) or len(x.shape) > 4:
            return None
        y = self.MatMul(x.name, self.weight(x.shape[-1], 16))
        shape = [*x.shape[:-1], 2, 8]
        y = self.Reshape(y, [0] * (len(x.shape) - 1) + [2, 8])
        order = [*self.dice.sample(range(len(x.shape)), len(x.shape)), len(x.shape)]
        moved = Tensor(self.Transpose(y, perm=order), [shape[axis] for axis in order])
        y, shape = self.step_slice(moved) if self.dice.random() < 0.5 else (moved.name, moved.shape)
        return (y, shape) if 0 in shape else self._with_epilogue(y, shape, len(shape) - 1)

    def step_pad(self, x):
        if not x.shape or x.may_be_empty:
            return None
        axis, amounts = self._axis(x), [self.dice.randint(0, 2), self.dice.randint(0, 2)]
        padded = self.Pad(x.name, amounts, "", [axis], mode=self.dice.choice(["constant", "edge"]))
        return padded, self._resized(x, axis, lambda size: size + sum(amounts))

    def step_gather(self, x):
        if not x.shape or x.may_be_empty:
            return None
        axis = self._axis(x)
        return self.Gather(x.name, [-1, 0, -1], axis=axis), [
            *x.shape[:axis],
            3,
            *x.shape[axis + 1 :],
        ]

    def step_reduce(self, x):
        if not x.shape:
            return None
        axes = self.dice.sample(range(len(x.shape)), self.dice.randint(1, min(2, len(x.shape))))
        kinds = ["ReduceSum"] if x.may_be_empty else ["ReduceSum", "ReduceMean", "ReduceMax"]
        keep = self.dice.randint(0, 1)
        shape = [1 if i in axes else s for i, s in enumerate(x.shape) if keep or i not in axes]
        return getattr(self, self.dice.choice(kinds))(x.name, axes, keepdims=keep), shape

    def step_rowwise(self, x):
        if not x.shape or x.may_be_empty:
            return None
        if self.dice.random() < 0.5:
            return self.Softmax(x.name, axis=self._axis(x)), x.shape
        return self.CumSum(x.name, self._axis(x), reverse=self.dice.randint(0, 1)), x.shape

    def step_product(self, x):
        if len(x.shape) < 2 or x.shape[-1] is None or x.may_be_empty:
            return None
        columns = self.dice.choice(SIZES)
        batch = [size or 1 for size in x.shape[:-2]] if self.dice.random() < 0.3 else []
        other = self._operand([*batch, x.shape[-1], columns])
        shape = [*x.shape[:-1], columns]
        return self._with_epilogue(self.MatMul(x.name, other), shape, len(shape) - 1)

    def step_normalize(self, x):
        if not x.shape or x.may_be_empty:
            return None
        y = x.name
        if self.dice.random() < 0.5:
            y = self.Sub(y, self.ReduceMean(y, [-1]))
        deviation = self.Sqrt(self.Add(self.ReduceMean(self.Mul(y, y), [-1]), 1e-2))
        return self.Div(y, deviation), x.shape

    def _masked(self, scores, shape):
        """One more scale, added mask or fill."""
        how, sizes = self.dice.random(), self._broadcasting_to(shape)
        if how < 0.15:
            return self.dice.choice([self.Mul, self.Div])(
                scores, self.dice.choice([0.35, 3.0, -2.0])
            )
        if how < 0.3:
            return self.Add(*self.dice.sample([scores, self._operand(sizes)], 2))
        condition = self.input(*sizes, dtype=bool)
        if how < 0.5:
            return self.Add(scores, self.Where(condition, 0.0, self._extreme(FILLS)))
        fill = self._extreme(FILLS) if how < 0.9 else self._operand(self._broadcasting_to(shape))
        return self.Where(condition, *self.dice.sample([scores, fill], 2))

    def step_attention(self, x):
        if not 2 <= len(x.shape) <= 4 or x.shape[-1] is None or x.may_be_empty:
            return None
        keys, features = self.dice.choice([1, 3, 8, 37, "b"]), self.dice.choice(SIZES)
        batch = [size or 1 for size in x.shape[:-2]]
        q, k = x.name, self.input(*batch, x.shape[-1], keys)
        if self.dice.random() < 0.4:
            q, k = self.Mul(q, 0.6), self.Mul(k, 0.6)
        scores = self.MatMul(q, k)
        for _ in range(self.dice.randint(0, 4)):
            scores = self._masked(scores, [*x.shape[:-1], keys])
        weights = self.Softmax(scores, axis=-1)
        if self.dice.random() < 0.4:
            weights = self.Where(self.IsNaN(weights), 0.0, weights)
        return self.MatMul(weights, self.input(*batch, keys, features)), [*x.shape[:-1], features]

    step_attention_again = step_attention

    def step_window(self, x):
        if len(x.shape) not in (3, 4) or not isinstance(x.shape[1], int) or x.may_be_empty:
            return None
        rank, taps, stride = len(x.shape) - 2, self.dice.choice([1, 3]), self.dice.randint(1, 2)
        window = {"kernel_shape": [taps] * rank, "pads": [taps // 2] * 2 * rank}
        window["strides"] = [stride] * rank
        sizes = [-(-size // stride) if isinstance(size, int) else None for size in x.shape[2:]]
        if self.dice.random() < 0.3:
            pool = self.dice.choice([self.MaxPool, self.AveragePool])
            return pool(x.name, **window), x.shape[:2] + sizes
        groups = self.dice.choice([1, x.shape[1]])
        return self._convolved(x, groups * self.dice.randint(1, 3), sizes, groups, window)

    def _convolved(self, x, outputs, sizes, groups, window):
        weights = self.weight(outputs, x.shape[1] // groups, *window["kernel_shape"])
        y = self.Conv(x.name, weights, self.weight(outputs), group=groups, **window)
        return self._with_epilogue(y, [x.shape[0], outputs, *sizes], 1)

    def step_wide_convolution(self, x):
        if len(x.shape) != 4 or not isinstance(x.shape[1], int) or x.shape[1] < 16:
            return None
        window = {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [1, 1]}
        return None if x.may_be_empty else self._convolved(x, 16, x.shape[2:], 1, window)

    step_wide_convolution_again = step_wide_convolution

    def step_transposed_convolution(self, x):
        if len(x.shape) not in (3, 4) or not isinstance(x.shape[1], int) or x.may_be_empty:
            return None
        rank, taps, stride = len(x.shape) - 2, self.dice.randint(1, 4), self.dice.randint(1, 3)
        if math.prod(size if isinstance(size, int) else 8 for size in x.shape) > 2000:
            return None
        cut, outputs = self.dice.randint(0, (taps - 1) // 2), self.dice.randint(1, 4)
        window = {"kernel_shape": [taps] * rank, "pads": [cut] * 2 * rank}
        weights = self.weight(x.shape[1], outputs, *[taps] * rank)
        y = self.ConvTranspose(
            x.name, weights, self.weight(outputs), strides=[stride] * rank, **window
        )
        sizes = [
            (size - 1) * stride + taps - 2 * cut if isinstance(size, int) else None
            for size in x.shape[2:]
        ]
        return self._with_epilogue(y, [x.shape[0], outputs, *sizes], 1)

    step_window_again = step_window
