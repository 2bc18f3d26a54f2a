"""The rules of the source tree that docs/architecture.md states."""

import ast
import graphlib
import re
from collections import Counter

import pytest

from models import ROOT

#: Each layer may also use all that these may.
USES = {
    "base": [],
    "ir": ["base"],
    "onnx": ["ir"],
    "passes": ["ir"],
    "engine": ["ir"],
    "runtime": ["ir"],
    "cpu": ["runtime", "passes"],
    "cuda": ["runtime", "passes"],
    "api": ["onnx", "engine", "cpu", "cuda"],
}
#: The public headers that only declare plain types. The rest belong to `api`.
VOCABULARY = {"error.h", "log.h", "tensor.h", "options.h", "step.h", "custom.h", "doctor.h"}
VOCABULARY |= {"precompile.h"}
#: Those that `base` implements for the front ends.
VOCABULARY |= {"os.h", "paths.h"}
FRONT_ENDS = ["cli", "python", "compat", "integrations", "include", "examples"]


def sources(folder, suffixes=(".h", ".cpp", ".cuh", ".cu")):
    return [path for path in (ROOT / folder).rglob("*") if path.suffix in suffixes]


def layers_included_by(path):
    """A path may climb with "..", so the layer is looked for anywhere in it."""
    for name in re.findall(r'^#include ["<](.*/.*)[">]', path.read_text(), re.MULTILINE):
        first, *rest = [part for part in name.split("/") if part not in ("..", "src")]
        if first in USES:
            yield first
        elif first == "tenon" and path.is_relative_to(ROOT / "src") and rest[0] not in VOCABULARY:
            yield "api"


def below(layer):
    return {layer}.union(*map(below, USES[layer]))


def test_every_folder_of_src_is_a_layer():
    assert {path.name for path in (ROOT / "src").iterdir() if path.is_dir()} == set(USES)


@pytest.mark.parametrize("layer", USES)
def test_a_layer_includes_only_those_below_it(layer):
    assert not [
        f"{path.relative_to(ROOT)} includes {used}"
        for path in sources(f"src/{layer}")
        for used in layers_included_by(path)
        if used not in below(layer)
    ]


@pytest.mark.parametrize("folder", FRONT_ENDS)
def test_front_ends_include_only_the_public_api(folder):
    assert not [path for path in sources(folder) if any(layers_included_by(path))]


#: The headers of Linux and Windows, as against those of the language and of portable libraries.
SYSTEM_HEADER = re.compile(
    r"^#include <(sys/\w+|unistd|dlfcn|fcntl|glob|link|pthread|sched|spawn|strings|malloc|dirent"
    r"|poll|pwd|termios|csignal|signal|windows|io|direct|process)(\.h)?>",
    re.MULTILINE,
)


def shipped_sources():
    return [path for folder in ("src", "cli", "python", "compat") for path in sources(folder)]


def test_only_two_folders_call_the_operating_system():
    folders = {path.parent for path in shipped_sources() if SYSTEM_HEADER.search(path.read_text())}
    assert folders == {ROOT / "src/base/os/linux", ROOT / "src/base/os/windows"}


def test_paths_reach_the_standard_library_through_one_header():
    """tenon/paths.h says why."""
    assert not [
        path
        for path in shipped_sources()
        if "<filesystem>" in path.read_text() and not path.is_relative_to(ROOT / "src/base/os")
    ]


def test_integrations_include_only_the_c_interface():
    included = re.compile(r'#include "tenon/(.*)"')
    headers = {
        name for path in sources("integrations") for name in included.findall(path.read_text())
    }
    assert headers == {"tenon_c.h"}


@pytest.mark.parametrize("package", ["tenon", "tenon/serve", "tenon/tensorrt"])
def test_python_modules_import_each_other_one_way(package):
    def siblings(path):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == 1:
                yield from [node.module] if node.module else [name.name for name in node.names]

    imports = {path.stem: set(siblings(path)) for path in (ROOT / "python" / package).glob("*.py")}
    assert set(graphlib.TopologicalSorter(imports).static_order()) >= set(imports)


def test_no_folder_has_more_than_30_source_files():
    suffixes = (".h", ".cpp", ".cuh", ".cu", ".py", ".pyi")
    folders = [*FRONT_ENDS, "src", "tests", "bench", "scripts"]
    counts = Counter(path.parent for folder in folders for path in sources(folder, suffixes))
    assert not {folder: count for folder, count in counts.items() if count > 30}
