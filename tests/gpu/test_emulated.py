"""One kernel of each kind of tensor core gives the right result on the emulator, so that a machine
without a GPU still runs what the compiler generates.
"""

import os
import subprocess
import sys

import pytest

from models import ROOT, STUB_DRIVER

EMULATOR = STUB_DRIVER.with_name("emulator")

pytestmark = pytest.mark.skipif(not EMULATOR.exists(), reason="needs a build with NVRTC")

PRODUCT = """
import sys
from graphs import dense
from kernels import count, kernels_of
from models import Graph, assert_matches
graph = Graph()
model = graph.finish(graph.Softmax(graph.Relu(dense(graph, graph.input(150, 520), 520, 120))))
feed = graph.feed()
assert count(sys.argv[1], kernels_of(assert_matches(model, [feed], "cuda", "fp16"), feed)) == 1
"""


@pytest.mark.parametrize(
    ("architecture", "kernel"),
    [(90, "hopper 128x64/1"), (90, "hopper 64x128/4"), (86, "mma 64x64")],
)
def test_a_product_and_its_softmax(architecture, kernel, tmp_path):
    settings = {
        "LD_LIBRARY_PATH": str(EMULATOR),
        "PYTHONPATH": os.pathsep.join([*sys.path, str(ROOT / "tests" / "support")]),
        "TENON_CACHE_DIR": str(tmp_path),
        "TENON_KERNELS": kernel,
        "EMULATED_ARCHITECTURE": str(architecture),
    }
    command = [sys.executable, "-c", PRODUCT, kernel]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
