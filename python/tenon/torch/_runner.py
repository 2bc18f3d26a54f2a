"""One engine, and its runs on PyTorch's tensors."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import torch

from .. import _core
from .._arrays import TensorInfo
from .._engine import build
from .._network import Network
from ._export import Export

_version = attrgetter("_version")


class Settings(NamedTuple):
    precision: str = "fp32"
    #: By default, where the tensors are.
    device: str | None = None
    threads: int = 0
    #: Whether parameters and buffers are built into the engine, or are read on each call.
    freeze: bool = True


def _stamps(tensors: list[torch.Tensor], has_versions: bool) -> tuple[list[int], list[int]]:
    """They change when PyTorch knows that the elements may have. Each call pays for them."""
    versioned = tensors if has_versions else [x for x in tensors if not x.is_inference()]
    return list(map(torch.Tensor.data_ptr, tensors)), list(map(_version, versioned))


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().resolve_neg().contiguous()


def _is_dense(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_contiguous() and not value.is_neg()


def _as_input(value: Any, port: TensorInfo) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        return _dense(value)
    return torch.full(port.shape, value, dtype=getattr(torch, port.dtype.name), device="cpu")


def _gpu_among(devices: set[torch.device]) -> torch.device | None:
    others = devices - {torch.device("cpu")}
    if len(others) > 1 or any(device.type != "cuda" for device in others):
        names = ", ".join(sorted(map(str, others)))
        raise _core.Error(f"a graph may use the CPU and one CUDA GPU, but this one uses {names}")
    return others.pop() if others else None


def _as_tensor(array: Any) -> torch.Tensor:
    if not isinstance(array, np.ndarray):
        return torch.from_dlpack(array)
    # By way of integers, since PyTorch does not take NumPy's bfloat16.
    bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
    return bits.view(getattr(torch, array.dtype.name))


def _views(tensors: list[torch.Tensor], dtypes: list[str]) -> list[_core.Tensor]:
    """DLPack would cost several times as much, to order streams that here are the same one."""
    return [_core.Tensor.view(dtype, x.shape, x.data_ptr()) for x, dtype in zip(tensors, dtypes)]


class Runner:
    """Has the inputs in `weights` built in, as they are now. `devices` are the outputs'."""

    def __init__(
        self,
        export: Export,
        inputs: Sequence[Any],
        weights: list[int],
        devices: list[torch.device],
        settings: Settings,
    ) -> None:
        self._devices = devices
        self._gpu = _gpu_among({*devices, *(x.device for x in inputs if torch.is_tensor(x))})
        self._weights = weights
        # While this memory lives, no other tensor can have one of the stamps.
        self._originals = [inputs[place].detach() for place in weights]
        self._has_versions = not any(x.is_inference() for x in self._originals)
        self._each_stamp = [_stamps([inputs[place]], False) for place in weights]
        self._stamps = _stamps([inputs[place] for place in weights], False)

        network, constants = Network.parse(export.onnx), {*weights, *export.floats}
        for name, place in export.places.items():
            if place in constants:
                network.set_constant(name, _dense(inputs[place]).cpu())
        engine = build(network, settings.precision)
        self._session = engine.session(settings.device or str(self._gpu or "cpu"), settings.threads)
        if self._gpu is not None and self._session.device != str(self._gpu):
            raise _core.Error(f"the tensors are on {self._gpu}, not on {self._session.device}")
        self._inputs = [(port, export.places[port.name]) for port in engine.inputs]
        self._input_types = [port.dtype.name for port in engine.inputs]
        self._output_types = [port.dtype.name for port in engine.outputs]
        #: A size that depends on a tensor's elements is not known before the run.
        self._reads_sizes = any(
            port.decides_shapes and torch.is_tensor(inputs[place]) for port, place in self._inputs
        )
        self._torch_types = [getattr(torch, dtype) for dtype in self._output_types]
        self.is_asynchronous = not self._reads_sizes and all(d.type == "cuda" for d in devices)

    def changed_weights(self, inputs: Sequence[Any]) -> list[int]:
        tensors = list(map(inputs.__getitem__, self._weights))
        if _stamps(tensors, self._has_versions) == self._stamps:
            return []
        stamps = zip(self._weights, tensors, self._each_stamp)
        return [place for place, tensor, stamp in stamps if _stamps([tensor], False) != stamp]

    def run(self, inputs: Sequence[Any]) -> list[torch.Tensor]:
        feed = [
            value if _is_dense(value := inputs[place]) else _as_input(value, port)
            for port, place in self._inputs
        ]
        core, sources = self._session._core, _views(feed, self._input_types)
        shapes = None if self._reads_sizes else core.output_shapes(sources)
        if shapes is None or any(-1 in shape for shape in shapes):
            found = self._session.run(
                {port.name: x.detach() for (port, _), x in zip(self._inputs, feed)}
            )
            return [_as_tensor(x).to(device) for x, device in zip(found.values(), self._devices)]
        outputs = [
            torch.empty(shape, dtype=dtype, device=device)
            for shape, dtype, device in zip(shapes, self._torch_types, self._devices)
        ]
        # The public call makes an object, which takes as long as the launch.
        stream = torch._C._cuda_getCurrentRawStream(self._gpu.index) if self._gpu else 0
        core.enqueue(sources, _views(outputs, self._output_types), stream)
        if not all(output.is_cuda for output in outputs):
            core.synchronize(stream)
        return outputs
