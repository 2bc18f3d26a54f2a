"""Finds the models to serve, and builds or loads their engines."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .._core import Error
from .._engine import Engine, build, load
from .._network import Network
from ._protocol import why_not_servable

#: The least, usual and most shapes, by input.
ShapeRanges = dict[str, tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]]

#: In order of preference. Triton keeps a model with external data in a folder named model.onnx.
_FILE_NAMES = ("model.engine", "model.plan", "model.onnx", "model.onnx/model.onnx")
_ENGINE_START = b"\x89TENON\r\n"


@dataclass(frozen=True)
class Source:
    name: str
    version: int
    path: Path


def _versions_in(folder: Path) -> list[Source]:
    sources = []
    for entry in folder.iterdir():
        is_number = entry.name.isascii() and entry.name.isdigit()
        if entry.is_dir() and is_number and entry.name == str(int(entry.name)):
            path = next((entry / name for name in _FILE_NAMES if (entry / name).is_file()), None)
            if path is None:
                raise Error(f"{entry} holds no model.onnx, model.engine or model.plan")
            sources.append(Source(folder.name, int(entry.name), path))
    return sorted(sources, key=lambda source: source.version)


def find_models(path: Path, note: Callable[[str], None]) -> list[Source]:
    if not path.is_dir():
        path.stat()
        return [Source(path.stem, 1, path)]
    sources = []
    for folder in sorted(path.iterdir()):
        if not folder.is_dir() or folder.name.startswith("."):
            continue
        sources += (versions := _versions_in(folder))
        if not versions:
            note(f"{folder} has no numbered folders, so it is not served")
        elif (folder / "config.pbtxt").exists():
            note(f"{folder / 'config.pbtxt'} is not read: the model and the flags say everything")
    if not sources:
        raise Error(f"{path} holds no models; they are looked for as NAME/VERSION/model.onnx")
    return sources


def _is_engine(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix in (".engine", ".plan") or file.read(8) == _ENGINE_START


def _build(path: Path, precision: str, shapes: ShapeRanges) -> Engine:
    # Of a folder's models, each takes the shapes that name its own inputs.
    names = {port.name for port in Network.parse(path).inputs} if shapes else set()
    return build(path, precision, {name: shapes[name] for name in shapes.keys() & names})


def open_engine(path: Path, precision: str | None, shapes: ShapeRanges) -> Engine:
    engine = load(path) if _is_engine(path) else _build(path, precision or "fp32", shapes)
    if precision not in (None, engine.precision):
        raise Error(f"{path} was built in {engine.precision}; build it again to get {precision}")
    if reason := why_not_servable(engine):
        raise Error(f"{path}: {reason}")
    return engine
