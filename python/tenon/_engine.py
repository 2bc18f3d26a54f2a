from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from . import _core
from ._arrays import Borrowed, TensorInfo, tensor_info
from ._calibration import Calibration, CalibrationData
from ._calibration import calibrate as find_ranges
from ._network import Network
from ._options import (
    Progress,
    Shapes,
    build_options,
    check_progress,
    checked_ranges,
    checked_state,
    no_progress,
)
from ._sequences import without_parts
from ._session import Session
from ._sources import Path, Source, bytes_of, encoded_path, is_path
from ._streams import DEFAULT_STREAM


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

    def __init__(self, core: _core.Engine, calibration: Calibration | None = None) -> None:
        self._core = core
        #: What `build(..., calibrate=data)` found. It is not saved with the engine.
        self.calibration = calibration
        self.name: str = core.name()
        self.precision: str = core.precision()
        self._inputs = tuple(map(tensor_info, core.inputs()))
        self._outputs = tuple(map(tensor_info, core.outputs()))
        self.inputs: tuple[TensorInfo, ...] = without_parts(self._inputs)
        self.outputs: tuple[TensorInfo, ...] = without_parts(self._outputs)
        self.refittable: bool = core.is_refittable()
        #: The inputs that sessions feed themselves, each with the output that it comes from.
        self.state: dict[str, str] = core.state_ports()
        self.capacity: int = core.capacity()

    def __reduce__(self) -> tuple[Callable[[bytes], Engine], tuple[bytes], dict[str, Any]]:
        return load, (self.serialize(),), {"calibration": self.calibration}

    @property
    def metadata(self) -> dict[str, str]:
        """The model's `metadata_props`."""
        return {
            key.decode(errors="replace"): value.decode(errors="replace")
            for key, value in self._core.metadata()
        }

    @property
    def weights(self) -> tuple[TensorInfo, ...]:
        """What `refit` can replace; nothing unless the engine is refittable."""
        return tuple(map(tensor_info, self._core.weights()))

    def refit(
        self,
        weights: Mapping[str, Any] | Source | Network,
        ranges: Mapping[str, float] | None = None,
    ) -> Engine:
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
        return Engine(self._core.refit(tensors, checked_ranges(ranges)))

    def with_tuning(self, tuning: Mapping[str, str]) -> Engine:
        """The same engine, whose sessions take these choices of kernels without timing them."""
        if not isinstance(tuning, Mapping) or not all(
            isinstance(text, str) for entry in tuning.items() for text in entry
        ):
            raise _core.Error("tuning must be a dict of strings, as Session.tuning gives")
        return Engine(self._core.with_tuning(dict(tuning)), self.calibration)

    def session(
        self,
        device: str = "auto",
        threads: int = 0,
        progress: Progress | None = None,
        *,
        allocator: DeviceAllocator | None = None,
    ) -> Session:
        """`device` is "auto", "cpu", "cuda" or "cuda:N". `threads` is for the CPU; 0 takes all."""
        check_progress(progress)
        if not hasattr(threads, "__index__") or abs(threads) >= 2**31:
            raise _core.Error(f"threads must be a number of threads, not {threads!r}")
        if allocator is not None and not isinstance(allocator, DeviceAllocator):
            raise _core.Error(f"allocator must be a tenon.DeviceAllocator, not {allocator!r}")
        return Session(
            self._core.session(
                str(device),
                operator.index(threads),
                progress or no_progress,
                allocator._core if allocator else None,
            ),
            self._inputs,
            self._outputs,
        )

    def save(self, path: Path) -> None:
        """Replaces the file at once or not at all."""
        self._core.save(encoded_path(path))

    def serialize(self) -> bytes:
        return self._core.serialize()

    def graph_text(self) -> str:
        """The optimized graph, for people to read."""
        return self._core.graph_text()

    def why_not_batchable(self) -> str:
        """Empty if the graph proves that the rows of the first axis do not affect each other.

        Otherwise it names the node or port at which the proof stops.
        """
        return self._core.why_not_batchable()


def build(
    model: Source | Network,
    precision: str = "fp32",
    shapes: Shapes | None = None,
    progress: Progress | None = None,
    *,
    keep_float32: Iterable[str] = (),
    calibrate: CalibrationData | None = None,
    ranges: Mapping[str, float] | None = None,
    refittable: bool = False,
    state: Mapping[str, str] | None = None,
    capacity: int = 0,
) -> Engine:
    """Compiles a path, bytes, an open file, a ModelProto or a `Network`. It needs no GPU.

    `precision` is "fp32", "tf32", "fp16", "bf16", "int8" or "fp8". `shapes` gives inputs a shape,
    or (min, opt, max) shapes, to tune for; any other shape still runs. `keep_float32` names ONNX
    nodes that stay in float32 in the lower precisions; a node without a name goes by that of its
    first output. "int8" and "fp8" need sample inputs to `calibrate` on, or the `ranges` that
    `tenon.calibrate` found. A `refittable` engine also keeps the model, for `refit`.

    `state` maps inputs to the outputs that feed them on the next run, with one `*` for the same
    text in both. Sessions keep those themselves. `capacity` is the most that a growing axis of the
    state may hold; with one, caches are updated in place.
    """
    kept_state = checked_state(state, capacity)
    if calibrate is not None:
        if ranges is not None:
            raise _core.Error("give either data to calibrate on or ranges, not both")
        network = model if isinstance(model, Network) else Network.parse(model)
        kept = keep_float32 if isinstance(keep_float32, str) else list(keep_float32)
        found = find_ranges(
            network, calibrate, precision, shapes=shapes, keep_float32=kept, progress=progress
        )
        options = build_options(found.precision, shapes, progress, kept)
        options.ranges, options.refittable = found.ranges, bool(refittable)
        options.state, options.capacity = kept_state
        return Engine(_core.build(network._core, options), found)
    options = build_options(precision, shapes, progress, keep_float32)
    options.ranges, options.refittable = checked_ranges(ranges), bool(refittable)
    options.state, options.capacity = kept_state
    if not is_path(model) and not isinstance(model, Network):
        model = Network.parse(model)
    if isinstance(model, Network):
        return Engine(_core.build(model._core, options))
    return Engine(_core.build_file(encoded_path(model), options))


def load(engine: Source) -> Engine:
    """Reads and validates an engine, from a path, bytes or an open file."""
    if not is_path(engine):
        return Engine(_core.deserialize(bytes_of(engine, "engine")))
    return Engine(_core.load(encoded_path(engine)))
