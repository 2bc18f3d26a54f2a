"""What a profile says of each step's work."""

import json
import subprocess

import numpy as np
import pytest

import tenon
from models import Graph
from stub import run_on_stub


def product(graph):
    return graph.Relu(graph.MatMul(graph.input(16, 32), graph.weight(32, 64)))


def gather(graph):
    return graph.Gather(graph.input(1000, 64), graph.input(5, dtype=np.int64))


def broadcast(graph):
    x = graph.input(10, 64)
    return graph.Mul(graph.Add(x, graph.input(64)), x)


def strided_convolution(graph):
    x = graph.Transpose(graph.input(1, 8, 8, 16), perm=[0, 3, 1, 2])
    y = graph.Conv(x, graph.weight(32, 16, 1, 1), strides=[2, 2])
    return graph.Transpose(y, perm=[0, 2, 3, 1])


@pytest.mark.parametrize(
    ("make", "moved", "arithmetic"),
    [
        (product, 4 * (16 * 32 + 32 * 64 + 16 * 64), 2 * 16 * 32 * 64 + 16 * 64),
        (gather, 4 * 2 * 5 * 64 + 8 * 5, 0),
        (broadcast, 4 * (2 * 10 * 64 + 64), 2 * 10 * 64),
        (strided_convolution, 4 * (16 * 16 + 32 * 16 + 16 * 32), 2 * 16 * 16 * 32),
    ],
)
def test_a_step_counts_only_the_work_that_it_needs(make, moved, arithmetic, device):
    graph = Graph()
    session = tenon.build(graph.finish(make(graph))).session(device)
    (step,) = session.profile(graph.feed())
    assert (step.bytes, step.arithmetic, step.rounds) == (moved, arithmetic, 1)
    assert (step.floor_milliseconds > 0) == (device != "cpu")


def test_causal_attention_counts_half_of_the_scores(device):
    graph = Graph(opset=23)
    q, k, v = (graph.input(1, 2, 63, 16) for _ in range(3))
    session = tenon.build(graph.finish(graph.Attention(q, k, v, is_causal=1))).session(device)
    (step,) = [step for step in session.profile(graph.feed()) if "attention" in step.operations]
    assert step.arithmetic == 4 * 2 * (63 * 64 // 2) * 16


def test_every_round_of_a_loop_is_counted(device):
    graph = Graph()
    body = graph.body(lambda _, go, x: [go, graph.Tanh(x)], np.int64, np.bool_, np.float32)
    y = graph.Loop(graph.input(dtype=np.int64), np.array(True), graph.input(100), body=body)
    session = tenon.build(graph.finish(y)).session(device)
    steps = session.profile(graph.feed() | {"x0": np.array(7)})
    (step,) = [step for step in steps if "tanh" in step.operations]
    assert (step.rounds, step.bytes, step.arithmetic) == (7, 7 * 800, 7 * 100)


def test_a_floor_is_the_slower_of_memory_and_arithmetic(command, tmp_path):
    """The stub has an H100's 3.35 TB/s, and its 132 SMs at 1.98 GHz."""
    graph = Graph()
    a = graph.input(2048, 2048, dtype=np.float16)
    outputs = graph.Neg(a), graph.MatMul(a, graph.Transpose(a))
    (tmp_path / "model.onnx").write_bytes(graph.finish(*outputs))
    arguments = ["inspect", "model.onnx", "--precision", "fp16", "--device", "cuda", "--json"]
    text = run_on_stub([command, *arguments], tmp_path, TENON_KERNELS="dot,-cublas,-cudnn")
    floors = sorted(step["floor_ms"] for step in json.loads(text)["steps"])
    expected = [4 * 2048**2 / 3.352e9, 2 * 2048**3 / (132 * 4096 * 1.98e6)]
    assert floors == pytest.approx(expected, rel=1e-3)


def test_the_table_has_floors_only_for_a_gpu(command, device, tmp_path):
    graph = Graph()
    (tmp_path / "model.onnx").write_bytes(graph.finish(product(graph)))
    arguments = ["bench", "model.onnx", "--device", device, "--profile", "--runs", "1"]
    text = subprocess.check_output([command, *arguments], cwd=tmp_path, text=True)
    assert ("x floor" in text) == (device != "cpu")
    assert "matmul" in text
