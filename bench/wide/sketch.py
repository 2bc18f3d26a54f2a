"""Small summaries of large outputs, from which the error between two of them can be estimated."""

from typing import Any

import numpy as np
import numpy.typing as npt

import accuracy
from zoo import Arrays

#: The estimate's standard deviation is about 1 / sqrt(2 * BUCKETS) of the error itself.
BUCKETS = 2048

#: For each output, its "type", and the "sums" of its buckets. It can be stored as JSON.
Sketch = dict[str, dict[str, Any]]


def _sums(array: npt.NDArray[Any]) -> list[float]:
    """Each element is added to one bucket with a random sign, which keeps norms on average."""
    random = np.random.default_rng(0)
    sums = np.zeros(BUCKETS)
    flat = array.ravel()
    for start in range(0, flat.size, 64 * BUCKETS):
        part = flat[start : start + 64 * BUCKETS].astype(np.float64)
        part *= 2 * random.integers(0, 2, part.size, np.int8) - 1
        sums += np.pad(part, (0, -part.size % BUCKETS)).reshape(-1, BUCKETS).sum(0)
    return [float(f"{value:.7g}") for value in sums[: flat.size]]


def sketch(outputs: Arrays) -> Sketch:
    return {
        name: {"type": f"{array.dtype}{list(array.shape)}", "sums": _sums(array)}
        for name, array in outputs.items()
    }


def relative_error(found: Sketch, expected: Sketch) -> float:
    """Estimates `accuracy.relative_error` of the outputs themselves."""
    if any(found[name]["type"] != output["type"] for name, output in expected.items()):
        return float("inf")
    ours, theirs = (
        {name: np.array(output["sums"]) for name, output in side.items()}
        for side in (found, expected)
    )
    return accuracy.relative_error(ours, theirs)
