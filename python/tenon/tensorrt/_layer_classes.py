"""The class of each type of layer. docs/layers.md says what each one does."""

from typing import Any

from . import _layer_enums as enums
from ._enums import DataType
from ._layers import ILayer
from ._plugins import wrap_plugin
from ._settings import Setting, exact, floats
from ._values import Dims, DimsHW, Permutation, Weights


class _WindowLayer(ILayer):
    stride_nd = Setting("stride", Dims)
    padding_nd = Setting("padding", Dims)
    pre_padding = Setting("pre_padding", Dims)
    post_padding = Setting("post_padding", Dims)
    padding_mode = Setting("padding_mode", enums.PaddingMode)
    stride = Setting("stride", DimsHW)
    padding = Setting("padding", DimsHW)


class _FilterLayer(_WindowLayer):
    """Inputs 1 and 2, if they are set, take the place of the kernel and the bias."""

    num_output_maps = Setting("maps")
    num_groups = Setting("groups")
    kernel = Setting("kernel", Weights)
    bias = Setting("bias", Weights)
    kernel_size_nd = Setting("window", Dims)
    dilation_nd = Setting("dilation", Dims)
    kernel_size = Setting("window", DimsHW)
    dilation = Setting("dilation", DimsHW)


class _RescalingLayer(ILayer):
    """Input 2, if it is set, is the zero point."""

    axis = Setting("axis")
    to_type = Setting("to_type", DataType)


class _IndexingLayer(ILayer):
    indices_type = Setting("indices_type", DataType)


class IConvolutionLayer(_FilterLayer):
    pass


class IDeconvolutionLayer(_FilterLayer):
    pass


class IPoolingLayer(_WindowLayer):
    type = Setting("type", enums.PoolingType)
    blend_factor = Setting("blend_factor", float)
    average_count_excludes_padding = Setting("excludes_padding", bool)
    window_size_nd = Setting("window", Dims)
    window_size = Setting("window", DimsHW)


class ILRNLayer(ILayer):
    window_size = Setting("window")
    alpha = Setting("alpha", float)
    beta = Setting("beta", float)
    k = Setting("k", float)


class IPaddingLayer(ILayer):
    pre_padding_nd = Setting("pre_padding", Dims)
    post_padding_nd = Setting("post_padding", Dims)
    pre_padding = Setting("pre_padding", DimsHW)
    post_padding = Setting("post_padding", DimsHW)


class IResizeLayer(ILayer):
    """Input 1, if it is set, is the output's shape."""

    shape = Setting("shape", Dims)
    scales = Setting("scales", floats)
    resize_mode = Setting("interpolation", enums.InterpolationMode)
    coordinate_transformation = Setting("coordinates", enums.ResizeCoordinateTransformation)
    selector_for_single_pixel = Setting("single_pixel", enums.ResizeSelector)
    nearest_rounding = Setting("rounding", enums.ResizeRoundMode)
    cubic_coeff = Setting("cubic_coefficient", float)
    exclude_outside = Setting("exclude_outside", bool)

    @property
    def align_corners(self) -> bool:
        return self.coordinate_transformation is enums.ResizeCoordinateTransformation.ALIGN_CORNERS

    @align_corners.setter
    def align_corners(self, align: bool) -> None:
        name = "ALIGN_CORNERS" if align else "ASYMMETRIC"
        self.coordinate_transformation = enums.ResizeCoordinateTransformation[name]


class IGridSampleLayer(ILayer):
    interpolation_mode = Setting("interpolation", enums.InterpolationMode)
    align_corners = Setting("align_corners", bool)
    sample_mode = Setting("sample_mode", enums.SampleMode)


class IActivationLayer(ILayer):
    type = Setting("type", enums.ActivationType)
    alpha = Setting("alpha", float)
    beta = Setting("beta", float)


class IElementWiseLayer(ILayer):
    op = Setting("operation", enums.ElementWiseOperation)


class IUnaryLayer(ILayer):
    op = Setting("operation", enums.UnaryOperation)


class IParametricReLULayer(ILayer):
    pass


class IScaleLayer(ILayer):
    mode = Setting("mode", enums.ScaleMode)
    shift = Setting("shift", Weights)
    scale = Setting("scale", Weights)
    power = Setting("power", Weights)
    channel_axis = Setting("channel_axis")


