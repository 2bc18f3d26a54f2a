"""The methods of INetworkDefinition that add layers."""

from collections.abc import Iterable
from typing import Any, TypeVar

from . import _layer_classes as layers
from ._enums import DataType
from ._layers import ILayer, ITensor
from ._object import Object, fails_with
from ._values import Shape

Layer = TypeVar("Layer", bound=ILayer)


class LayerMethods(Object):
    def _add(
        self,
        layer_class: type[Layer],
        layer_type: str,
        inputs: Iterable[ITensor],
        construct: int | None = None,
        /,
        **properties: Any,
    ) -> Layer:
        """`properties` are those of the class. One that is None keeps its default."""
        raise NotImplementedError

    @fails_with(None)
    def add_convolution_nd(
        self,
        input: ITensor,
        num_output_maps: int,
        kernel_shape: Shape,
        kernel: Any,
        bias: Any = None,
    ) -> layers.IConvolutionLayer:
        return self._add(
            layers.IConvolutionLayer,
            "CONVOLUTION",
            [input],
            num_output_maps=num_output_maps,
            kernel_size_nd=kernel_shape,
            kernel=kernel,
            bias=bias,
        )

    @fails_with(None)
    def add_deconvolution_nd(
        self,
        input: ITensor,
        num_output_maps: int,
        kernel_shape: Shape,
        kernel: Any,
        bias: Any = None,
    ) -> layers.IDeconvolutionLayer:
        return self._add(
            layers.IDeconvolutionLayer,
            "DECONVOLUTION",
            [input],
            num_output_maps=num_output_maps,
            kernel_size_nd=kernel_shape,
            kernel=kernel,
            bias=bias,
        )

    @fails_with(None)
    def add_pooling_nd(self, input: ITensor, type: Any, window_size: Shape) -> layers.IPoolingLayer:
        return self._add(
            layers.IPoolingLayer, "POOLING", [input], type=type, window_size_nd=window_size
        )

    @fails_with(None)
    def add_lrn(
        self, input: ITensor, window: int, alpha: float, beta: float, k: float
    ) -> layers.ILRNLayer:
        return self._add(
            layers.ILRNLayer, "LRN", [input], window_size=window, alpha=alpha, beta=beta, k=k
        )

    @fails_with(None)
    def add_padding_nd(
        self, input: ITensor, pre_padding: Shape, post_padding: Shape
    ) -> layers.IPaddingLayer:
        return self._add(
            layers.IPaddingLayer,
            "PADDING",
            [input],
            pre_padding_nd=pre_padding,
            post_padding_nd=post_padding,
        )

    @fails_with(None)
    def add_resize(self, input: ITensor) -> layers.IResizeLayer:
        return self._add(layers.IResizeLayer, "RESIZE", [input])

    @fails_with(None)
    def add_grid_sample(self, input: ITensor, grid: ITensor) -> layers.IGridSampleLayer:
        return self._add(layers.IGridSampleLayer, "GRID_SAMPLE", [input, grid])

    @fails_with(None)
    def add_activation(self, input: ITensor, type: Any) -> layers.IActivationLayer:
        return self._add(layers.IActivationLayer, "ACTIVATION", [input], type=type)

    @fails_with(None)
    def add_elementwise(
        self, input1: ITensor, input2: ITensor, op: Any
    ) -> layers.IElementWiseLayer:
        return self._add(layers.IElementWiseLayer, "ELEMENTWISE", [input1, input2], op=op)

    @fails_with(None)
    def add_unary(self, input: ITensor, op: Any) -> layers.IUnaryLayer:
        return self._add(layers.IUnaryLayer, "UNARY", [input], op=op)

    @fails_with(None)
    def add_parametric_relu(self, input: ITensor, slopes: ITensor) -> layers.IParametricReLULayer:
        return self._add(layers.IParametricReLULayer, "PARAMETRIC_RELU", [input, slopes])

    @fails_with(None)
    def add_scale_nd(
        self,
        input: ITensor,
        mode: Any,
        shift: Any = None,
        scale: Any = None,
        power: Any = None,
        channel_axis: int | None = None,
    ) -> layers.IScaleLayer:
        return self._add(
            layers.IScaleLayer,
            "SCALE",
            [input],
            mode=mode,
            shift=shift,
            scale=scale,
            power=power,
            channel_axis=channel_axis,
        )

    @fails_with(None)
    def add_fully_connected(
        self, input: ITensor, num_outputs: int, kernel: Any, bias: Any = None
    ) -> layers.IFullyConnectedLayer:
        return self._add(
            layers.IFullyConnectedLayer,
            "FULLY_CONNECTED",
            [input],
            num_output_channels=num_outputs,
            kernel=kernel,
            bias=bias,
        )

    @fails_with(None)
    def add_matrix_multiply(
        self, input0: ITensor, op0: Any, input1: ITensor, op1: Any
    ) -> layers.IMatrixMultiplyLayer:
        return self._add(
            layers.IMatrixMultiplyLayer, "MATRIX_MULTIPLY", [input0, input1], op0=op0, op1=op1
        )

    @fails_with(None)
    def add_einsum(self, inputs: Iterable[ITensor], equation: str) -> layers.IEinsumLayer:
        return self._add(layers.IEinsumLayer, "EINSUM", inputs, equation=equation)

    @fails_with(None)
    def add_reduce(
        self, input: ITensor, op: Any, axes: int, keep_dims: bool
    ) -> layers.IReduceLayer:
        return self._add(
            layers.IReduceLayer, "REDUCE", [input], op=op, axes=axes, keep_dims=keep_dims
        )

    @fails_with(None)
    def add_cumulative(
        self, input: ITensor, axis: ITensor, op: Any, exclusive: bool, reverse: bool
    ) -> layers.ICumulativeLayer:
        return self._add(
            layers.ICumulativeLayer,
            "CUMULATIVE",
            [input, axis],
            op=op,
            exclusive=exclusive,
            reverse=reverse,
        )

    @fails_with(None)
    def add_softmax(self, input: ITensor) -> layers.ISoftMaxLayer:
        return self._add(layers.ISoftMaxLayer, "SOFTMAX", [input])

    @fails_with(None)
    def add_ragged_softmax(self, input: ITensor, bounds: ITensor) -> layers.IRaggedSoftMaxLayer:
        return self._add(layers.IRaggedSoftMaxLayer, "RAGGED_SOFTMAX", [input, bounds])

    @fails_with(None)
    def add_normalization(
        self, input: ITensor, scale: ITensor, bias: ITensor, axesMask: int
    ) -> layers.INormalizationLayer:
        return self._add(
            layers.INormalizationLayer, "NORMALIZATION", [input, scale, bias], axes=axesMask
        )

    @fails_with(None)
    def add_quantize(
        self, input: ITensor, scale: ITensor, output_type: DataType | None = None
    ) -> layers.IQuantizeLayer:
        return self._add(layers.IQuantizeLayer, "QUANTIZE", [input, scale], to_type=output_type)

    @fails_with(None)
    def add_dequantize(
        self, input: ITensor, scale: ITensor, output_type: DataType | None = None
    ) -> layers.IDequantizeLayer:
        return self._add(layers.IDequantizeLayer, "DEQUANTIZE", [input, scale], to_type=output_type)

    @fails_with(None)
    def add_identity(self, input: ITensor) -> layers.IIdentityLayer:
        return self._add(layers.IIdentityLayer, "IDENTITY", [input])

    @fails_with(None)
    def add_cast(self, input: ITensor, to_type: DataType) -> layers.ICastLayer:
        return self._add(layers.ICastLayer, "CAST", [input], to_type=to_type)

    @fails_with(None)
    def add_concatenation(self, inputs: Iterable[ITensor]) -> layers.IConcatenationLayer:
        return self._add(layers.IConcatenationLayer, "CONCATENATION", inputs)

    @fails_with(None)
    def add_shuffle(self, input: ITensor) -> layers.IShuffleLayer:
        return self._add(layers.IShuffleLayer, "SHUFFLE", [input])

    @fails_with(None)
    def add_squeeze(self, input: ITensor, axes: ITensor) -> layers.ISqueezeLayer:
        return self._add(layers.ISqueezeLayer, "SQUEEZE", [input, axes])

    @fails_with(None)
    def add_unsqueeze(self, input: ITensor, axes: ITensor) -> layers.IUnsqueezeLayer:
        return self._add(layers.IUnsqueezeLayer, "UNSQUEEZE", [input, axes])

    @fails_with(None)
    def add_slice(
        self, input: ITensor, start: Shape, shape: Shape, stride: Shape
    ) -> layers.ISliceLayer:
        return self._add(
            layers.ISliceLayer, "SLICE", [input], start=start, shape=shape, stride=stride
        )

    @fails_with(None)
    def add_reverse_sequence(
        self, input: ITensor, sequence_lens: ITensor
    ) -> layers.IReverseSequenceLayer:
        return self._add(layers.IReverseSequenceLayer, "REVERSE_SEQUENCE", [input, sequence_lens])

    @fails_with(None)
    def add_select(
        self, condition: ITensor, then_input: ITensor, else_input: ITensor
    ) -> layers.ISelectLayer:
        return self._add(layers.ISelectLayer, "SELECT", [condition, then_input, else_input])

    @fails_with(None)
    def add_gather(self, input: ITensor, indices: ITensor, axis: int) -> layers.IGatherLayer:
        return self._add(layers.IGatherLayer, "GATHER", [input, indices], axis=axis)

    @fails_with(None)
    def add_gather_v2(self, input: ITensor, indices: ITensor, mode: Any) -> layers.IGatherLayer:
        return self._add(layers.IGatherLayer, "GATHER", [input, indices], mode=mode)

    @fails_with(None)
    def add_scatter(
        self, data: ITensor, indices: ITensor, updates: ITensor, mode: Any
    ) -> layers.IScatterLayer:
        return self._add(layers.IScatterLayer, "SCATTER", [data, indices, updates], mode=mode)

    @fails_with(None)
    def add_one_hot(
        self, indices: ITensor, values: ITensor, depth: ITensor, axis: int
    ) -> layers.IOneHotLayer:
        return self._add(layers.IOneHotLayer, "ONE_HOT", [indices, values, depth], axis=axis)

    @fails_with(None)
    def add_topk(
        self, input: ITensor, op: Any, k: int, axes: int, indices_type: DataType | None = None
    ) -> layers.ITopKLayer:
        return self._add(
            layers.ITopKLayer, "TOPK", [input], op=op, k=k, axes=axes, indices_type=indices_type
        )

    @fails_with(None)
    def add_non_zero(
        self, input: ITensor, indices_type: DataType | None = None
    ) -> layers.INonZeroLayer:
        return self._add(layers.INonZeroLayer, "NON_ZERO", [input], indices_type=indices_type)

    @fails_with(None)
    def add_nms(
        self,
        boxes: ITensor,
        scores: ITensor,
        max_output_boxes_per_class: ITensor,
        indices_type: DataType | None = None,
    ) -> layers.INMSLayer:
        return self._add(
            layers.INMSLayer,
            "NMS",
            [boxes, scores, max_output_boxes_per_class],
            indices_type=indices_type,
        )

    @fails_with(None)
    def add_constant(self, shape: Shape, weights: Any) -> layers.IConstantLayer:
        return self._add(layers.IConstantLayer, "CONSTANT", [], shape=shape, weights=weights)

    @fails_with(None)
    def add_shape(self, input: ITensor) -> layers.IShapeLayer:
        return self._add(layers.IShapeLayer, "SHAPE", [input])

    @fails_with(None)
    def add_fill(
        self, shape: Shape, op: Any, output_type: DataType | None = None
    ) -> layers.IFillLayer:
        return self._add(
            layers.IFillLayer, "FILL", [], shape=shape, operation=op, to_type=output_type
        )

    @fails_with(None)
    def add_assertion(self, condition: ITensor, message: str) -> layers.IAssertionLayer:
        return self._add(layers.IAssertionLayer, "ASSERTION", [condition], message=message)

    add_convolution = add_convolution_nd
    add_deconvolution = add_deconvolution_nd
    add_normalization_v2 = add_normalization
    add_padding = add_padding_nd
    add_pooling = add_pooling_nd
    add_scale = add_scale_nd
