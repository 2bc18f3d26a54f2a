from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from . import _core
from ._arrays import Borrowed, DeviceArray, TensorInfo, from_core
from ._sequences import is_packed, pack, unpack, without_parts
from ._streams import DEFAULT_STREAM, NO_STREAM, dlpack_stream, make_current_streams_wait


@dataclass(frozen=True)
class Step:
    """One step of a plan: the fused operations, the kernel chosen, and the ONNX nodes covered.

    Its floor is the time that its bytes or its arithmetic take at the GPU's peak, and 0 on the CPU.
    In a loop, the times and counts are sums over its `rounds`.
    """

    operations: str
    result: str
    kernel: str
    nodes: tuple[str, ...]
    on_host: bool
    milliseconds: float
    bytes: float
    arithmetic: float
    floor_milliseconds: float
    rounds: int


@dataclass(frozen=True)
class PlanSummary:
    """The steps, untimed, and the device memory they need besides weights, inputs and outputs."""

    steps: tuple[Step, ...]
    memory_bytes: int


class Session:
    """Runs an engine on one device. Give each thread its own; they share the weights."""

    def __init__(
        self, core: _core.Session, inputs: tuple[TensorInfo, ...], outputs: tuple[TensorInfo, ...]
    ) -> None:
        self._core = core
        self._dtypes = {info.name: info.dtype for info in inputs}
        self._outputs = [info.name for info in outputs]
        self._packed_inputs = [info for info in without_parts(inputs) if is_packed(info)]
        self._whole_outputs = without_parts(outputs)
        self._plain_call = None
        if all(info.form == "tensor" and info.dtype.isbuiltin == 1 for info in inputs + outputs):
            self._plain_call = _core.PlainCall(
                core,
                [(info.name, info.dtype) for info in inputs],
                [(info.name, info.dtype) for info in outputs],
                DeviceArray,
            )

    @property
    def device(self) -> str:
        """Either "cpu" or "cuda:N"."""
        return self._core.device()

    @property
    def device_name(self) -> str:
        return self._core.device_name()

    def run(
        self, inputs: Mapping[str, Any], outputs: Iterable[str] | None = None
    ) -> dict[str, Any]:
        """Takes NumPy or DLPack arrays, and waits for the outputs, which come in the graph's order.

        They are `DeviceArray`s if an input is on the GPU, and NumPy arrays otherwise. A sequence
        is a list of arrays, an empty optional is None, and strings are arrays of objects.
        Given the names of some `outputs`, it gives only those, in that order.
        """
        if outputs is not None:
            return self._run_some(inputs, self._choose(outputs))
        if self._plain_call is not None and (plain := self._plain_call.run(inputs)) is not None:
            return plain
        borrowed = Borrowed(DEFAULT_STREAM)
        return _unpacked(self._whole_outputs, self._core.run(self._lend(borrowed, inputs)))

    def enqueue(
        self, inputs: Mapping[str, Any], outputs: Mapping[str, Any], stream: int = 0
    ) -> None:
        """Starts a run on the caller's arrays and CUDA stream. The arrays must outlive the run.

        It follows the work on the current stream of the arrays' library. An output may be an input.
        """
        # A stream that is being captured may not wait for one that is not.
        is_captured = stream != 0 and self._core.is_capturing(stream)
        borrowed = Borrowed(NO_STREAM if is_captured else dlpack_stream(stream))
        sources = self._lend_in_order(borrowed, inputs)
        targets = {
            name: borrowed.to_write(f"output {name!r}", value) for name, value in outputs.items()
        }
        self._core.enqueue(sources, _in_order("output", self._outputs, targets), stream)
        if stream == 0 and borrowed.gpu_arrays:
            make_current_streams_wait(borrowed.gpu_arrays)

    def synchronize(self, stream: int = 0) -> None:
        """Waits for the stream, and raises if an enqueued run has met a bad index."""
        self._core.synchronize(stream)

    def reset_state(self) -> None:
        """Puts the state (`tenon.build`'s `state`) back to what it was before the first run."""
        self._core.reset_state()

    def output_shapes(self, inputs: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
        """With -1 for sizes that only a run can tell."""
        borrowed = Borrowed(DEFAULT_STREAM)
        shapes = self._core.output_shapes(self._lend_in_order(borrowed, inputs))
        return {name: tuple(shape) for name, shape in zip(self._outputs, shapes)}

    def plan(self, inputs: Mapping[str, Any]) -> PlanSummary:
        """Gets ready for these inputs, which means compiling and tuning, without running.

        It stops where a shape depends on computed elements.
        """
        borrowed = Borrowed(DEFAULT_STREAM)
        summary = self._core.plan(self._lend_in_order(borrowed, inputs))
        return PlanSummary(tuple(map(_step_of, summary.steps)), summary.memory_bytes)

    def tuning(self) -> dict[str, str]:
        """The choices among kernels that its plans have made, for `Engine.with_tuning`."""
        return self._core.tuning()

    def benchmark(self, inputs: Mapping[str, Any], runs: int = 200) -> list[float]:
        """The milliseconds of each run, with inputs and outputs on the device."""
        borrowed = Borrowed(DEFAULT_STREAM)
        return self._core.benchmark(self._lend(borrowed, inputs), runs)

    def profile(self, inputs: Mapping[str, Any]) -> list[Step]:
        """The steps for these inputs, each timed by itself."""
        borrowed = Borrowed(DEFAULT_STREAM)
        return [_step_of(step) for step in self._core.profile(self._lend(borrowed, inputs))]

    def _run_some(
        self, inputs: Mapping[str, Any], chosen: tuple[TensorInfo, ...]
    ) -> dict[str, Any]:
        names = self._outputs if any(map(is_packed, chosen)) else [info.name for info in chosen]
        borrowed = Borrowed(DEFAULT_STREAM)
        return _unpacked(chosen, self._core.run_some(self._lend(borrowed, inputs), names))

    def _choose(self, outputs: Iterable[str]) -> tuple[TensorInfo, ...]:
        known = {info.name: info for info in self._whole_outputs}
        is_list = isinstance(outputs, Iterable) and not isinstance(outputs, str)
        names = [str(name) for name in (outputs if is_list else [outputs])]
        for name in names:
            if name not in known:
                raise _core.Error(f"there is no output {name!r}; the outputs are {list(known)}")
        return tuple(known[name] for name in names)

    def _lend_in_order(self, borrowed: Borrowed, inputs: Mapping[str, Any]) -> list[_core.Tensor]:
        return _in_order("input", list(self._dtypes), self._lend(borrowed, inputs))

    def _lend(self, borrowed: Borrowed, inputs: Mapping[str, Any]) -> dict[str, _core.Tensor]:
        if not isinstance(inputs, Mapping):
            raise _core.Error(
                f"inputs must be a dict with the keys {list(self._dtypes)}, "
                f"not {type(inputs).__name__}"
            )
        for info in self._packed_inputs:
            if info.name in inputs:
                inputs = {**inputs, **pack(info, inputs[info.name])}
        return {
            name: borrowed.to_read(f"input {name!r}", value, self._dtypes.get(name))
            for name, value in inputs.items()
        }


def _unpacked(ports: tuple[TensorInfo, ...], results: dict[str, _core.Tensor]) -> dict[str, Any]:
    parts = {name: from_core(tensor) for name, tensor in results.items()}
    return {info.name: unpack(info, parts) for info in ports}


def _step_of(step: _core.Step) -> Step:
    return Step(
        step.operations,
        step.result,
        step.kernel,
        tuple(step.nodes),
        step.on_host,
        step.milliseconds,
        step.bytes,
        step.arithmetic,
        step.floor_milliseconds,
        step.rounds,
    )


def _in_order(role: str, names: list[str], tensors: dict[str, _core.Tensor]) -> list[_core.Tensor]:
    if tensors.keys() != set(names):
        missing = [name for name in names if name not in tensors]
        meant = [
            f"; did you mean {close!r} for {name!r}?"
            for name in tensors.keys() - set(names)
            for close in get_close_matches(str(name), missing, n=1)
        ]
        raise _core.Error(
            f"the {role}s are {names}, but {list(tensors)} were given{''.join(meant)}"
        )
    return [tensors[name] for name in names]
