"""Loops and conditionals. The layers within one are those that depend on its entries."""

from typing import Any

from . import _layer_enums as enums
from ._layers import ILayer, ITensor, Part
from ._object import fails_with
from ._settings import Setting


class ILoopBoundaryLayer(ILayer):
    @property
    def loop(self) -> "ILoop | None":
        construct = self._core.layer(self._index).construct
        return None if construct is None else ILoop(self._network, construct)


class IRecurrenceLayer(ILoopBoundaryLayer):
    """Input 1, which must be set, is the value for the next round."""


class ITripLimitLayer(ILoopBoundaryLayer):
    kind = Setting("kind", enums.TripLimit)


class IIteratorLayer(ILoopBoundaryLayer):
    axis = Setting("axis")
    reverse = Setting("reverse", bool)


class ILoopOutputLayer(ILoopBoundaryLayer):
    """Input 1, if it is set, is the length to which the rows are padded with zeros."""

    kind = Setting("kind", enums.LoopOutput)
    axis = Setting("axis")


class IIfConditionalBoundaryLayer(ILayer):
    @property
    def conditional(self) -> "IIfConditional | None":
        construct = self._core.layer(self._index).construct
        return None if construct is None else IIfConditional(self._network, construct)


class IConditionLayer(IIfConditionalBoundaryLayer):
    pass


class IIfConditionalInputLayer(IIfConditionalBoundaryLayer):
    pass


class IIfConditionalOutputLayer(IIfConditionalBoundaryLayer):
    pass


class _Construct(Part):
    @property
    def name(self) -> str:
        return self._core.construct_name(self._index)

    @name.setter
    def name(self, name: str) -> None:
        self._core.set_construct_name(self._index, name)


class ILoop(_Construct):
    @fails_with(None)
    def add_recurrence(self, initial_value: ITensor) -> IRecurrenceLayer:
        return self._network._add(IRecurrenceLayer, "RECURRENCE", [initial_value], self._index)

    @fails_with(None)
    def add_trip_limit(self, tensor: ITensor, kind: Any) -> ITripLimitLayer:
        return self._network._add(ITripLimitLayer, "TRIP_LIMIT", [tensor], self._index, kind=kind)

    @fails_with(None)
    def add_iterator(self, tensor: ITensor, axis: int = 0, reverse: bool = False) -> IIteratorLayer:
        return self._network._add(
            IIteratorLayer, "ITERATOR", [tensor], self._index, axis=axis, reverse=reverse
        )

    @fails_with(None)
    def add_loop_output(self, tensor: ITensor, kind: Any, axis: int = 0) -> ILoopOutputLayer:
        return self._network._add(
            ILoopOutputLayer, "LOOP_OUTPUT", [tensor], self._index, kind=kind, axis=axis
        )


class IIfConditional(_Construct):
    @fails_with(None)
    def set_condition(self, condition: ITensor) -> IConditionLayer:
        return self._network._add(IConditionLayer, "CONDITION", [condition], self._index)

    @fails_with(None)
    def add_input(self, input: ITensor) -> IIfConditionalInputLayer:
        return self._network._add(
            IIfConditionalInputLayer, "CONDITIONAL_INPUT", [input], self._index
        )

    @fails_with(None)
    def add_output(
        self, true_subgraph_output: ITensor, false_subgraph_output: ITensor
    ) -> IIfConditionalOutputLayer:
        sides = [true_subgraph_output, false_subgraph_output]
        return self._network._add(
            IIfConditionalOutputLayer, "CONDITIONAL_OUTPUT", sides, self._index
        )
