"""Measures how the time and memory of `tenon build`, and of a first run, grow with the model."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import tenon

COMMAND = Path(tenon.__file__).parent / "bin" / "tenon"
WIDTH = 2048


def save(
    path: Path, nodes: list[onnx.NodeProto], weights: list[TensorProto], shape: list[int | str]
) -> None:
    x = helper.make_tensor_value_info("t0", TensorProto.FLOAT, shape)
    y = onnx.ValueInfoProto(name=nodes[-1].output[0])
    onnx.save(helper.make_model(helper.make_graph(nodes, "scaling", [x], [y], weights)), path)


def many_nodes(path: Path, count: int) -> None:
    """Residual blocks of ten nodes, with the shape arithmetic that exporters write."""
    random = np.random.default_rng(0)
    nodes, weights = [], []
    for block in range(count // 10):
        weights += [
            numpy_helper.from_array(random.standard_normal(shape, np.float32) / 4, f"{name}{block}")
            for name, shape in [("w", (8, 8)), ("b", (8,))]
        ]
        for op_type, inputs, output in [
            ("Shape", "t", "s"),
            ("MatMul", "tw", "p"),
            ("Add", "pb", "q"),
            ("Relu", "q", "r"),
            ("Transpose", "r", "u"),
            ("Tanh", "u", "v"),
            ("Transpose", "v", "x"),
            ("Reshape", "xs", "y"),
            ("Add", "yt", "z"),
        ]:
            names = [f"{name}{block}" for name in inputs]
            nodes.append(helper.make_node(op_type, names, [f"{output}{block}"]))
        nodes.append(helper.make_node("Softmax", [f"z{block}"], [f"t{block + 1}"]))
    save(path, nodes, weights, ["batch", 8])


def many_weights(path: Path, megabytes: int) -> None:
    """Scaled products, whose weights are in one external file, as they must be from 2 GB on."""
    matrix = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32) / WIDTH**0.5
    nodes, weights = [], [numpy_helper.from_array(np.full(WIDTH, 0.99, np.float32), "scale")]
    with path.with_suffix(".data").open("wb") as data:
        for layer in range(round(megabytes * 2**20 / matrix.nbytes)):
            weight = TensorProto(name=f"w{layer}", data_type=TensorProto.FLOAT, dims=matrix.shape)
            weight.data_location = TensorProto.EXTERNAL
            weight.external_data.add(key="location", value=Path(data.name).name)
            weight.external_data.add(key="offset", value=str(data.tell()))
            data.write(np.roll(matrix, layer))
            weights.append(weight)
            nodes.append(helper.make_node("MatMul", [f"t{layer}", weight.name], [f"p{layer}"]))
            nodes.append(helper.make_node("Mul", [f"p{layer}", "scale"], [f"q{layer}"]))
            nodes.append(helper.make_node("Tanh", [f"q{layer}"], [f"t{layer + 1}"]))
    save(path, nodes, weights, [1, WIDTH])


def measure(*arguments: str | Path) -> str:
    """The seconds and the peak megabytes of one command."""
    start = time.perf_counter()
    process = subprocess.Popen([COMMAND, *arguments, "--quiet"], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"tenon {arguments[0]} failed")
    return f"{time.perf_counter() - start:.1f} | {usage.ru_maxrss / 1024:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", default="fp32")
    arguments = parser.parse_args()
    rows: list[tuple[Callable[[Path, int], None], int, str]] = [
        *((many_nodes, count, "nodes") for count in (10_000, 30_000, 100_000)),
        *((many_weights, size, "MB of weights") for size in (208, 640, 2176)),
    ]
    print("| model | build, s | peak, MB | load and run on the CPU, s | peak, MB |")
    print("| --- " * 5 + "|")
    for write, size, unit in rows:
        with tempfile.TemporaryDirectory() as folder:
            model, engine = Path(folder, "model.onnx"), Path(folder, "model.engine")
            # A command's peak starts at the size of this process, which must therefore stay small.
            writer = get_context("fork").Process(target=write, args=(model, size))
            writer.start()
            writer.join()
            build = measure("build", model, "-o", engine, "--precision", arguments.precision)
            print(f"| {size:,} {unit} | {build} | {measure('run', engine, '--device', 'cpu')} |")


if __name__ == "__main__":
    main()
