"""The tasks that time PyTorch."""

import functools
import statistics
import sys
from collections.abc import Callable
from typing import Any

import torch

import accuracy
import peer
from wide.modules import Network, make
from wide.workers import Turns
from zoo import Arrays

RUNS = 40


def as_arrays(outputs: Any) -> Arrays:
    tensors = outputs if isinstance(outputs, tuple | list) else [outputs]
    return {str(index): tensor.float().cpu().numpy() for index, tensor in enumerate(tensors)}


def time_network(definition: Callable[[], Network], turns: Turns) -> dict[str, float]:
    """The faster of eager and compiled FP16, and the error of the first against its own FP32."""
    network = make(definition)
    with turns.untimed():
        torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.benchmark = False
        expected = as_arrays(network.module.cuda()(*(x.cuda() for x in network.inputs.values())))
        torch.backends.cudnn.benchmark = True
        module = network.module._apply(lambda tensor: peer.to_gpu(tensor, torch.float16))
        inputs = [peer.to_gpu(x, torch.float16) for x in network.inputs.values()]
        error = accuracy.relative_error(as_arrays(module(*inputs)), expected)
        graphs = []
        for name, function in {"eager": module, "compiled": peer.compiled(module)}.items():
            try:
                graphs.append(peer.capture(function, inputs)[0])
            except Exception as cause:
                print(f"the {name} peer is left out: {cause!r:.200}", file=sys.stderr)
    with turns.alone():
        times = [peer.median_milliseconds(graph, RUNS) for graph in graphs]
    return {"milliseconds": min(times), "error": error}


def eager_milliseconds(module: torch.nn.Module, inputs: list[torch.Tensor]) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    times = []
    for _ in range(RUNS):
        start.record()
        module(*inputs)
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return float(statistics.median(times))


@functools.cache
def load_libraries(turns: Turns) -> None:
    """That takes a second or two, for which no process should keep the GPU to itself."""
    with turns.untimed():
        x = torch.ones(8, 8, 8, 8, dtype=torch.float16, device="cuda")
        torch.nn.functional.conv2d(x @ x, x).cpu()


def time_operator(definition: Callable[[], Network], waits: bool, turns: Turns) -> dict[str, float]:
    """Plain eager PyTorch, as a CUDA graph unless it `waits` for the host."""
    network = make(definition)
    load_libraries(turns)
    module, inputs = network.module.cuda(), [x.cuda() for x in network.inputs.values()]
    # cuDNN times its kernels in the first call, so that too needs an idle GPU.
    torch.backends.cudnn.benchmark = True
    with turns.alone():
        if waits:
            return {"milliseconds": eager_milliseconds(module, inputs)}
        return {"milliseconds": peer.median_milliseconds(peer.capture(module, inputs)[0], RUNS)}
