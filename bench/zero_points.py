"""Times ResNet-50 on the GPU as ONNX Runtime quantizes it, with and without zero points."""

import argparse
import logging
import statistics
from pathlib import Path

from onnxruntime import quantization

import accuracy
import tenon
import zoo
from cpu_quantized import FORMS, OneSample

COMPARED = ["qdq_symmetric", "qdq_u8s8"]


def quantized(form: str, folder: Path) -> Path:
    path = folder / f"resnet50_{form}.onnx"
    if not path.exists():
        samples = OneSample(zoo.make_inputs("resnet50", 2))
        settings = FORMS[form] | {"per_channel": True}
        quantization.quantize_static(zoo.model_path("resnet50", folder), path, samples, **settings)
    return path


def measure(model: Path, batch: int, shows_steps: bool) -> tuple[float, float]:
    """Milliseconds, and the error from ONNX Runtime's result for the first image."""
    inputs = zoo.make_inputs("resnet50", batch)
    shapes = {name: array.shape for name, array in inputs.items()}
    session = tenon.build(model, "fp16", shapes).session("cuda")
    found = {name: array[:1] for name, array in session.run(inputs).items()}
    expected = accuracy.Oracle(model).run({name: array[:1] for name, array in inputs.items()})
    for step in session.profile(inputs) if shows_steps else []:
        print(
            f"{1000 * step.milliseconds:8.1f} µs  {step.kernel}  {step.result}  {step.operations}"
        )
    return statistics.median(session.benchmark(inputs)), accuracy.relative_error(found, expected)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--models", type=Path, default=zoo.FOLDER, help="for the ONNX files")
    parser.add_argument("--steps", action="store_true", help="also list each step's time")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    models = [quantized(form, arguments.models) for form in COMPARED]
    results = [measure(model, arguments.batch, arguments.steps) for model in models]
    print("| form | ms | over symmetric | error |\n| --- | --- | --- | --- |")
    for form, (time, error) in zip(COMPARED, results, strict=True):
        print(f"| {form} | {time:.3f} | {time / results[0][0]:.2f} | {error:.1e} |")


if __name__ == "__main__":
    main()
