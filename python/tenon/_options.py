"""Turns the arguments that `build`, `check` and `calibrate` share into the core's forms."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any, Callable, Mapping, Sequence, Tuple, Union

from . import _core
from ._arrays import Borrowed
from ._network import Network
from ._sequences import is_packed, pack

Shape = Sequence[int]
Shapes = Mapping[str, Union[Shape, Tuple[Shape, Shape, Shape]]]
#: Called with the phase, the work done and the work in all. Raising from it cancels the work.
Progress = Callable[[str, int, int], None]


def no_progress(phase: str, done: int, total: int) -> None:
    """Even this lets Python notice Ctrl-C."""


def check_progress(progress: object) -> None:
    if progress is not None and not callable(progress):
        raise _core.Error(f"progress must be a function, not {progress!r}")


def _shape_range(name: str, hint: Any) -> tuple[list[int], list[int], list[int]]:
    try:
        is_range = len(hint) > 0 and hasattr(hint[0], "__len__")
        least, usual, most = (
            [operator.index(size) for size in shape] for shape in (hint if is_range else [hint] * 3)
        )
    except (TypeError, ValueError) as error:
        raise _core.Error(
            f"shapes[{name!r}] must be a shape or (min, opt, max) shapes, not {hint!r}"
        ) from error
    return least, usual, most


def checked_ranges(ranges: Mapping[str, float] | None) -> dict[str, float]:
    try:
        return {str(name): float(magnitude) for name, magnitude in (ranges or {}).items()}
    except (AttributeError, TypeError, ValueError) as error:
        raise _core.Error(f"ranges must map the names of tensors to numbers: {error}") from error


def checked_state(state: Mapping[str, str] | None, capacity: int) -> tuple[dict[str, str], int]:
    pairs = {} if state is None else state
    if not isinstance(pairs, Mapping) or not all(
        isinstance(name, str) for pair in pairs.items() for name in pair
    ):
        raise _core.Error(f"state must map the names of inputs to those of outputs, not {state!r}")
    if not hasattr(capacity, "__index__") or abs(capacity) >= 2**63:
        raise _core.Error(f"capacity must be a number of positions, not {capacity!r}")
    return dict(pairs), operator.index(capacity)


def build_options(
    precision: str, shapes: Shapes | None, progress: Progress | None, keep_float32: Iterable[str]
) -> _core.BuildOptions:
    check_progress(progress)
    if not isinstance(shapes or {}, Mapping):
        raise _core.Error(f"shapes must be a dict of shapes by the input's name, not {shapes!r}")
    ranges = {str(name): _shape_range(name, hint) for name, hint in (shapes or {}).items()}
    names = [keep_float32] if isinstance(keep_float32, str) else list(keep_float32)
    if not all(isinstance(name, str) for name in names):
        raise _core.Error(f"keep_float32 takes the names of nodes, not {names!r}")
    return _core.BuildOptions.of(str(precision), ranges, progress or no_progress, names)


def lend_inputs(
    borrowed: Borrowed, network: Network, inputs: Mapping[str, Any]
) -> dict[str, _core.Tensor]:
    if not isinstance(inputs, Mapping):
        raise _core.Error(f"inputs must be a dict of arrays by name, not {type(inputs).__name__}")
    ports = {port.name: port for port in network.inputs}
    arrays = dict(inputs)
    for name in inputs.keys() & ports.keys():
        if is_packed(ports[name]):
            arrays.update(pack(ports[name], inputs[name]))
    return {
        name: borrowed.to_read(
            f"input {name!r}", value, ports[name].dtype if name in ports else None
        )
        for name, value in arrays.items()
    }
