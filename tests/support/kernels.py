"""Forces kernels by name, and asserts that they ran: a wish that nothing matches is ignored."""

import importlib.util
import re
from contextlib import contextmanager
from pathlib import Path

import pytest

from graphs import build_case
from models import open_session


def skip_unless_hopper():
    name = open_session(build_case("doubles")[1], "cuda").device_name
    if not re.search(r"H[128]00|H20\b", name):
        pytest.skip(f"{name} is not a Hopper GPU")


@contextmanager
def forcing(wishes, device="cpu"):
    """Sets TENON_KERNELS, and gives a list for the names of the kernels that ran. Each wish must
    be among them at the end.
    """
    if device == "cuda" and wishes.startswith(("hopper", "patch", "packed wgmma")):
        skip_unless_hopper()
    ran = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TENON_KERNELS", wishes)
        yield ran
    assert ran, "the test has not said which kernels ran"
    for wish in filter(None, wishes.split(",")):
        is_excluded = wish.startswith("-")
        assert bool(count(wish.lstrip("-"), ran)) != is_excluded, f"{wish} is not met by {ran}"


def count(prefix, kernels):
    return sum(kernel.startswith(prefix) for kernel in kernels)


def kernels_of(session, feed):
    return [step.kernel for step in session.plan(feed).steps]


def kernels_in(inspection):
    """In the table that `tenon inspect` prints."""
    return re.findall(r" device  (\S+(?: \S+)*)", inspection)


def nvrtc_folder(major):
    """Where pip has put NVRTC 11 or 12."""
    package = importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.cuda_nvrtc")
    folder = package and Path(package.submodule_search_locations[0], "lib")
    if not folder or not any(folder.glob(f"libnvrtc.so.{major}*")):
        pytest.skip(f"needs the package nvidia-cuda-nvrtc-cu{major}")
    return str(folder)


def settings_for(architecture):
    """The variables with which NVRTC compiles for it. NVRTC 13 has dropped Volta."""
    return {} if architecture >= 75 else {"TENON_LIBRARY_PATH": nvrtc_folder(12)}


def pose_as(architecture, monkeypatch):
    """The driver compiles that GPU's PTX for the one that is here."""
    for name, value in {"TENON_ARCHITECTURE": architecture, **settings_for(architecture)}.items():
        monkeypatch.setenv(name, str(value))


MMA_TILES = [
    *("128x256", "128x128", "128x96", "256x64", "128x64", "128x48", "128x32", "128x16"),
    *("64x128", "64x64", "64x32", "32x32", "16x32", "split 128x128", "split 64x64", "split 32x32"),
]

HOPPER_TILES = [
    "64x32/1",
    "64x64/3",
    "64x96/8",
    "64x128/4",
    "128x32/2",
    "128x64/1",
    "128x96/1",
    "128x128/1 g1",
    "128x128/1 g2",
    "128x192/1",
    "128x256/1",
    "256x32/1",
    "256x64/1",
    "256x128/1",
    "128x128*2 g1",
    "128x192*2",
    "128x256*2",
    "256x128*2",
]
