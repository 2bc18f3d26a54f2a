"""Times LSTMs and GRUs on the CPU beside ONNX Runtime, and prints its time over Tenon's.

A layer has as many inputs as units. The runtimes take turns as in cpu.py, but in one process.
"""

import argparse
import itertools
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import accuracy
import cpu
import cpu_worker
import tenon

#: The operator, its gates and its attributes. PyTorch exports the first kind of GRU.
CELLS = {
    "lstm": ("LSTM", 4, {}),
    "gru": ("GRU", 3, {"linear_before_reset": 1}),
    "gru_reset_first": ("GRU", 3, {}),
}


@dataclass
class Layer:
    cell: str
    units: int
    steps: int
    batch: int
    directions: int

    def write(self, path: Path) -> dict[str, np.ndarray]:
        """Returns inputs for it."""
        op_type, gates, attributes = CELLS[self.cell]
        random = np.random.default_rng(0)
        matrices = (self.directions, gates * self.units, self.units)
        shapes = {"w": matrices, "r": matrices, "b": (self.directions, 2 * gates * self.units)}
        weights = [
            numpy_helper.from_array((2 * random.random(shape, np.float32) - 1) / self.units**0.5, n)
            for n, shape in shapes.items()
        ]
        node = helper.make_node(op_type, ["x", *shapes], ["y"], hidden_size=self.units)
        direction = "bidirectional" if self.directions == 2 else "forward"
        for name, value in {"direction": direction, **attributes}.items():
            node.attribute.append(helper.make_attribute(name, value))
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["time", "n", self.units])
        y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
        graph = helper.make_graph([node], self.cell, [x], [y], weights)
        opsets = [helper.make_opsetid("", 17)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
        return {"x": random.standard_normal((self.steps, self.batch, self.units), np.float32)}


def ratio(layer: Layer, threads: int, folder: Path, rounds: int, seconds: float) -> float:
    model, engine = folder / "model.onnx", folder / "engine"
    inputs = layer.write(model)
    tenon.build(model).save(engine)
    runs = [
        cpu_worker.open_tenon(tenon, str(engine), threads, inputs),
        cpu_worker.open_onnxruntime(onnxruntime, str(model), threads, inputs),
    ]
    found, expected = (dict(zip("y", run(), strict=True)) for run in runs)
    if (error := accuracy.element_error(found, expected)) > accuracy.LIMITS["fp32"]:
        sys.exit(f"{layer}: Tenon's error is {error:.1e}")
    turns: list[list[float]] = [[], []]
    for _ in range(rounds):
        for run, medians in zip(runs, turns, strict=True):
            cpu_worker.settle()
            times = cpu_worker.time_runs(run, seconds, cpu_worker.clock_for(threads))
            medians.append(statistics.median(times))
    ours, theirs = map(statistics.median, turns)
    print(f"{layer} on {threads}: {ours:.4g} ms, ONNX Runtime {theirs:.4g}", file=sys.stderr)
    return theirs / ours


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", nargs="+", choices=CELLS, default=list(CELLS))
    parser.add_argument("--units", type=int, nargs="+", default=[32, 64, 128, 256, 512])
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 4, 32])
    parser.add_argument("--directions", type=int, nargs="+", choices=[1, 2], default=[1, 2])
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=7, help="turns for each runtime")
    parser.add_argument("--seconds", type=float, default=0.03, help="the length of a turn")
    return parser.parse_args()


def main() -> None:
    given = parse_arguments()
    for threads in given.threads:
        rows, ratios = [], []
        for cell, batch, ways in itertools.product(given.cells, given.batches, given.directions):
            layers = [Layer(cell, units, given.steps, batch, ways) for units in given.units]
            with tempfile.TemporaryDirectory() as folder:
                row = [ratio(x, threads, Path(folder), given.rounds, given.seconds) for x in layers]
            rows.append([cell, str(batch), str(ways), *(f"{value:.2f}" for value in row)])
            ratios += row
        header = [f"{threads} thread{'s' * (threads > 1)}", "batch", "directions"]
        cpu.print_table([*header, *(f"{units} units" for units in given.units)], rows)
        print(f"\nLeast {min(ratios):.2f}, geometric mean {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
