"""Finds the models to serve, and builds or loads their engines."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from .._core import Error
from .._engine import Engine, build, load
from .._network import Network
from ._config import Config, read_config
from ._messages import ShapeRanges

_ENGINE_START = b"\x89TENON\r\n"


@dataclass(frozen=True)
class Source:
    name: str
    version: int
    path: Path
    config: Config = field(default_factory=Config)


@contextmanager
def about(path: Path) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise Error(f"{path}: {error}") from error


def _model_file(folder: Path, names: tuple[str, ...]) -> Path:
    for name in names:
        # Triton keeps a model that has external data in a folder of the file's name.
        for path in (folder / name, folder / name / "model.onnx"):
            if path.is_file():
                return path
    raise Error(f"{folder} holds no {' or '.join(names)}")


def _versions_in(folder: Path, note: Callable[[str], None]) -> list[Source]:
    names = [entry.name for entry in folder.iterdir() if entry.is_dir()]
    numbers = [name for name in names if name.isascii() and name.isdigit()]
    present = [int(name) for name in numbers if name == str(int(name))]
    path = folder / "config.pbtxt"
    with about(path):
        # A broken link must not pass for a model without settings.
        config = read_config(path, note) if path.exists() or path.is_symlink() else Config()
        chosen = config.choose(present)
    return [
        Source(folder.name, version, _model_file(folder / str(version), config.files), config)
        for version in chosen
    ]


def find_models(path: Path, note: Callable[[str], None]) -> list[Source]:
    if not path.is_dir():
        path.stat()
        return [Source(path.stem, 1, path)]
    sources = []
    for folder in sorted(path.iterdir()):
        if not folder.is_dir() or folder.name.startswith("."):
            continue
        sources += (versions := _versions_in(folder, note))
        if not versions:
            note(f"{folder} has no numbered folders, so it is not served")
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
    if engine.state:
        raise Error(f"{path} keeps state, which all clients would share; build it without")
    return engine
