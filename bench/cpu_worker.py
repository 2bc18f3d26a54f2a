"""One runtime in a process of its own, for cpu.py. It imports only what that runtime needs.

usage: cpu_worker.py RUNTIME MODEL THREADS INPUTS.npz OUTPUTS.npz

It prints the cost of loading. Then, for each line that it reads, it runs for that many seconds and
prints the time of each run.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

Run = Callable[[], Any]
Clock = Callable[[], float]


def open_tenon(tenon: Any, path: str, threads: int, inputs: dict[str, Any]) -> Run:
    session = tenon.load(path).session("cpu", threads=threads)
    return lambda: session.run(inputs).values()


def onnxruntime_session(onnxruntime: Any, path: str, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def open_onnxruntime(onnxruntime: Any, path: str, threads: int, inputs: dict[str, Any]) -> Run:
    session = onnxruntime_session(onnxruntime, path, threads)
    names = [output.name for output in session.get_outputs()]
    return lambda: session.run(names, inputs)


def open_openvino(openvino: Any, path: str, threads: int, inputs: dict[str, Any]) -> Run:
    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(array.shape) for name, array in inputs.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True).values()


OPENERS = {"tenon": open_tenon, "onnxruntime": open_onnxruntime, "openvino": open_openvino}


def peak_megabytes() -> float:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def settle() -> None:
    """Waits for this process's threads to stop spinning, which would slow the next runtime."""
    for _ in range(200):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            break


def report(value: object) -> None:
    settle()
    print(json.dumps(value), flush=True)


def clock_for(threads: int) -> Clock:
    """The processor's time leaves out other programs, but would add up that of several threads."""
    return time.process_time if threads == 1 else time.perf_counter


def time_runs(run: Run, seconds: float, clock: Clock = time.perf_counter) -> list[float]:
    times: list[float] = []
    end = clock() + seconds
    while not times or clock() < end:
        start = clock()
        run()
        times.append(1e3 * (clock() - start))
    return times


def main() -> None:
    runtime, model, threads, inputs_path, outputs_path = sys.argv[1:]
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # Importing it now fails.
    module = import_module(runtime)
    inputs = dict(np.load(inputs_path))
    start = time.perf_counter()
    run = OPENERS[runtime](module, model, int(threads), inputs)
    outputs = run()
    costs = {"start_ms": 1e3 * (time.perf_counter() - start), "peak_mb": peak_megabytes()}
    np.savez(outputs_path, *outputs)
    report(costs)
    for line in sys.stdin:
        report(time_runs(run, float(line)))


if __name__ == "__main__":
    main()
