"""The classes that programs subclass."""

import time
from typing import Any

from . import _enums
from ._enums import CalibrationAlgoType
from ._values import Dims, Scoped


class ILogger(Scoped):
    Severity = _enums.Severity
    INTERNAL_ERROR, ERROR, WARNING, INFO, VERBOSE = _enums.Severity

    def log(self, severity: Any, msg: str) -> None:
        raise NotImplementedError(f"{type(self).__name__} must override log() to get: {msg}")


class Logger(ILogger):
    def __init__(self, min_severity: Any = ILogger.WARNING) -> None:
        self.min_severity = self.Severity(min_severity)

    def log(self, severity: Any, msg: str) -> None:
        if int(severity) <= int(self.min_severity):
            now = time.strftime("%m/%d/%Y-%H:%M:%S")
            print(f"[{now}] [TRT] [{'FEWIV'[severity]}] {msg}", flush=True)


class IOutputAllocator:
    """Both callbacks are made in every run. Override either form of reallocate_output."""

    def reallocate_output(self, tensor_name: str, memory: int, size: int, alignment: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must override reallocate_output()")

    def reallocate_output_async(
        self, tensor_name: str, memory: int, size: int, alignment: int, stream: int
    ) -> Any:
        return self.reallocate_output(tensor_name, memory, size, alignment)

    def notify_shape(self, tensor_name: str, shape: Dims) -> None:
        pass


class IProfiler:
    def report_layer_time(self, layer_name: str, ms: float) -> None:
        raise NotImplementedError(f"{type(self).__name__} must override report_layer_time()")


class Profiler(IProfiler):
    def report_layer_time(self, layer_name: str, ms: float) -> None:
        print(f"{layer_name}: {ms:g}ms")


class IStreamReader:
    def read(self, size: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must override read()")


class IStreamReaderV2:
    def read(self, size: int, stream: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must override read()")


class IInt8Calibrator:
    """Programs can define calibrators, but a build with the INT8 flag fails by name."""


class IInt8LegacyCalibrator(IInt8Calibrator):
    def get_algorithm(self) -> Any:
        return CalibrationAlgoType.LEGACY_CALIBRATION


class IInt8EntropyCalibrator(IInt8Calibrator):
    def get_algorithm(self) -> Any:
        return CalibrationAlgoType.ENTROPY_CALIBRATION


class IInt8EntropyCalibrator2(IInt8Calibrator):
    def get_algorithm(self) -> Any:
        return CalibrationAlgoType.ENTROPY_CALIBRATION_2


class IInt8MinMaxCalibrator(IInt8Calibrator):
    def get_algorithm(self) -> Any:
        return CalibrationAlgoType.MINMAX_CALIBRATION


class IProgressMonitor:
    """Tenon does not call it, and says so when given one."""


class IErrorRecorder:
    """Tenon does not call it, and says so when given one."""


class IGpuAllocator:
    """Tenon does not call it, and says so when given one."""
