"""Times the peer on one row: torch.compile with frozen weights, channels-last, as a CUDA graph.

usage: peer.py NETWORK BATCH PRECISION

It prints "ready" once it has compiled, and the median milliseconds once it is sent a line, so that
many can compile at once and still be timed on an idle GPU.
"""

import statistics
import sys
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch

import zoo

DTYPES = {
    "fp32": torch.float32,
    "tf32": torch.float32,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
}


def to_gpu(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    if not tensor.is_floating_point():
        return tensor.cuda()
    layouts = {4: torch.channels_last, 5: torch.channels_last_3d}
    return tensor.to("cuda", dtype).contiguous(
        memory_format=layouts.get(tensor.dim(), torch.contiguous_format)
    )


def median_milliseconds(graph: torch.cuda.CUDAGraph, runs: int = 200) -> float:
    events = [torch.cuda.Event(enable_timing=True) for _ in range(runs + 1)]
    for _ in range(runs // 4):
        graph.replay()
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    return float(statistics.median(start.elapsed_time(end) for start, end in pairwise(events)))


def capture(function: Callable[..., Any], inputs: list[torch.Tensor]) -> tuple[Any, Any]:
    """The function as a CUDA graph, and the outputs that a replay writes."""
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            function(*inputs)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="relaxed"):
        outputs = function(*inputs)
    return graph, outputs


def compiled(module: torch.nn.Module) -> Any:
    return torch.compile(module, dynamic=False, options={"freezing": True})


def main(name: str, batch: str, precision: str) -> None:
    from networks import NETWORKS

    torch.set_grad_enabled(False)
    torch.set_float32_matmul_precision("highest" if precision == "fp32" else "high")
    torch.backends.cudnn.allow_tf32 = precision != "fp32"
    torch.backends.cudnn.benchmark = True
    dtype = DTYPES[precision]
    module = NETWORKS[name]().eval()._apply(lambda tensor: to_gpu(tensor, dtype))
    inputs = [
        to_gpu(torch.from_numpy(array), dtype)
        for array in zoo.make_inputs(name, int(batch)).values()
    ]
    graph, _ = capture(compiled(module), inputs)
    print("ready", flush=True)
    sys.stdin.readline()
    print(median_milliseconds(graph), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
