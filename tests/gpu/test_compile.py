"""Plans and compiles for GPUs that are not here, through a driver that runs nothing."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import tenon
from graphs import GRAPHS, SIZES, attend, convolve, self_attention
from kernels import count, forcing, kernels_in, nvrtc_folder, settings_for
from models import STUB_DRIVER, Graph
from quantized_graphs import LAYERS, TYPES, Asymmetric, Quantizing
from recurrent_graphs import add_layer
from stub import run_on_stub

pytestmark = pytest.mark.skipif(
    not STUB_DRIVER.exists(), reason="needs a build with CUDA's headers"
)

#: These get JetPack 5's driver, and so NVRTC 11.
JETSONS = (72, 87)


def inspect(command, folder, graph, outputs, precision, *arguments, **settings):
    (folder / "model.onnx").write_bytes(graph.finish(*outputs))
    np.savez(folder / "inputs.npz", **graph.feed(**SIZES[0]))
    flags = ["--device", "cuda", "--precision", precision, "--input", "inputs.npz"]
    return run_on_stub([command, "inspect", "model.onnx", *flags], folder, *arguments, **settings)


def compile_forced(wishes, command, folder, graph, outputs, precision, architecture):
    kernels = ",".join(["-cublas", "-cudnn", *wishes])
    settings = {"TENON_KERNELS": kernels}
    if architecture in JETSONS:
        settings |= {"STUB_DRIVER_VERSION": "11040", "TENON_LIBRARY_PATH": nvrtc_folder(11)}
    else:
        settings |= settings_for(architecture)
    with forcing(kernels) as ran:
        ran += kernels_in(
            inspect(command, folder, graph, outputs, precision, architecture, **settings)
        )
    return ran


@pytest.mark.parametrize("name", GRAPHS)
def test_every_graph_compiles_for_hopper(name, command, tmp_path):
    graph = Graph()
    assert " device " in inspect(command, tmp_path, graph, GRAPHS[name](graph), "fp16")


def test_kernels_that_were_compiled_together_are_stored_once(command, tmp_path):
    graph = Graph()
    model = graph.finish(graph.MatMul(graph.input(300, 512), graph.weight(512, 512)))
    (tmp_path / "model.onnx").write_bytes(model)
    one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]

    def plan():
        line = [command, "inspect", "model.onnx", "--device", "cuda", "--precision", "fp16"]
        settings = {"TENON_CACHE_DIR": str(tmp_path), "TENON_KERNELS": "-cublas,-cudnn"}
        shutil.rmtree(tmp_path / "tuning", ignore_errors=True)
        run_on_stub(one_core + line, tmp_path, **settings)
        return {path: path.stat().st_ino for path in (tmp_path / "kernels").iterdir()}

    entries = plan()
    codes = [path for path in entries if b"\x7fELF" in path.read_bytes()]
    assert 2 * len(codes) < len(entries)
    assert plan() == entries, "nothing is compiled twice"
    for path in codes:
        path.unlink()
    assert plan().keys() == entries.keys(), "a link to code that has gone is a miss"


def every_family(graph):
    x = convolve(graph, graph.input("n", 16, "h", "w"), 16, 16, 3, 3, pads=[1] * 4)
    x = graph.Conv(graph.Relu(x), graph.weight(16, 1, 3, 3), group=16)
    return (
        graph.MatMul(graph.ReduceMean(x, [2, 3], keepdims=0), graph.weight(16, 3)),
        graph.Softmax(attend(graph, graph.input("n", "w", 64), 1, 64)),
    )


@pytest.mark.parametrize("architecture", [70, 72, 75, 80, 86, 87, 89, 100, 120])
def test_every_family_compiles_for_other_gpus(architecture, command, tmp_path):
    fast = ["mma", "flash"]
    trials = [
        ("fp16", fast),
        ("fp32", ["tiled", "plain"]),
        ("fp32", ["fma attention 64x32"]),
        ("fp16", ["dot"]),
    ]
    trials += [(precision, fast) for precision in ("bf16", "tf32") if architecture >= 80]
    for precision, families in trials:
        graph = Graph()
        # One tiling of each family keeps the test quick.
        chosen = {"mma": "mma 64x64", "flash": "flash 64x64", "tiled": "tiled 64x64"}
        wishes = ["depthwise 2x", *(chosen.get(name, name) for name in families)]
        ran = compile_forced(
            wishes, command, tmp_path, graph, every_family(graph), precision, architecture
        )
        assert count("reduce", ran) and count("rows", ran)


@pytest.mark.parametrize("architecture", JETSONS)
def test_the_other_families_compile_for_jetsons(architecture, command, tmp_path):
    graph = Graph()
    x, scores = graph.input(4, 3000), graph.input(1, 2, 600)
    values, rows = graph.TopK(x, [20], outputs=2)
    outputs = [
        values,
        graph.TopK(x, [3000], outputs=2)[1],
        graph.CumSum(x, 1),
        graph.ScatterElements(x, rows, values, axis=1, reduction="add"),
        graph.NonZero(x),
        graph.NonMaxSuppression(graph.input(1, 600, 4), scores, [100], [0.5]),
        graph.DFT(graph.input(2, 60, 1)),
        graph.GridSample(graph.input(1, 8, 9, 9), graph.input(1, 5, 5, 2)),
        graph.Transpose(graph.input(200, 300)),
        graph.MatMul(graph.input(3, 1000), graph.input(1000, 700)),
    ]
    wishes = ["thin", "fourier", "top_k", "scan", "sort", "scatter", "compact", "suppress"]
    compile_forced(wishes, command, tmp_path, graph, outputs, "fp16", architecture)


@pytest.mark.parametrize("architecture", [75, 87, 90, 120])
def test_joints_compile(architecture, command, tmp_path):
    graph = Graph(opset=23)
    x = convolve(graph, graph.input("n", 3, 20, 20), 3, 16, 3, 3)
    x = graph.MaxPool(graph.Relu(x), kernel_shape=[2, 2], strides=[2, 2])
    hidden = graph.Relu(convolve(graph, graph.GlobalAveragePool(x), 16, 4, 1, 1))
    x = graph.Mul(x, graph.Sigmoid(convolve(graph, hidden, 4, 16, 1, 1)))
    shortcut, y = (convolve(graph, x, 16, 32, n, n, pads=[n // 2] * 4) for n in (1, 3))
    y = graph.Transpose(graph.Add(shortcut, y), perm=[0, 2, 3, 1])
    wide = graph.Relu(convolve(graph, graph.input("n", 8, 9, 9), 8, 32, 1, 1))
    filtered = graph.Transpose(convolve(graph, wide, 32, 32, 3, 3, group=32), perm=[0, 2, 3, 1])
    staged = convolve(graph, graph.input("n", 8, 9, 9), 8, 8, 7, 7, group=8)
    outputs = [y, filtered, staged, self_attention(graph, graph.input("n", "w", 72), 2, 64)]
    wishes = ["joint image 64", "joint depthwise 7x7x32 1x7/1", "staged depthwise 7x7x32 1x7/1"]
    wishes += ["joint gate 1"] * (architecture >= 90)
    wishes += ["joint hopper 64x32/1", "joint attention 64*1"] * (architecture == 90)
    compile_forced(wishes, command, tmp_path, graph, outputs, "fp16", architecture)


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("architecture", [75, 80, 87, 89, 90, 120])
def test_quantized_products_compile(architecture, kind, command, tmp_path):
    graph = Graph()
    q = Quantizing(graph, kind)
    result = q.rounded(LAYERS["convolution_with_shortcut"](q, graph))
    kernel = "hopper 128x64/1" if architecture == 90 else "mma 64x64"
    compile_forced([kernel], command, tmp_path, graph, [result], "fp16", architecture)


def test_products_with_zero_points_compile(command, tmp_path):
    graph = Graph()
    q = Asymmetric(graph, "u8u8")
    pooled = q.rounded(
        graph.MaxPool(q.rounded(LAYERS["convolution"](q, graph)), kernel_shape=[2, 2])
    )
    steps, _, zero = graph.DynamicQuantizeLinear(graph.input(40, 64), outputs=3)
    sums = graph.MatMulInteger(steps, np.ones((64, 48), np.int8), zero)
    compile_forced(["mma 64x64"], command, tmp_path, graph, [pooled, sums], "fp16", 80)


RUN_MANY_SHAPES = """
import numpy as np, tenon
phases = []
shapes = {"x0": lambda n: (n, 16, n + 2, n + 2), "x1": lambda n: (n, n + 2, 64)}
hints = {name: [shape(n) for n in (1, 2, 90)] for name, shape in shapes.items()}
engine = tenon.build("model.onnx", "fp16", hints)
session = engine.session("cuda", progress=lambda phase, done, total: phases.append(phase))
assert "compiling kernels" in phases
phases.clear()
for n in (1, 3, 17, 90):
    session.run({name: np.zeros(shape(n), np.float32) for name, shape in shapes.items()})
