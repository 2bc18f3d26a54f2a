"""Keeps the engines of one of Dynamo's graphs."""

from __future__ import annotations

import weakref
from collections.abc import Collection, MutableMapping, Sequence
from typing import Any

import numpy as np
import torch
from torch._dynamo.utils import get_static_address_type
from torch.fx import GraphModule, Node

from .._core import Error
from ._aliases import example_of
from ._export import Export, axes_in_memory
from ._runner import Runner, Settings


def _is_weight(value: Any) -> bool:
    return isinstance(value, torch.nn.Parameter) or get_static_address_type(value) is not None


def _is_float(placeholder: Node) -> bool:
    """Dynamo passes a Python float that it has not fixed as a tensor."""
    example = example_of(placeholder)
    is_wrapped = getattr(placeholder.meta.get("grapharg"), "pass_arg_as_tensor", False)
    return is_wrapped and example.ndim == 0 and example.dtype == torch.float64


def _as_traced(output: torch.Tensor, example: Any, permutation: list[int] | None) -> Any:
    """The code after the graph counts on the type and the strides that Dynamo saw."""
    if not isinstance(example, torch.Tensor):
        return output.item()
    output = output.permute(permutation) if permutation else output
    return output if output.dtype is example.dtype else output.to(example.dtype)


class CompiledGraph:
    """Dynamo passes weights as inputs, and shares a graph among modules of one kind. So there is an
    engine for each set of weights, which is built again when one of them changes.
    """

    def __init__(
        self, module: GraphModule, results: list[Node], inputs: Sequence[Any], settings: Settings
    ) -> None:
        self.examples = [example_of(node) for node in results]
        self._module, self._results, self._settings = module, results, settings
        self._devices = [getattr(value, "device", torch.device("cpu")) for value in self.examples]
        self._weights = [
            place for place, value in enumerate(inputs) if settings.freeze and _is_weight(value)
        ]
        self._parameters = [
            place for place in self._weights if isinstance(inputs[place], torch.nn.Parameter)
        ]
        placeholders = [node for node in module.graph.nodes if node.op == "placeholder"]
        self._floats = [place for place, node in enumerate(placeholders) if _is_float(node)]
        self._permutations = [
            order and np.argsort(order).tolist() for order in map(axes_in_memory, self.examples)
        ]
        self._exports: list[Export] = []
        self._runners: dict[tuple[int, ...], Runner] = {}
        self._guesses: MutableMapping[tuple[int, ...], Runner] = weakref.WeakValueDictionary()

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        export = self._export_for(inputs)
        if not self._results and not export.mutated:
            return []
        targets = [inputs[place] for place in export.mutated]
        _refuse_shared_memory(targets, inputs)
        outputs = self._run(export, inputs)
        for target, value in zip(targets, outputs[len(self.examples) :]):
            target.detach().copy_(value)
        return list(map(_as_traced, outputs, self.examples, self._permutations))

    def _run(self, export: Export, inputs: Sequence[Any]) -> list[torch.Tensor]:
        """Checking hundreds of weights takes a while, so a GPU starts on the engine that had the
        first of them last time. If that was wrong, its outputs are dropped.
        """
        hint = (id(export), *map(id, map(inputs.__getitem__, self._parameters[:1])))
        guess = self._guesses.get(hint)
        outputs = guess.run(inputs) if guess is not None else []
        runner = self._runner_for(export, inputs)
        if runner is guess:
            return outputs
        if runner.is_asynchronous:
            self._guesses[hint] = runner
        return runner.run(inputs)

    def _export_for(self, inputs: Sequence[Any]) -> Export:
        for export in self._exports:
            if export.fits(inputs):
                return export
        # A float starts as a constant, since most never change, and some operators need one.
        changed = {place for export in self._exports for place in export.changed_floats(inputs)}
        steady = [place for place in self._floats if place not in changed]
        try:
            export = Export(self._module, self._results, inputs, steady)
            self._floats = steady
        except Error:
            if not changed:
                raise
            export = Export(self._module, self._results, inputs, self._floats)
        self._exports.append(export)
        self._thaw(export.mutated)
        return export

    def _runner_for(self, export: Export, inputs: Sequence[Any]) -> Runner:
        key = (id(export), *map(id, map(inputs.__getitem__, self._parameters)))
        runner = self._runners.get(key)
        if runner is None:
            for place in self._parameters:
                weakref.finalize(inputs[place], _forget, weakref.ref(self), key)
        elif changed := runner.changed_weights(inputs):
            # A buffer that changes once may do so on every call, so it becomes an input.
            self._thaw(set(changed) - set(self._parameters))
        else:
            return runner
        devices = self._devices + [inputs[place].device for place in export.mutated]
        self._runners[key] = Runner(export, inputs, self._weights, devices, self._settings)
        return self._runners[key]

    def _thaw(self, places: Collection[int]) -> None:
        self._weights = [place for place in self._weights if place not in places]


def _forget(graph: weakref.ref[CompiledGraph], key: tuple[int, ...]) -> None:
    if (alive := graph()) is not None:
        alive._runners.pop(key, None)


def _refuse_shared_memory(targets: list[torch.Tensor], inputs: Sequence[Any]) -> None:
    for target in targets:
        address = target.untyped_storage().data_ptr()
        others = (x for x in inputs if isinstance(x, torch.Tensor) and x is not target)
        if address != 0 and any(x.untyped_storage().data_ptr() == address for x in others):
            raise Error("the graph writes to an input that shares its memory with another input")