class IFullyConnectedLayer(ILayer):
    num_output_channels = Setting("outputs")
    kernel = Setting("kernel", Weights)
    bias = Setting("bias", Weights)


class IMatrixMultiplyLayer(ILayer):
    op0 = Setting("operation0", enums.MatrixOperation)
    op1 = Setting("operation1", enums.MatrixOperation)


class IEinsumLayer(ILayer):
    equation = Setting("equation", str)


class IReduceLayer(ILayer):
    op = Setting("operation", enums.ReduceOperation)
    axes = Setting("axes")
    keep_dims = Setting("keep_axes", bool)


class ICumulativeLayer(ILayer):
    op = Setting("operation", enums.CumulativeOperation)
    exclusive = Setting("exclusive", bool)
    reverse = Setting("reverse", bool)


class ISoftMaxLayer(ILayer):
    axes = Setting("axes")


class IRaggedSoftMaxLayer(ILayer):
    pass


class INormalizationLayer(ILayer):
    epsilon = Setting("epsilon", float)
    axes = Setting("axes")
    num_groups = Setting("groups")
    compute_precision = Setting("compute_type", DataType)


class IQuantizeLayer(_RescalingLayer):
    pass


class IDequantizeLayer(_RescalingLayer):
    pass


class IIdentityLayer(ILayer):
    """It converts to the type that is set for its output."""


class ICastLayer(ILayer):
    to_type = Setting("to_type", DataType)


class IConcatenationLayer(ILayer):
    axis = Setting("axis")


class IShuffleLayer(ILayer):
    """Input 1, if it is set, is the shape."""

    first_transpose = Setting("first_transpose", Permutation)
    reshape_dims = Setting("shape", Dims)
    second_transpose = Setting("second_transpose", Permutation)
    zero_is_placeholder = Setting("zero_is_placeholder", bool)


class ISqueezeLayer(ILayer):
    pass


class IUnsqueezeLayer(ILayer):
    pass


class ISliceLayer(ILayer):
    """Inputs 1 to 4, if they are set, are the start, shape, stride and value for FILL."""

    start = Setting("start", Dims)
    shape = Setting("size", Dims)
    stride = Setting("stride", Dims)
    axes = Setting("axes", Dims)
    mode = Setting("mode", enums.SampleMode)


class IReverseSequenceLayer(ILayer):
    batch_axis = Setting("batch_axis")
    sequence_axis = Setting("sequence_axis")


class ISelectLayer(ILayer):
    pass


class IGatherLayer(ILayer):
    axis = Setting("axis")
    num_elementwise_dims = Setting("elementwise_axes")
    mode = Setting("mode", enums.GatherMode)


class IScatterLayer(ILayer):
    axis = Setting("axis")
    mode = Setting("mode", enums.ScatterMode)


class IOneHotLayer(ILayer):
    axis = Setting("axis")


class ITopKLayer(_IndexingLayer):
    """Input 1, if it is set, is K."""

    op = Setting("operation", enums.TopKOperation)
    k = Setting("k")
    axes = Setting("axes")


class INonZeroLayer(_IndexingLayer):
    pass


class INMSLayer(_IndexingLayer):
    """Inputs 3 and 4, if they are set, are the thresholds for the overlap and for the score."""

    bounding_box_format = Setting("box_format", enums.BoundingBoxFormat)
    topk_box_limit = Setting("box_limit")


class IConstantLayer(ILayer):
    weights = Setting("weights", Weights)
    shape = Setting("shape", Dims)


class IShapeLayer(ILayer):
    pass


class IFillLayer(ILayer):
    """Inputs 0 to 2, if they are set, are the shape, alpha and beta."""

    shape = Setting("shape", Dims)
    operation = Setting("operation", enums.FillOperation)
    alpha = Setting("alpha", exact)
    beta = Setting("beta", exact)
    to_type = Setting("to_type", DataType)

    def is_alpha_beta_int64(self) -> bool:
        return isinstance(self.alpha, int)


class IAssertionLayer(ILayer):
    """It checks nothing, and adding one warns of that."""

    message = Setting("message", str)


class _PluginLayer(ILayer):
    @property
    def plugin(self) -> Any:
        """The layer's own clone."""
        return wrap_plugin(self._core.layer(self._index).plugin)


class IPluginV2Layer(_PluginLayer):
    pass


class IPluginV3Layer(_PluginLayer):
    pass
