"""TensorRT's enumerations, with the numbers of the level that TRT_COMPAT_LEVEL chooses."""

from enum import Enum
from functools import total_ordering
from typing import Any, SupportsInt

from . import _compat

LEVEL = _compat.level()


@total_ordering
class Enumeration(Enum):
    """Converts to its number, but equals nothing except itself, and is true even if that is 0."""

    def __int__(self) -> int:
        return int(self.value)

    __index__ = __int__

    def __lt__(self, other: SupportsInt) -> bool:
        return int(self) < int(other)

    def __rlshift__(self, other: int) -> int:
        return other << int(self)


def _count(name: str, *runs: tuple[int | tuple[int, int, int], str]) -> Any:
    """Each run is a first number, or one for each level, and the names that count up from it."""
    numbers = {}
    for first, names in runs:
        start = first if isinstance(first, int) else first[(8, 10, 11).index(LEVEL)]
        numbers.update({member: start + offset for offset, member in enumerate(names.split())})
    return Enumeration(name, numbers, module="tenon.tensorrt")  # type: ignore[call-arg]


class DataType(Enumeration):
    FLOAT = 0
    HALF = 1
    INT8 = 2
    INT32 = 3
    BOOL = 4
    UINT8 = 5
    FP8 = 6
    BF16 = 7
    INT64 = 8
    INT4 = 9
    FP4 = 10
    E8M0 = 11

    @property
    def itemsize(self) -> float:
        """In bytes, and an int for all but the 4-bit types."""
        return (4, 2, 1, 4, 1, 1, 1, 2, 8, 0.5, 0.5, 1)[int(self)]


Severity = _count("Severity", (0, "INTERNAL_ERROR ERROR WARNING INFO VERBOSE"))
TensorIOMode = _count("TensorIOMode", (0, "NONE INPUT OUTPUT"))
TensorLocation = _count("TensorLocation", (0, "DEVICE HOST"))
TensorFormat = _count(
    "TensorFormat",
    (0, "LINEAR CHW2 HWC8 CHW4 CHW16 CHW32 DHWC8 CDHW32 HWC DLA_LINEAR DLA_HWC4 HWC16 DHWC"),
)
DeviceType = _count("DeviceType", (0, "GPU DLA"))
MemoryPoolType = _count(
    "MemoryPoolType",
    (0, "WORKSPACE DLA_MANAGED_SRAM DLA_LOCAL_DRAM DLA_GLOBAL_DRAM TACTIC_DRAM"),
    (5, "TACTIC_SHARED_MEMORY"),
)
ProfilingVerbosity = _count("ProfilingVerbosity", (0, "LAYER_NAMES_ONLY NONE DETAILED"))
EngineCapability = _count("EngineCapability", (0, "STANDARD SAFETY DLA_STANDALONE"))
HardwareCompatibilityLevel = _count(
    "HardwareCompatibilityLevel", (0, "NONE AMPERE_PLUS SAME_COMPUTE_CAPABILITY")
)
TacticSource = _count(
    "TacticSource", (0, "CUBLAS CUBLAS_LT CUDNN EDGE_MASK_CONVOLUTIONS JIT_CONVOLUTIONS")
)
LayerInformationFormat = _count("LayerInformationFormat", (0, "ONELINE JSON"))
ExecutionContextAllocationStrategy = _count(
    "ExecutionContextAllocationStrategy", (0, "STATIC ON_PROFILE_CHANGE USER_MANAGED")
)
SeekPosition = _count("SeekPosition", (0, "SET CUR END"))
CalibrationAlgoType = _count(
    "CalibrationAlgoType",
    (0, "LEGACY_CALIBRATION ENTROPY_CALIBRATION ENTROPY_CALIBRATION_2 MINMAX_CALIBRATION"),
)
OnnxParserFlag = _count("OnnxParserFlag", (0, "NATIVE_INSTANCENORM"))
ErrorCode = _count(
    "ErrorCode",
    (0, "SUCCESS INTERNAL_ERROR MEM_ALLOC_FAILED MODEL_DESERIALIZE_FAILED INVALID_VALUE"),
    (5, "INVALID_GRAPH INVALID_NODE UNSUPPORTED_GRAPH UNSUPPORTED_NODE"),
    (9, "UNSUPPORTED_NODE_ATTR UNSUPPORTED_NODE_INPUT UNSUPPORTED_NODE_DATATYPE"),
    (12, "UNSUPPORTED_NODE_DYNAMIC UNSUPPORTED_NODE_SHAPE REFIT_FAILED"),
)
ErrorCodeTRT = _count(
    "ErrorCodeTRT",
    (0, "SUCCESS UNSPECIFIED_ERROR INTERNAL_ERROR INVALID_ARGUMENT INVALID_CONFIG"),
    (5, "FAILED_ALLOCATION FAILED_INITIALIZATION FAILED_EXECUTION FAILED_COMPUTATION"),
    (9, "INVALID_STATE UNSUPPORTED_STATE"),
)
AllocatorFlag = _count("AllocatorFlag", (0, "RESIZABLE"))
QuantizationFlag = _count("QuantizationFlag", (0, "CALIBRATE_BEFORE_FUSION"))
WeightsRole = _count("WeightsRole", (0, "KERNEL BIAS SHIFT SCALE CONSTANT ANY"))

