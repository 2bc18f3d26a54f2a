"""What each replica asks of Ray, which then places it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from .._core import Error

#: Ray counts resources in these parts.
_PARTS = 10000


@dataclass(frozen=True)
class Scale:
    """Each model has from `least` to `most` replicas."""

    least: int = 1
    most: int = 1
    #: None shares the free GPUs out among all replicas.
    gpus_per_replica: float | None = None


def gpu_share(device: str, scale: Scale, models: int, free: Mapping[str, float]) -> float:
    if device == "cpu":
        return 0
    if scale.gpus_per_replica is not None:
        return scale.gpus_per_replica
    gpus = math.floor(free.get("GPU", 0))
    if gpus == 0 and device == "cuda":
        raise Error(
            "--device cuda needs a GPU, but Ray has none free; 'tenon doctor' examines this "
            "machine, and --gpus-per-replica waits for a cluster to provide one"
        )
    if gpus == 0:
        return 0
    # A replica cannot straddle two GPUs, so a whole number of them must fill one.
    return _PARTS // math.ceil(models * scale.most / gpus) / _PARTS


def default_threads(scale: Scale, cores_by_node: list[float]) -> int:
    """So that one model's replicas do not fight over cores."""
    cores = [count for count in cores_by_node if count >= 1] or [1]
    return max(1, int(min(cores)) // math.ceil(scale.most / len(cores)))
