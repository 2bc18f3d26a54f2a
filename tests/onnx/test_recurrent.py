"""RNN, GRU and LSTM, with each of their kernels."""

import numpy as np
import pytest

import accuracy
import tenon
from kernels import forcing, kernels_of
from models import Graph, assert_matches, open_session, operations, single_node
from recurrent_graphs import CELLS, add_layer, ragged


@pytest.fixture
def normal():
    random = np.random.default_rng(0)
    return lambda *shape: random.standard_normal(shape, np.float32)


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_each_cell_with_lengths_and_states(cell, direction, device):
    graph = Graph()
    model = graph.finish(*add_layer(graph, cell, 21, direction, carried=True))
    feeds = [ragged(graph, steps, batch) for steps, batch in [(5, 3), (1, 1)]]
    assert_matches(model, feeds, device)


@pytest.mark.parametrize(
    "activations",
    [
        ["HardSigmoid", "Relu", "Softsign", "Sigmoid", "Elu", "ScaledTanh"],
        ["Tanh", "LeakyRelu", "Softplus", "Sigmoid", "Affine", "ThresholdedRelu"],
    ],
)
def test_each_activation(activations, device):
    graph = Graph()
    parameters = {"activation_alpha": [0.3, 0.7, 0.2], "activation_beta": [0.4, 0.9]}
    outputs = add_layer(graph, "lstm", 9, "bidirectional", activations=activations, **parameters)
    assert_matches(graph.finish(*outputs), [graph.feed(h=3, n=2)], device)


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize(("batch", "threads"), [(1, 1), (1, 2), (7, 2), (53, 1)])
def test_the_cpus_bands_groups_and_threads(cell, batch, threads):
    graph = Graph()
    model = graph.finish(*add_layer(graph, cell, 270 if batch == 1 else 70, carried=True))
    feed = ragged(graph, 4, batch)
    session = tenon.build(model).session("cpu", threads=threads)
    assert "recurrent" in kernels_of(session, feed)
    assert accuracy.error(session.run(feed), accuracy.Oracle(model).run(feed)) < 1e-5


@pytest.mark.parametrize("cell", CELLS)
def test_the_reference_kernel(cell):
    graph = Graph()
    model = graph.finish(*add_layer(graph, cell, 5, "bidirectional", carried=True))
    feed = ragged(graph, 4, 3)
    with forcing("-recurrent") as ran:
        ran += kernels_of(assert_matches(model, [feed], "cpu"), feed)


@pytest.mark.parametrize(
    "kernel", ["recurrent cluster", "recurrent grid", "recurrent chain", "plain recurrent"]
)
@pytest.mark.parametrize(
    ("cell", "units", "batch", "precision"),
    [
        ("lstm", 256, 1, "fp16"),
        ("lstm with peepholes", 75, 11, "fp32"),
        ("gru", 200, 19, "fp16"),
        ("gru that resets first", 44, 3, "bf16"),
        ("gru that resets first", 225, 17, "fp16"),
        ("gru that resets first", 75, 5, "fp32"),
        ("rnn", 130, 9, "tf32"),
    ],
)
def test_each_gpu_kernel(kernel, cell, units, batch, precision, gpu):
    graph = Graph()
    model = graph.finish(*add_layer(graph, cell, units, "bidirectional", carried=True))
    feed = ragged(graph, 4, batch)
    with forcing(kernel, "cuda") as ran:
        ran += kernels_of(assert_matches(model, [feed, feed], "cuda", precision), feed)


def test_weights_that_the_registers_cannot_hold(gpu):
    graph = Graph()
    model = graph.finish(*add_layer(graph, "lstm", 1030))
    feed = graph.feed(h=3, n=2)
    with forcing("recurrent chain", "cuda") as ran:
        ran += kernels_of(assert_matches(model, [feed], "cuda"), feed)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_weights_that_are_inputs(dtype, normal, device):
    arrays = normal(3, 2, 4), normal(1, 18, 4), normal(1, 18, 6) / 3
    model, feed = single_node("GRU", *arrays, hidden_size=6)
    expected = accuracy.Oracle(model).run(feed)
    model, feed = single_node("GRU", *(array.astype(dtype) for array in arrays), hidden_size=6)
    for name, found in open_session(model, device).run(feed).items():
        assert found.dtype == dtype
        np.testing.assert_allclose(found, expected[name], 1e-4, 1e-5)


def test_no_steps_leave_the_states_as_they_were(normal, device):
    states = normal(1, 2, 3), normal(1, 2, 3)
    operands = normal(0, 2, 4), normal(1, 12, 4), normal(1, 12, 3), "", "", *states
    model, feed = single_node("LSTM", *operands, hidden_size=3, outputs=3)
    rows, *last = open_session(model, device).run(feed).values()
    assert rows.shape == (0, 1, 2, 3)
    np.testing.assert_array_equal(last, states)


@pytest.mark.parametrize("length", [-1, 5])
def test_a_bad_length_is_named(length, device):
    graph = Graph()
    session = open_session(graph.finish(*add_layer(graph, "gru", 4, carried=True)), device)
    feed = ragged(graph, 4, 2) | {"x1": np.int32([2, length])}
    with pytest.raises(tenon.Error, match=r"GRU.*length is negative, or more than"):
        session.run(feed)


def test_both_directions_share_one_product_and_one_layer():
    graph = Graph()
    found = operations(graph.finish(*add_layer(graph, "lstm", 8, "bidirectional")))
    assert [found.count(name) for name in ("matmul", "recurrent", "loop")] == [1, 1, 0]


def test_a_carried_state_keeps_its_digits_in_fp16(device):
    # The forget gate is open and the input gate shut, so the cell state only passes through.
    biases = [[-30.0, 0.0, 30.0, 0.0] + [0.0] * 4]
    x, hidden, memory = (np.float32([[[value]]]) for value in (1, 0, 1.0001))
    operands = x, [[[0.5]] * 4], [[[0.5]] * 4], biases, "", hidden, memory
    model, feed = single_node("LSTM", *operands, hidden_size=1, outputs=3)
    *_, last = open_session(model, device, "fp16").run(feed).values()
    assert last.item() == pytest.approx(1.0001, abs=1e-6)
