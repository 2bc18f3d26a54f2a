import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from . import _core
from ._arrays import Borrowed, TensorInfo, tensor_info
from ._network import Bytes, Network, Path
from ._packing import without_parts
from ._session import DEFAULT_STREAM, Session

Shape = Sequence[int]
Shapes = Mapping[str, Shape | tuple[Shape, Shape, Shape]]
#: Called with the phase, the work done and the work in all. Raising from it cancels the work.
Progress = Callable[[str, int, int], None]


def _no_progress(phase: str, done: int, total: int) -> None:
    """Even this lets Python notice Ctrl-C."""


class DeviceAllocator:
    """Gives sessions their GPU memory in place of the driver. Any thread may call the functions.

    `allocate(bytes, alignment)` returns an address, or 0 if there is not enough, and `release` gets
    it back. Sessions share their weights only if they have the same allocator.
    """

    def __init__(
        self, allocate: Callable[[int, int], int | None], release: Callable[[int], object]
    ) -> None:
        self._core = _core.DeviceAllocator.of(
            lambda size, alignment: int(allocate(size, alignment) or 0), release
        )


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
        self.refittable: bool = core.is_refittable()

    @property
    def weights(self) -> tuple[TensorInfo, ...]:
        """What `refit` can replace; nothing unless the engine is refittable."""
        return tuple(map(tensor_info, self._core.weights()))

    def refit(
        self,
        weights: Mapping[str, Any] | Path | Bytes | Network,
        ranges: Mapping[str, float] | None = None,
    ) -> "Engine":
        """A new engine with these weights and ranges in place of its own, and the same tuning.

        `weights` is some of them by name, as NumPy or DLPack arrays, or a model to take all from.
        """
        borrowed = Borrowed(DEFAULT_STREAM)
        if isinstance(weights, Mapping):
            dtypes = {info.name: info.dtype for info in self.weights}
            tensors = {
                name: borrowed.to_read(f"weight {name!r}", value, dtypes.get(name))
                for name, value in weights.items()
            }
        else:
            network = weights if isinstance(weights, Network) else Network.parse(weights)
            tensors = _core.weights_of(network._core)
        return Engine(self._core.refit(tensors, _checked_ranges(ranges)))

    def session(
        self,
        device: str = "auto",
        threads: int = 0,
        progress: Progress | None = None,
        *,
        allocator: DeviceAllocator | None = None,
    ) -> Session:
        """`device` is "auto", "cpu", "cuda" or "cuda:N". `threads` is for the CPU; 0 takes all."""
        return Session(
            self._core.session(
                device, threads, progress or _no_progress, allocator._core if allocator else None
            ),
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


def _checked_ranges(ranges: Mapping[str, float] | None) -> dict[str, float]:
    try:
        return {str(name): float(magnitude) for name, magnitude in (ranges or {}).items()}
    except (AttributeError, TypeError, ValueError) as error:
        raise _core.Error(f"ranges must map the names of tensors to numbers: {error}") from error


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
    ranges: Mapping[str, float] | None = None,
    refittable: bool = False,
) -> Engine:
    """Compiles an ONNX file, its bytes, or a `Network`. It needs no GPU.

    `precision` is "fp32", "tf32", "fp16", "bf16", "int8" or "fp8". `shapes` gives inputs a shape,
    or (min, opt, max) shapes, to tune for; any other shape still runs. `keep_float32` names ONNX
    nodes that stay in float32 in the lower precisions; a node without a name goes by that of its
    first output. `ranges`, for "int8" and "fp8", gives ONNX tensors the magnitude at which they
    saturate; `tenon.calibrate` finds them. A `refittable` engine also keeps the model, for `refit`.
    """
    options = build_options(precision, shapes, progress, keep_float32)
    options.ranges, options.refittable = _checked_ranges(ranges), bool(refittable)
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
