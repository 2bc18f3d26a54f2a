"""Recurrent layers with random weights."""

import numpy as np

CELLS = {
    "rnn": ("RNN", 1, {}),
    "gru": ("GRU", 3, {"linear_before_reset": 1}),
    "gru that resets first": ("GRU", 3, {}),
    "lstm": ("LSTM", 4, {}),
    "lstm with peepholes": ("LSTM", 4, {"clip": 1.5}),
}


def add_layer(graph, cell, units, direction="forward", carried=False, features=8, **attributes):
    """Its input is [h steps, n rows, features]. A carried layer also takes lengths and states."""
    op_type, gates, settings = CELLS[cell]
    directions = 2 if direction == "bidirectional" else 1
    states = 2 if op_type == "LSTM" else 1

    def weights(rows, depth):
        return graph.weight(directions * rows, depth).reshape(directions, rows, depth)

    operands = [
        graph.input("h", "n", features),
        weights(gates * units, features),
        weights(gates * units, units),
        weights(2 * gates * units, 1)[..., 0] / 2,
    ]
    if carried:
        operands.append(graph.input("n", dtype=np.int32))
        operands += [graph.input(directions, "n", units) for _ in range(states)]
    if cell == "lstm with peepholes":
        operands += [""] * (7 - len(operands)) + [weights(3 * units, 1)[..., 0] / 2]
    settings = {"hidden_size": units, "direction": direction, **settings, **attributes}
    return getattr(graph, op_type)(*operands, outputs=1 + states, **settings)


def ragged(graph, steps, batch):
    """A feed for a carried layer, in which the first row is whole and the second is empty."""
    lengths = graph.random.integers(1, steps + 1, batch, np.int32)
    lengths[:2] = [steps, 0][:batch]
    return graph.feed(h=steps, n=batch) | {"x1": lengths}