print(phases)
"""


def test_a_new_shape_within_the_hints_compiles_and_tunes_nothing(tmp_path):
    graph = Graph()
    (tmp_path / "model.onnx").write_bytes(graph.finish(*every_family(graph)))
    package = str(Path(tenon.__file__).parents[1])
    assert (
        run_on_stub([sys.executable, "-c", RUN_MANY_SHAPES], tmp_path, PYTHONPATH=package) == "[]\n"
    )


@pytest.mark.parametrize(
    ("architecture", "kernel", "cell", "units", "precision"),
    [
        (70, "recurrent cluster", "lstm", 40, "fp16"),
        (75, "recurrent grid", "gru", 300, "fp16"),
        (86, "recurrent chain", "gru that resets first", 77, "tf32"),
        (72, "recurrent cluster", "gru", 40, "fp16"),
        (87, "recurrent grid", "lstm", 300, "fp16"),
        (90, "recurrent cluster", "lstm", 256, "fp16"),
        (90, "plain recurrent", "lstm with peepholes", 20, "bf16"),
        (120, "recurrent cluster", "rnn", 400, "fp32"),
    ],
)
def test_recurrent_layers_compile(architecture, kernel, cell, units, precision, command, tmp_path):
    graph = Graph()
    outputs = add_layer(graph, cell, units, "bidirectional", carried=True)
    compile_forced([kernel], command, tmp_path, graph, outputs, precision, architecture)


@pytest.mark.parametrize("architecture", [70, 72, 75, 86, 87, 90])
def test_the_kernels_of_decoders_compile(architecture, command, tmp_path):
    graph = Graph(opset=24)
    sizes = {"K": 64, "N": 32, "block_size": 32, "domain": "com.microsoft"}
    weights = np.zeros((32, 2, 16), np.uint8), np.ones((32, 2), np.float16)
    x = graph.RMSNormalization(graph.input(1, 1, 64, dtype=np.float16), np.full(64, 2, np.float16))
    few = graph.MatMulNBits(x, *weights, **sizes)
    many = graph.MatMulNBits(graph.input(80, 64, dtype=np.float16), *weights, **sizes)
    cache = graph.input(1, 8, 32, dtype=np.float16)
    outputs = [graph.TensorScatter(cache, few, graph.input(1, dtype=np.int64)), many]
    inner = {70: "unpacked", 72: "unpacked", 90: "unpacked hopper 64x32/1"}.get(
        architecture, "unpacked mma 64x64"
    )
    compile_forced(
        ["gemv", inner, "update"], command, tmp_path, graph, outputs, "fp16", architecture
    )
