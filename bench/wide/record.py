"""What one run of a suite keeps for the next."""

import json
from pathlib import Path
from typing import Any

from wide.sketch import Sketch


class Record:
    """Times and tuning are kept by the device's name, since they say nothing of another."""

    def __init__(self, path: Path | None, device: str) -> None:
        self.device, self._path = device, path
        self._all: dict[str, Any] = {"expected": {}, "peers": {}, "tuning": {}}
        if path is not None and path.exists():
            self._read(path)
        self.expected: dict[str, Sketch] = self._all["expected"]
        #: By row: the peer's "milliseconds", and perhaps its "error".
        self.peers: dict[str, dict[str, float]] = self._all["peers"].setdefault(device, {})
        self.tuning: dict[str, dict[str, str]] = self._all["tuning"].setdefault(device, {})

    def _read(self, path: Path) -> None:
        try:
            stored = json.loads(path.read_text())
        except ValueError:
            stored = None
        if not isinstance(stored, dict) or not stored.keys() <= self._all.keys():
            raise SystemExit(f"{path} is not a record of this benchmark; name a new file")
        self._all |= stored

    def save(self) -> None:
        if self._path is not None:
            partial = self._path.with_name(f"{self._path.name}.partial")
            partial.write_text(json.dumps(self._all))
            partial.replace(self._path)
