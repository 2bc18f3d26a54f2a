"""The models in data/cases, which follow faults that users of inference engines have reported."""

import re

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import tenon
from models import DATA, open_session

VALID = DATA / "cases" / "valid"
INVALID = DATA / "cases" / "invalid"
#: Absolute and relative.
TOLERANCES = {"float16": (1e-2, 1e-2), "float32": (1e-4, 1e-3), "float64": (1e-9, 1e-9)}


def read_tensors(folder, role):
    tensors = [onnx.load_tensor(path) for path in sorted(folder.glob(f"{role}_*.pb"))]
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in tensors}


def check_data_sets(session, name):
    data_sets = sorted((VALID / name).glob("test_data_set_*"))
    assert data_sets
    for folder in data_sets:
        outputs = session.run(read_tensors(folder, "input"))
        expected = read_tensors(folder, "output")
        assert list(outputs) == list(expected)
        for output, reference in zip(outputs.values(), expected.values(), strict=True):
            if reference.dtype.name in TOLERANCES:
                absolute, relative = TOLERANCES[reference.dtype.name]
                np.testing.assert_allclose(output, reference, relative, absolute, strict=True)
            else:
                np.testing.assert_array_equal(output, reference, strict=True)


@pytest.mark.parametrize("name", sorted(path.name for path in VALID.iterdir()))
def test_valid_model_runs(name, device):
    check_data_sets(open_session(VALID / name / "model.onnx", device), name)


@pytest.mark.parametrize(
    "path",
    sorted((DATA / "engines").glob("version_*/*.engine")),
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)
def test_engine_of_each_format_version_runs(path, device):
    """These were built on a machine without a GPU, and are never built again."""
    check_data_sets(tenon.load(path).session(device), path.stem)


@pytest.mark.parametrize("name", sorted(path.name for path in INVALID.iterdir()))
def test_invalid_model_is_refused_with_its_cause(name):
    with pytest.raises(tenon.Error) as refusal:
        tenon.build(INVALID / name / "model.onnx")
    message = str(refusal.value).replace(str(INVALID / name), "")
    for pattern in (INVALID / name / "expect.txt").read_text().splitlines():
        assert re.search(pattern, message, re.IGNORECASE), message
