"""ONNX's own tests of each operator. What Tenon accepts must be right, and it must keep accepting
all that data/onnx_nodes.txt lists."""

import warnings
from functools import cache

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

import tenon
from models import DATA, open_session

SUPPORTED = (DATA / "onnx_nodes.txt").read_text().split()
#: With align_corners these take the output's length before it is rounded down. Tenon takes it
#: after, as ONNX Runtime and PyTorch do.
DISPUTED = {
    "test_resize_downsample_scales_cubic_align_corners",
    "test_resize_downsample_scales_linear_align_corners",
}
PARTS = 12


@cache
def node_tests():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {test.name: test for test in load_model_tests(kind="node")}


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def check(test, device):
    session = open_session(test.model.SerializeToString(), device)
    for inputs, expected in test.data_sets:
        outputs = session.run(
            {
                port.name: as_array(value)
                for port, value in zip(test.model.graph.input, inputs, strict=True)
            }
        )
        for output, reference in zip(outputs.values(), map(as_array, expected), strict=True):
            assert (output.dtype, output.shape) == (reference.dtype, reference.shape)
            if reference.dtype.kind in "biu":
                np.testing.assert_array_equal(output, reference)
            else:
                # As ONNX's runner does, since bfloat16 has only eight bits.
                relative = (
                    max(test.rtol, 2**-6) if reference.dtype.name == "bfloat16" else test.rtol
                )
                np.testing.assert_allclose(
                    output.astype(np.float64), reference.astype(np.float64), relative, test.atol
                )


@pytest.mark.parametrize("part", range(PARTS))
def test_supported_nodes_are_right(part, device):
    failures = []
    for name in SUPPORTED[part::PARTS]:
        try:
            check(node_tests()[name], device)
        except (AssertionError, tenon.Error) as failure:
            failures.append(f"{name}: {failure}"[:500])
    assert not failures, "\n".join(failures)


def test_all_other_nodes_are_refused():
    accepted = []
    for name in sorted(node_tests().keys() - set(SUPPORTED) - DISPUTED):
        try:
            tenon.build(node_tests()[name].model.SerializeToString())
            accepted.append(name)
        except tenon.Error:
            pass
    assert not accepted, "add these to onnx_nodes.txt"
