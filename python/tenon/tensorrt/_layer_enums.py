"""The enumerations that layers take. They are the same at every level."""

from ._enums import _count

ActivationType = _count(
    "ActivationType",
    (0, "RELU SIGMOID TANH LEAKY_RELU ELU SELU SOFTSIGN SOFTPLUS CLIP HARD_SIGMOID SCALED_TANH"),
    (11, "THRESHOLDED_RELU GELU_ERF GELU_TANH"),
)
ElementWiseOperation = _count(
    "ElementWiseOperation",
    (0, "SUM PROD MAX MIN SUB DIV POW FLOOR_DIV AND OR XOR EQUAL GREATER LESS"),
)
UnaryOperation = _count(
    "UnaryOperation",
    (0, "EXP LOG SQRT RECIP ABS NEG SIN COS TAN SINH COSH ASIN ACOS ATAN ASINH ACOSH ATANH CEIL"),
    (18, "FLOOR ERF NOT SIGN ROUND ISINF ISNAN"),
)
PaddingMode = _count(
    "PaddingMode",
    (0, "EXPLICIT_ROUND_DOWN EXPLICIT_ROUND_UP SAME_UPPER SAME_LOWER"),
    (4, "CAFFE_ROUND_DOWN CAFFE_ROUND_UP"),
)
BoundingBoxFormat = _count("BoundingBoxFormat", (0, "CORNER_PAIRS CENTER_SIZES"))
CumulativeOperation = _count("CumulativeOperation", (0, "SUM"))
FillOperation = _count("FillOperation", (0, "LINSPACE RANDOM_UNIFORM RANDOM_NORMAL"))
GatherMode = _count("GatherMode", (0, "DEFAULT ELEMENT ND"))
InterpolationMode = _count("InterpolationMode", (0, "NEAREST LINEAR CUBIC"))
LoopOutput = _count("LoopOutput", (0, "LAST_VALUE CONCATENATE REVERSE"))
MatrixOperation = _count("MatrixOperation", (0, "NONE TRANSPOSE VECTOR"))
PoolingType = _count("PoolingType", (0, "MAX AVERAGE MAX_AVERAGE_BLEND"))
ReduceOperation = _count("ReduceOperation", (0, "SUM PROD MAX MIN AVG"))
ResizeCoordinateTransformation = _count(
    "ResizeCoordinateTransformation", (0, "ALIGN_CORNERS ASYMMETRIC HALF_PIXEL")
)
ResizeRoundMode = _count("ResizeRoundMode", (0, "HALF_UP HALF_DOWN FLOOR CEIL"))
ResizeSelector = _count("ResizeSelector", (0, "FORMULA UPPER"))
SampleMode = _count("SampleMode", (0, "STRICT_BOUNDS WRAP CLAMP FILL REFLECT"))
ScaleMode = _count("ScaleMode", (0, "UNIFORM CHANNEL ELEMENTWISE"))
ScatterMode = _count("ScatterMode", (0, "ELEMENT ND"))
TopKOperation = _count("TopKOperation", (0, "MAX MIN"))
TripLimit = _count("TripLimit", (0, "COUNT WHILE"))

# TensorRT 8's names.
ResizeMode = InterpolationMode
SliceMode = SampleMode
SampleMode.DEFAULT = SampleMode.STRICT_BOUNDS
