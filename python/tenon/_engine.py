import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from . import _core
from ._arrays import TensorInfo, tensor_info
from ._network import Bytes, Network, Path
from ._packing import without_parts
from ._session import Session

Shape = Sequence[int]
Shapes = Mapping[str, Shape | tuple[Shape, Shape, Shape]]
#: Called with the phase, the work done and the work in all. Raising from it cancels the work.
Progress = Callable[[str, int, int], None]


def _no_progress(phase: str, done: int, total: int) -> None:
    """Even this lets Python notice Ctrl-C."""


class Engine:
    """An optimized model, for any device. `tenon.build` and `tenon.load` make one."""

    def __init__(self, core: _core.Engine) -> None:
        self._core = core
        self.name: str = core.name()
        self.precision: str = core.precision()
        self._inputs = tuple(map(tensor_info, core.inputs()))
        self._outputs = tuple(map(tensor_info, core.outputs()))
        self.inputs: tuple[TensorInfo, ...] = without_parts(self._inputs)
        self.outputs: tuple[TensorInfo, ...] = without_parts(self._outputs)

    def session(
        self, device: str = "auto", threads: int = 0, progress: Progress | None = None
    ) -> Session:
        """`device` is "auto", "cpu", "cuda" or "cuda:N". `threads` is for the CPU; 0 takes all."""
        return Session(
            self._core.session(device, threads, progress or _no_progress),
            self._inputs,
            self._outputs,
        )

    def save(self, path: Path) -> None:
        """Replaces the file at once or not at all."""
        self._core.save(os.fsencode(path))

    def serialize(self) -> bytes:
        return self._core.serialize()

    def graph_text(self) -> str:
        """The optimized graph, for people to read."""
        return self._core.graph_text()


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


def build_options(
    precision: str, shapes: Shapes | None, progress: Progress | None, keep_float32: Iterable[str]
) -> _core.BuildOptions:
    ranges = {name: _shape_range(name, hint) for name, hint in (shapes or {}).items()}
    names = [keep_float32] if isinstance(keep_float32, str) else list(keep_float32)
    if not all(isinstance(name, str) for name in names):
        raise _core.Error(f"keep_float32 takes the names of nodes, not {names!r}")
    return _core.BuildOptions.of(precision, ranges, progress or _no_progress, names)


def build(
    model: Path | Bytes | Network,
    precision: str = "fp32",
    shapes: Shapes | None = None,
    progress: Progress | None = None,
    *,
    keep_float32: Iterable[str] = (),
) -> Engine:
    """Compiles an ONNX file, its bytes, or a `Network`. It needs no GPU.

    `precision` is "fp32", "tf32", "fp16" or "bf16". `shapes` gives inputs a shape, or (min, opt,
    max) shapes, to tune for; any other shape still runs. `keep_float32` names ONNX nodes that stay
    in float32 in the 16-bit modes; a node without a name goes by that of its first output.
    """
    options = build_options(precision, shapes, progress, keep_float32)
    if isinstance(model, Bytes):
        model = Network.parse(model)
    if isinstance(model, Network):
        return Engine(_core.build(model._core, options))
    return Engine(_core.build_file(os.fsencode(model), options))


def load(engine: Path | Bytes) -> Engine:
    """Reads and validates an engine file, or its bytes."""
    if isinstance(engine, Bytes):
        return Engine(_core.deserialize(bytes(engine)))
    return Engine(_core.load(os.fsencode(engine)))
