"""The options of a build."""

from typing import Any, ClassVar

from . import _compat
from ._adapters import adapt_calibrator, adapt_monitor
from ._callbacks import ILogger
from ._enums import (
    BuilderFlag,
    DeviceType,
    EngineCapability,
    HardwareCompatibilityLevel,
    MemoryPoolType,
    ProfilingVerbosity,
    TacticSource,
)
from ._layers import ILayer
from ._object import WITHOUT_DLA, Object, expect
from ._values import Dims, IHostMemory, Scoped, Shape, bytes_of, sizes_of

_Range = tuple[list[int], list[int], list[int]]


class IOptimizationProfile:
    """It is always valid, because a range that is not raises RuntimeError."""

    def __init__(self) -> None:
        self._shapes: dict[str, _Range] = {}
        self._values: dict[str, _Range] = {}

    def set_shape(self, input: str, min: Shape, opt: Shape, max: Shape) -> None:
        bounds = sizes_of(min), sizes_of(opt), sizes_of(max)
        _compat.check_range(input, bounds, True)
        self._shapes[input] = bounds

    def set_shape_input(self, input: str, min: Shape, opt: Shape, max: Shape) -> None:
        bounds = sizes_of(min), sizes_of(opt), sizes_of(max)
        _compat.check_range(input, bounds, False)
        self._values[input] = bounds

    def get_shape(self, input: str) -> list[Dims]:
        return [Dims(shape) for shape in self._shapes.get(input, ())]

    def get_shape_input(self, input: str) -> list[list[int]]:
        return [list(values) for values in self._values.get(input, ())]


class ITimingCache(Scoped):
    def __init__(self, core: _compat.TimingCache) -> None:
        self._core = core

    def serialize(self) -> IHostMemory:
        return IHostMemory(self._core.serialize())

    def combine(self, input_cache: "ITimingCache", ignore_mismatch: bool) -> bool:
        """Choices are kept by GPU model, so caches never mismatch."""
        self._core.merge(expect(input_cache, ITimingCache)._core)
        return True

    def reset(self) -> bool:
        self._core.clear()
        return True


class IBuilderConfig(Object):
    _declined: ClassVar[dict[str, str]] = {
        "DLA_core": WITHOUT_DLA,
        "algorithm_selector": "Tenon chooses its kernels by timing them",
    }
    DLA_core = -1
    algorithm_selector: Any = None

    flags = 1 << int(BuilderFlag.TF32)
    #: At 0, kernels are tuned when they first run. All other levels are alike.
    builder_optimization_level = 3
    profiling_verbosity = ProfilingVerbosity.LAYER_NAMES_ONLY
    default_device_type = DeviceType.GPU
    engine_capability = EngineCapability.STANDARD
    int8_calibrator: Any = None
    progress_monitor: Any = None
    #: Tenon always calibrates before it fuses, so the one flag changes nothing.
    quantization_flags = 0

    # Hints, which change no result and which Tenon does not need.
    profile_stream = 0
    avg_timing_iterations = 1
    min_timing_iterations = 1
    max_aux_streams = -1
    hardware_compatibility_level = HardwareCompatibilityLevel.NONE

    def __init__(self, logger: ILogger) -> None:
        super().__init__(logger)
        self._profiles: list[IOptimizationProfile] = []
        self._timing_cache: ITimingCache | None = None
        self._calibration_profile: IOptimizationProfile | None = None
        self._has_dla_layer = False
        self._pool_limits: dict[Any, int] = {}
        self._preview_features: dict[Any, bool] = {}
        self._tactic_sources = (1 << len(TacticSource)) - 1

    def _to_core(self) -> _compat.Config:
        config = _compat.Config()
        config.flags = {flag.name for flag in BuilderFlag if self.get_flag(flag)}
        config.wants_dla = self._has_dla_layer or self.default_device_type is DeviceType.DLA
        config.capability = int(self.engine_capability)
        config.optimization_level = self.builder_optimization_level
        config.set_verbosity(int(self.profiling_verbosity))
        if self._timing_cache is not None:
            config.timing_cache = self._timing_cache._core
        for profile in self._profiles:
            config.add_profile(profile._shapes, profile._values)
        if (usual := self._calibration_profile) is not None:
            config.set_calibration_profile(usual._shapes, usual._values)
        if self.int8_calibrator is not None:
            config.calibrator = adapt_calibrator(self.int8_calibrator)
        if self.progress_monitor is not None:
            config.monitor = adapt_monitor(self.progress_monitor)
        return config

    def reset(self) -> None:
        logger = self._logger
        vars(self).clear()
        IBuilderConfig.__init__(self, logger)

    def set_flag(self, flag: Any) -> None:
        self.flags |= 1 << int(expect(flag, BuilderFlag))

    def clear_flag(self, flag: Any) -> None:
        self.flags &= ~(1 << int(expect(flag, BuilderFlag)))

    def get_flag(self, flag: Any) -> bool:
        return bool(self.flags >> int(expect(flag, BuilderFlag)) & 1)

    def add_optimization_profile(self, profile: IOptimizationProfile) -> int:
        self._profiles.append(expect(profile, IOptimizationProfile))
        return len(self._profiles) - 1

    @property
    def num_optimization_profiles(self) -> int:
        return len(self._profiles)

    def create_timing_cache(self, serialized_timing_cache: Any) -> ITimingCache:
        data = bytes_of(serialized_timing_cache)
        return ITimingCache(_compat.TimingCache(data, self._core_log()))

    def set_timing_cache(self, cache: ITimingCache, ignore_mismatch: bool) -> bool:
        self._timing_cache = expect(cache, ITimingCache)
        return True

    def get_timing_cache(self) -> ITimingCache | None:
        return self._timing_cache

    def set_memory_pool_limit(self, pool: Any, pool_size: int) -> None:
        self._pool_limits[expect(pool, MemoryPoolType)] = pool_size

    def get_memory_pool_limit(self, pool: Any) -> int:
        return self._pool_limits.get(pool, _compat.default_pool_bytes)

    @property
    def max_workspace_size(self) -> int:
        return self.get_memory_pool_limit(MemoryPoolType.WORKSPACE)

    @max_workspace_size.setter
    def max_workspace_size(self, size: int) -> None:
        self.set_memory_pool_limit(MemoryPoolType.WORKSPACE, size)

    def set_tactic_sources(self, tactic_sources: int) -> bool:
        self._tactic_sources = tactic_sources
        return True

    def get_tactic_sources(self) -> int:
        return self._tactic_sources

    def set_preview_feature(self, feature: Any, enable: bool) -> None:
        self._preview_features[feature] = enable

    def get_preview_feature(self, feature: Any) -> bool:
        return self._preview_features.get(feature, False)

    def can_run_on_DLA(self, layer: ILayer) -> bool:
        return False

    def set_device_type(self, layer: ILayer, device_type: Any) -> None:
        self._has_dla_layer |= device_type is DeviceType.DLA

    def set_calibration_profile(self, profile: IOptimizationProfile) -> bool:
        """Batches have its `opt` shapes, or without it those of the first profile."""
        self._calibration_profile = expect(profile, IOptimizationProfile)
        return True

    def get_calibration_profile(self) -> IOptimizationProfile | None:
        return self._calibration_profile

    def set_quantization_flag(self, flag: Any) -> None:
        self.quantization_flags |= 1 << int(flag)

    def clear_quantization_flag(self, flag: Any) -> None:
        self.quantization_flags &= ~(1 << int(flag))

    def get_quantization_flag(self, flag: Any) -> bool:
        return bool(self.quantization_flags >> int(flag) & 1)