# Every level has every name. One that a version of TensorRT lacks has a number that it left free.
NetworkDefinitionCreationFlag = _count(
    "NetworkDefinitionCreationFlag",
    ((0, 0, 1), "EXPLICIT_BATCH"),
    ((1, 2, 2), "EXPLICIT_PRECISION"),
    ((2, 1, 0), "STRONGLY_TYPED"),
)
BuilderFlag = _count(
    "BuilderFlag",
    (0, "FP16 INT8 DEBUG GPU_FALLBACK"),
    (
        (5, 4, 4),
        """REFIT DISABLE_TIMING_CACHE TF32 SPARSE_WEIGHTS SAFETY_SCOPE OBEY_PRECISION_CONSTRAINTS
        PREFER_PRECISION_CONSTRAINTS DIRECT_IO""",
    ),
    (
        (15, 13, 12),
        """VERSION_COMPATIBLE EXCLUDE_LEAN_RUNTIME FP8 ERROR_ON_TIMING_CACHE_MISS BF16
        DISABLE_COMPILATION_CACHE STRIP_PLAN REFIT_IDENTICAL WEIGHT_STREAMING INT4 REFIT_INDIVIDUAL
        STRICT_NANS MONITOR_MEMORY FP4 EDITABLE_TIMING_CACHE""",
    ),
    ((13, 12, 29), "REJECT_EMPTY_ALGORITHMS"),
    ((4, 30, 30), "STRICT_TYPES"),
    ((14, 31, 31), "ENABLE_TACTIC_HEURISTIC"),
)
PreviewFeature = _count(
    "PreviewFeature",
    ((0, 2, 2), "FASTER_DYNAMIC_SHAPES_0805 DISABLE_EXTERNAL_TACTIC_SOURCES_FOR_CORE_0805"),
    ((2, 0, 0), "PROFILE_SHARING_0806 ALIASED_PLUGIN_IO_10_03"),
)
LayerType = _count(
    "LayerType",
    (0, "CONVOLUTION"),
    (
        2,
        """ACTIVATION POOLING LRN SCALE SOFTMAX DECONVOLUTION CONCATENATION ELEMENTWISE PLUGIN UNARY
        PADDING SHUFFLE REDUCE TOPK GATHER MATRIX_MULTIPLY RAGGED_SOFTMAX CONSTANT""",
    ),
    (
        (21, 20, 20),
        """IDENTITY PLUGIN_V2 SLICE SHAPE PARAMETRIC_RELU RESIZE TRIP_LIMIT RECURRENCE ITERATOR
        LOOP_OUTPUT SELECT FILL QUANTIZE DEQUANTIZE CONDITION CONDITIONAL_INPUT CONDITIONAL_OUTPUT
        SCATTER EINSUM ASSERTION ONE_HOT NON_ZERO GRID_SAMPLE NMS REVERSE_SEQUENCE NORMALIZATION""",
    ),
    ((48, 46, 46), "PLUGIN_V3 SQUEEZE UNSQUEEZE CUMULATIVE DYNAMIC_QUANTIZE"),
    ((47, 1, 1), "CAST"),
    ((1, 100, 100), "FULLY_CONNECTED"),
    ((20, 101, 101), "RNN_V2"),
)
