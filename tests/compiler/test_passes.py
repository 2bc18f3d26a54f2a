"""What the passes recognize, and that they leave alone what only looks like it."""

import numpy as np
import pytest

import zoo
from graphs import GRAPHS, convolve
from models import Graph, assert_matches, operations


def optimized(graph, *outputs):
    model = graph.finish(*outputs)
    assert_matches(model, [graph.feed(n=2, h=9, w=8)], "cpu")
    return operations(model)


def erf_gate(g, x):
    return g.Add(g.Erf(g.Div(x, 2**0.5)), 1.0)


def tanh_gate(g, inner):
    return g.Add(1.0, g.Tanh(g.Mul(0.7978845608, inner)))


GELU_FORMS = {
    "half_last": (lambda g, x: g.Mul(g.Mul(x, erf_gate(g, x)), 0.5), ["gelu"]),
    "half_first": (lambda g, x: g.Mul(g.Mul(0.5, x), erf_gate(g, x)), ["gelu"]),
    "half_on_the_gate": (lambda g, x: g.Mul(g.Div(erf_gate(g, x), 2.0), x), ["gelu"]),
    "tanh_with_power": (
        lambda g, x: g.Mul(g.Mul(x, 0.5), tanh_gate(g, g.Add(x, g.Mul(0.044715, g.Pow(x, 3.0))))),
        ["gelu_tanh"],
    ),
    "tanh_factored": (
        lambda g, x: g.Mul(
            g.Mul(x, 0.5), tanh_gate(g, g.Mul(x, g.Add(1.0, g.Mul(g.Mul(x, 0.044715), x))))
        ),
        ["gelu_tanh"],
    ),
    "wrong_factor": (
        lambda g, x: g.Mul(g.Mul(x, erf_gate(g, x)), 0.51),
        ["divide", "erf", "add", "multiply", "multiply"],
    ),
    "other_input": (
        lambda g, x: g.Mul(g.Mul(g.input(3, 8), erf_gate(g, x)), 0.5),
        ["divide", "erf", "add", "multiply", "multiply"],
    ),
}


@pytest.mark.parametrize("form", GELU_FORMS)
def test_gelu(form):
    write, expected = GELU_FORMS[form]
    graph = Graph()
    assert optimized(graph, write(graph, graph.input(3, 8))) == expected


@pytest.mark.parametrize(("centered", "axis"), [(True, -1), (False, -1), (True, 0)])
def test_normalization(centered, axis):
    graph = Graph()
    x = graph.input("h", 8)
    if centered:
        x = graph.Sub(x, graph.ReduceMean(x, [axis]))
    deviation = graph.Sqrt(graph.Add(graph.ReduceMean(graph.Pow(x, 2.0), [axis]), 1e-5))
    y = graph.Div(x, deviation) if centered else graph.Mul(graph.Reciprocal(deviation), x)
    assert optimized(graph, y) == ["normalize"]


def test_batch_norm_folds_and_transposes_cancel():
    graph = Graph()
    x = convolve(graph, graph.input("n", 4, "h", "w"), 4, 8, 3, 3)
    x = graph.BatchNormalization(
        x, graph.weight(8), graph.weight(8), graph.weight(8), np.ones(8, np.float32)
    )
    x = graph.Pad(graph.Concat(graph.Relu(x), x, axis=1), [0, 0, 1, 2, 0, 0, 3, 4])
    y = graph.Conv(x, graph.weight(2, 16, 1, 1))
    assert optimized(graph, y) == [
        "transpose",
        "convolution",
        "add",
        "relu",
        "concat",
        "pad",
        "convolution",
        "transpose",
    ]


def test_constants_shapes_repeats_and_dead_code_fold_away():
    graph = Graph()
    x = graph.input("n", "w")
    graph.Exp(x)
    same = graph.Reshape(
        x, graph.Concat(graph.Slice(graph.Shape(graph.Tanh(x)), [0], [1]), [-1], axis=0)
    )
    y = graph.Add(graph.Add(graph.Sin(x), graph.Sin(same)), graph.Sqrt(graph.Mul(2.0, 8.0)))
    assert optimized(graph, y) == ["sin", "add", "add"]


def test_a_variable_prints_the_graph_after_each_pass(monkeypatch, capfd):
    graph = Graph()
    model = graph.finish(GELU_FORMS["half_last"][0](graph, graph.input(3, 8)))
    operations(model)
    assert capfd.readouterr().err == ""
    monkeypatch.setenv("TENON_PRINT_PASSES", "1")
    operations(model)
    before, after = capfd.readouterr().err.split("# after recognize_gelu\n")
    assert "= erf(" in before and "= gelu(" not in before
    assert "= gelu(" in after and "= erf(" not in after
    assert "# after narrow\n" in after


def test_projections_merge_into_attention():
    graph = Graph()
    found = optimized(graph, GRAPHS["attention"](graph)[0])
    assert found == ["select", "matmul", "add", "slice", "slice", "slice", "attention"]


@pytest.mark.parametrize(
    ("network", "products"), [("bert_base", 48), ("bert_base_dynamo", 48), ("vit_b16", 49)]
)
def test_exported_transformers_fuse_whole(network, products):
    found = operations(zoo.model_path(network, zoo.FOLDER))
    counts = {
        name: found.count(name) for name in ("attention", "gelu", "normalize", "matmul", "softmax")
    }
    assert counts == {
        "attention": 12,
        "gelu": 12,
        "normalize": 25,
        "matmul": products,
        "softmax": 0,
    }
