from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .._core import Error
from . import _compat
from ._callbacks import ILogger
from ._enums import LEVEL, DataType, NetworkDefinitionCreationFlag
from ._layers import ILayer, IResizeLayer, ISoftMaxLayer, ITensor
from ._object import Object, expect, fails_with, pick
from ._values import Shape, sizes_of


class INetworkDefinition(Object):
    def __init__(self, logger: ILogger, flags: int) -> None:
        super().__init__(logger)
        self._core = _compat.Definition(LEVEL, flags, self._core_log())

    def _index_of(self, tensor: ITensor) -> int:
        if expect(tensor, ITensor)._core is not self._core:
            raise Error(f"the tensor {tensor.name!r} belongs to another network")
        return tensor._index

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            reason = ", which adds only inputs, resize and softmax" if "add_" in name else ""
            raise AttributeError(f"INetworkDefinition has no attribute {name!r} in Tenon{reason}")

    @property
    def name(self) -> str:
        return self._core.name

    @name.setter
    def name(self, name: str) -> None:
        self._core.name = name

    @property
    def flags(self) -> int:
        return self._core.flags

    def get_flag(self, flag: Any) -> bool:
        if flag is NetworkDefinitionCreationFlag.STRONGLY_TYPED:
            return self._core.is_strongly_typed
        is_explicit = not self._core.has_implicit_batch
        return flag is NetworkDefinitionCreationFlag.EXPLICIT_BATCH and is_explicit

    @property
    def has_implicit_batch_dimension(self) -> bool:
        return self._core.has_implicit_batch

    @property
    def num_inputs(self) -> int:
        return len(self._core.inputs)

    @property
    def num_outputs(self) -> int:
        return len(self._core.outputs)

    @property
    def num_layers(self) -> int:
        return self._core.layer_count

    @fails_with(None)
    def get_input(self, index: int) -> ITensor:
        return ITensor(self, pick(self._core.inputs, index, "input"))

    @fails_with(None)
    def get_output(self, index: int) -> ITensor:
        return ITensor(self, pick(self._core.outputs, index, "output"))

    @fails_with(None)
    def get_layer(self, index: int) -> ILayer:
        if not 0 <= index < len(self):
            raise Error(f"there is no layer {index}: there are {len(self)}")
        return self[index]

    def __len__(self) -> int:
        return self._core.layer_count

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: int) -> ILayer:
        return ILayer(self, range(len(self))[index])

    def __iter__(self) -> Iterator[ILayer]:
        return (ILayer(self, index) for index in range(len(self)))

    @fails_with(None)
    def add_input(self, name: str, dtype: DataType, shape: Shape) -> ITensor:
        return ITensor(self, self._core.add_input(name, int(dtype), sizes_of(shape)))

    @fails_with(None)
    def mark_output(self, tensor: ITensor) -> None:
        self._core.mark_output(self._index_of(tensor))

    @fails_with(None)
    def unmark_output(self, tensor: ITensor) -> None:
        self._core.unmark_output(self._index_of(tensor))

    @fails_with(None)
    def add_resize(self, input: ITensor) -> IResizeLayer:
        return IResizeLayer(self, self._core.add_resize(self._index_of(input)))

    @fails_with(None)
    def add_softmax(self, input: ITensor) -> ISoftMaxLayer:
        return ISoftMaxLayer(self, self._core.add_softmax(self._index_of(input)))
