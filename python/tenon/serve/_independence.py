"""Finds out whether a model treats each row of its first axis by itself.

Shapes cannot tell: a softmax over the first axis has the shape of one over the last. So the model
is tried on made-up rows, together and apart. Any doubt means that requests are not joined.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from .._arrays import TensorInfo
from .._core import Error
from .._engine import Engine
from .._session import Session
from ._tensors import Array

Tensors = Mapping[str, Array]
RowShapes = Mapping[str, tuple[int, ...]]

#: For dynamic axes other than the first. The first of these that the model takes is used.
_TRIAL_SIZES = (8, 32, 224, 3, 1)
#: Of the rows beside the one that is watched. Large ones move a maximum, or cross a threshold.
_NEIGHBOUR_SCALES = (1, 1, 30, 1000)
#: How far another kernel, chosen for another batch size, may move a result.
_ROUNDING = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 2e-2}
#: For bfloat16, and the 8-bit precisions.
_COARSE_ROUNDING = 1e-1
_STORED_AS = {"float16": "fp16", "bfloat16": "bf16"}


def _why_not_by_type(engine: Engine) -> str:
    if not engine.inputs:
        return "it has no inputs"
    for role, ports in (("input", engine.inputs), ("output", engine.outputs)):
        for port in ports:
            if port.form != "tensor" or port.shape[:1] != (-1,):
                return f"{role} {port.name!r} has no dynamic first axis"
            if port.decides_shapes:
                return f"the elements of {role} {port.name!r} decide shapes"
    return ""


def _row_shapes(engine: Engine, usual: RowShapes) -> Iterator[RowShapes]:
    for trial in _TRIAL_SIZES:
        yield {
            port.name: tuple(
                trial if size < 0 else size for size in usual.get(port.name, port.shape)[1:]
            )
            for port in engine.inputs
        }


def _made_up(
    port: TensorInfo, shape: tuple[int, ...], scale: int, random: np.random.Generator
) -> Array:
    if port.dtype.hasobject:
        return random.integers(0, 100, shape).astype(str).astype(object)
    if port.dtype.kind in "iu" and port.dtype.itemsize == 1:
        return random.integers(0, 2 if scale == 1 else 128, shape).astype(port.dtype)
    if port.dtype.kind in "biu":
        # Wider integers are mostly indices or masks, for which only these are sure to be valid.
        return random.integers(0, 2, shape).astype(port.dtype)
    return (random.standard_normal(shape) * scale).astype(port.dtype)


def _are_identical(a: Array, b: Array) -> bool:
    return a.shape == b.shape and bool(np.all((a == b) | ((a != a) & (b != b))))


def _are_close(a: Array, b: Array, precision: str) -> bool:
    if a.shape != b.shape or a.dtype.kind in "biuO":
        return _are_identical(a, b)
    stored = _STORED_AS.get(a.dtype.name, "fp32")
    tolerance = max(_ROUNDING.get(each, _COARSE_ROUNDING) for each in (precision, stored))
    a, b = a.astype(np.float64), b.astype(np.float64)
    largest = np.abs(b[np.isfinite(b)]).max(initial=0)
    return bool(np.allclose(a, b, rtol=0, atol=tolerance * largest, equal_nan=True))


class _Trial:
    def __init__(self, engine: Engine, session: Session, shapes: RowShapes) -> None:
        self._engine, self._session, self._shapes = engine, session, shapes
        self._random = np.random.default_rng(0)

    def _row(self, scale: int = 1) -> Tensors:
        return {
            port.name: _made_up(port, (1, *self._shapes[port.name]), scale, self._random)
            for port in self._engine.inputs
        }

    def _run(self, *rows: Tensors) -> dict[str, Any]:
        return self._session.run(
            {name: np.concatenate([row[name] for row in rows]) for name in self._shapes}
        )

    def objection(self) -> str:
        rows = [self._row() for _ in range(3)]
        apart, together = [self._run(row) for row in rows], self._run(*rows)
        for name, whole in together.items():
            parts = [outputs[name] for outputs in apart]
            if len(whole) != len(rows) or any(p.shape != (1, *whole.shape[1:]) for p in parts):
                return f"output {name!r} does not have one row for each row of the inputs"
            if not _are_close(whole, np.concatenate(parts), self._engine.precision):
                return f"output {name!r} changes when rows are run together"
        has_varied = False
        # At one shape the kernels are the same, so the faintest influence of a neighbour shows.
        for scale in _NEIGHBOUR_SCALES:
            for name, whole in self._run(self._row(scale), rows[1], self._row(scale)).items():
                if not _are_identical(whole[1:2], together[name][1:2]):
                    return f"a row of output {name!r} depends on the other rows, or on chance"
                has_varied |= not _are_identical(whole, together[name])
        return "" if has_varied else "all made-up inputs gave the same outputs, which shows nothing"


def why_not_batchable(engine: Engine, session: Session, usual_shapes: RowShapes) -> str:
    """Empty if requests may be joined along the first axis."""
    if reason := _why_not_by_type(engine):
        return reason
    failures = []
    for shapes in _row_shapes(engine, usual_shapes):
        try:
            return _Trial(engine, session, shapes).objection()
        except (Error, MemoryError) as error:
            failures.append(error)
    return f"it could not be tried on made-up inputs, for which --shape gives sizes: {failures[0]}"
