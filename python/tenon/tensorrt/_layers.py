"""A network's tensors and layers."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._core import Error
from ._enums import (
    DataType,
    InterpolationMode,
    LayerType,
    ResizeCoordinateTransformation,
    ResizeRoundMode,
    TensorLocation,
)
from ._object import Object, fails_with, pick
from ._values import Dims, NoDims, Shape, sizes_of

if TYPE_CHECKING:
    from ._network import INetworkDefinition


class Part(Object):
    """Two objects for the same part of a network are equal."""

    def __init__(self, network: "INetworkDefinition", index: int) -> None:
        super().__init__(network._logger)
        self._network, self._core, self._index = network, network._core, index

    def _key(self) -> tuple[int, bool, int]:
        return id(self._core), isinstance(self, ITensor), self._index

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Part) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())


class ITensor(Part):
    @property
    def name(self) -> str:
        return self._core.tensor_name(self._index)

    @name.setter
    @fails_with(None)
    def name(self, name: str) -> None:
        self._core.rename(self._index, name)

    @property
    @fails_with(NoDims())
    def shape(self) -> Dims:
        return Dims(self._core.shape(self._index))

    @shape.setter
    @fails_with(None)
    def shape(self, shape: Shape) -> None:
        self._core.set_shape(self._index, sizes_of(shape))

    @property
    @fails_with(DataType.FLOAT)
    def dtype(self) -> DataType:
        return DataType(self._core.data_type(self._index))

    @dtype.setter
    @fails_with(None)
    def dtype(self, dtype: DataType) -> None:
        self._core.set_data_type(self._index, int(dtype))

    @property
    def is_network_input(self) -> bool:
        return self._index in self._core.inputs

    @property
    def is_network_output(self) -> bool:
        return self._index in self._core.outputs

    @property
    @fails_with(False)
    def is_shape_tensor(self) -> bool:
        return self._core.is_shape_tensor(self._index)

    @property
    def is_execution_tensor(self) -> bool:
        return not self.is_shape_tensor

    @property
    def location(self) -> Any:
        return TensorLocation.HOST if self.is_shape_tensor else TensorLocation.DEVICE

    @property
    def allowed_formats(self) -> int:
        return self._core.wishes(self._index).formats

    @allowed_formats.setter
    def allowed_formats(self, formats: int) -> None:
        self._core.wishes(self._index).formats = formats

    @property
    def dynamic_range(self) -> tuple[float, float] | None:
        """It has no effect without the INT8 flag, which is not supported."""
        return self._core.wishes(self._index).dynamic_range

    @dynamic_range.setter
    def dynamic_range(self, bounds: tuple[float, float] | None) -> None:
        self._core.wishes(self._index).dynamic_range = bounds

    def set_dynamic_range(self, min: float, max: float) -> bool:
        if min <= max:
            self.dynamic_range = (min, max)
        return min <= max

    def reset_dynamic_range(self) -> None:
        self.dynamic_range = None


class ILayer(Part):
    """Each node of a parsed model is a layer, of the nearest type."""

    @property
    def name(self) -> str:
        return self._core.layer(self._index).name

    @name.setter
    def name(self, name: str) -> None:
        self._core.set_layer_name(self._index, name)

    @property
    def type(self) -> Any:
        return LayerType[self._core.layer(self._index).type]

    @property
    def num_inputs(self) -> int:
        return len(self._core.layer(self._index).inputs)

    @property
    def num_outputs(self) -> int:
        return len(self._core.layer(self._index).outputs)

    @fails_with(None)
    def get_input(self, index: int) -> ITensor | None:
        tensor = pick(self._core.layer(self._index).inputs, index, "input")
        return None if tensor is None else ITensor(self._network, tensor)

    @fails_with(None)
    def get_output(self, index: int) -> ITensor:
        return ITensor(self._network, pick(self._core.layer(self._index).outputs, index, "output"))

    @fails_with(None)
    def set_input(self, index: int, tensor: ITensor) -> None:
        self._core.set_layer_input(self._index, index, self._network._index_of(tensor))

    @property
    def precision(self) -> DataType:
        return DataType(self._core.layer(self._index).precision or 0)

    @precision.setter
    @fails_with(None)
    def precision(self, dtype: DataType) -> None:
        self._core.set_layer_precision(self._index, int(dtype))

    @property
    def precision_is_set(self) -> bool:
        return self._core.layer(self._index).precision is not None

    def reset_precision(self) -> None:
        self._core.reset_layer_precision(self._index)

    @fails_with(None)
    def set_output_type(self, index: int, dtype: DataType) -> None:
        pick(self._core.layer(self._index).outputs, index, "output")
        self._core.constrain_output(self._index, int(dtype))

    def get_output_type(self, index: int) -> DataType | None:
        output = self.get_output(index)
        return None if output is None else output.dtype


def _setting(
    field: str, outward: Callable[[Any], Any], inward: Callable[[Any], Any], clears: str = ""
) -> property:
    """A parsed layer has no settings: they read as None, and cannot be set."""

    def read(layer: ILayer) -> Any:
        settings = layer._core.layer(layer._index).settings
        return outward(getattr(settings, field)) if hasattr(settings, field) else None

    def write(layer: ILayer, value: Any) -> None:
        settings = layer._core.layer(layer._index).settings
        if settings is None or not hasattr(settings, field):
            raise Error(f"layer {layer.name!r} is of another type, or was parsed and is fixed")
        setattr(settings, field, inward(value))
        if clears:
            setattr(settings, clears, [])
        layer._core.set_layer_settings(layer._index, settings)

    return property(read, write)


class ISoftMaxLayer(ILayer):
    axes = _setting("axes", int, int)


class IResizeLayer(ILayer):
    """A second input gives the output's shape at run time."""

    shape = _setting("shape", Dims, sizes_of, clears="scales")
    scales = _setting("scales", list, lambda scales: list(map(float, scales)), clears="shape")
    resize_mode = _setting("interpolation", InterpolationMode, int)
    coordinate_transformation = _setting("coordinates", ResizeCoordinateTransformation, int)
    nearest_rounding = _setting("rounding", ResizeRoundMode, int)
    cubic_coeff = _setting("cubic_coefficient", float, float)
    exclude_outside = _setting("exclude_outside", bool, bool)


#: Programs assign these to a parsed layer's `__class__`. They add no attributes.
PLAIN_LAYER_CLASSES = {
    f"I{kind}Layer": type(f"I{kind}Layer", (ILayer,), {"__module__": "tenon.tensorrt"})
    for kind in [
        *("Activation", "Cast", "Concatenation", "Constant", "Convolution", "Deconvolution"),
        *("Dequantize", "Einsum", "ElementWise", "Fill", "Gather", "GridSample", "Identity", "LRN"),
        *("MatrixMultiply", "NMS", "NonZero", "Normalization", "ParametricReLU", "Pooling"),
        *("Quantize", "Reduce", "Scale", "Scatter", "Select", "Shape", "Shuffle", "Slice", "TopK"),
        "Unary",
    ]
}
