"""The task that runs a model in Tenon."""

import statistics
import time
from dataclasses import dataclass
from pathlib import Path

import onnx

import tenon
from wide import weightless
from wide.sketch import Sketch, sketch
from wide.workers import Turns
from zoo import Arrays

RUNS = 20


@dataclass
class Measurement:
    milliseconds: float
    steps: list[tenon.Step]
    outputs: Sketch
    tuning: dict[str, str]
    #: Where the benchmark's own time went.
    build_seconds: float
    gpu_seconds: float


def device_name(device: str) -> str:
    text = '<ir_version: 10, opset_import: ["" : 21]> g (float x) => (float y) { y = Neg(x) }'
    return tenon.build(onnx.parser.parse_model(text)).session(device).device_name


def prepared_session(
    engine: tenon.Engine, inputs: Arrays, device: str, turns: Turns
) -> tenon.Session:
    session = engine.session(device, progress=turns.follow)
    session.plan(inputs)
    return session


def measure(
    graph: Path, models: Path, device: str, precision: str, tuning: dict[str, str], turns: Turns
) -> Measurement:
    model, inputs = weightless.model_path(graph, models), weightless.make_inputs(graph)
    start, gpu_start = time.monotonic(), turns.seconds
    engine = tenon.build(model, precision).with_tuning(tuning)
    build_seconds = time.monotonic() - start
    session = prepared_session(engine, inputs, device, turns)
    with turns.alone():
        outputs = session.run(inputs)
        turns.take()  # That run may have compiled later stages, and so left.
        milliseconds = statistics.median(session.benchmark(inputs, RUNS))
        steps = session.profile(inputs)
    return Measurement(
        milliseconds,
        steps,
        sketch(outputs),
        session.tuning(),
        build_seconds,
        turns.seconds - gpu_start,
    )
