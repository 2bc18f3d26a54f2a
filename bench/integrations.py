"""Measures what ONNX Runtime's provider and torch.compile add to the time of `Session.run`.

Inputs and outputs stay on the device, each call is waited for, and every way's answer is checked.
The floor is the time that torch.compile takes before it calls any back end, and after.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
import torch

import tenon
import tenon.onnxruntime
from networks import NETWORKS

Call = Callable[[], Any]
#: Of the largest element.
TOLERANCES = {"fp32": 1e-3, "fp16": 5e-2}
INPUTS: dict[str, Callable[[], list[torch.Tensor]]] = {
    "resnet50": lambda: [torch.randn(1, 3, 224, 224)],
    "bert_base": lambda: [torch.randint(1000, 30000, (1, 128)), torch.ones(1, 128).long()],
}


def through_session(model: bytes, inputs: list[torch.Tensor], precision: str) -> Call:
    engine = tenon.build(model, precision)
    session = engine.session(inputs[0].device.type)
    feed = {port.name: x for port, x in zip(engine.inputs, inputs, strict=True)}
    name = engine.outputs[0].name
    return lambda: session.run(feed)[name]


def through_provider(
    model: bytes, inputs: list[torch.Tensor], output: torch.Tensor, precision: str
) -> Call:
    options, device = onnxruntime.SessionOptions(), output.device.type
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    tenon.onnxruntime.add_provider(options, device, precision)
    session = onnxruntime.InferenceSession(model, options)
    binding = session.io_binding()
    ports = [(binding.bind_input, port) for port in session.get_inputs()]
    ports.append((binding.bind_output, session.get_outputs()[0]))
    for (bind, port), x in zip(ports, [*inputs, output], strict=True):
        dtype = np.float32 if x.is_floating_point() else np.int64
        bind(port.name, device, 0, dtype, list(x.shape), x.data_ptr())

    def call() -> torch.Tensor:
        session.run_with_iobinding(binding)
        return output

    return call


def through_compile(module: torch.nn.Module, inputs: list[torch.Tensor], precision: str) -> Call:
    compiled = torch.compile(module, backend="tenon", options={"precision": precision})

    def call() -> torch.Tensor:
        output = compiled(*inputs)
        if output.is_cuda:
            torch.cuda.current_stream().synchronize()
        return output

    return call


def through_dynamo_alone(module: torch.nn.Module, inputs: list[torch.Tensor], output: Any) -> Call:
    """With a back end that does nothing: PyTorch's checks and its gathering of the weights."""
    compiled = torch.compile(module, backend=lambda graph, examples: lambda *_: [output])
    return lambda: compiled(*inputs)


def median_microseconds(calls: list[Call], runs: int) -> list[float]:
    """The calls take turns, so that a drift of the clock rate affects all alike."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(runs):
        for call, samples in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            samples.append(time.perf_counter() - start)
    return [statistics.median(samples) * 1e6 for samples in times]


@torch.no_grad()  # type: ignore[untyped-decorator]
def measure(name: str, device: str, precision: str, runs: int) -> list[float]:
    module = NETWORKS[name]().eval().to(device)
    inputs = [x.to(device) for x in INPUTS[name]()]
    expected = module(*inputs)
    program = torch.onnx.export(module, tuple(inputs), dynamo=True, verbose=False)
    model = program.model_proto.SerializeToString()
    calls = [
        through_session(model, inputs, precision),
        through_provider(model, inputs, torch.empty_like(expected), precision),
        through_compile(module, inputs, precision),
        through_dynamo_alone(module, inputs, expected),
    ]
    for call in calls:
        error = (torch.from_dlpack(call()) - expected).abs().max() / expected.abs().max()
        if not error <= TOLERANCES[precision]:
            raise ValueError(f"{call.__qualname__} is wrong for {name}, by {error:.1e}")
    return median_microseconds(calls, runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", default=list(INPUTS), choices=INPUTS)
    parser.add_argument("--device", default="cuda", choices=["cpu", "cuda"])
    parser.add_argument("--precision", default="fp16", choices=TOLERANCES)
    parser.add_argument("--runs", type=int, default=1000)
    arguments = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False
    print("| network | `Session.run`, µs | the provider adds | `torch.compile` adds | its floor |")
    print("| --- | --- | --- | --- | --- |")
    for name in arguments.networks:
        base, *others, dynamo = measure(name, arguments.device, arguments.precision, arguments.runs)
        added = " | ".join(f"{other - base:+.0f}" for other in others)
        print(f"| {name} | {base:.0f} | {added} | {dynamo:.0f} |", flush=True)


if __name__ == "__main__":
    main()
