"""Finds another release of Python, to build the extensions for."""

import shutil
import sys
from pathlib import Path


def find_python(version: str) -> str:
    """`version` is such as "3.12". pyenv's come first, since its shims on PATH may not run."""
    managed = sorted(Path.home().glob(f".pyenv/versions/{version}.*/bin/python"))
    found = str(managed[-1]) if managed else shutil.which(f"python{version}")
    if found is None:
        sys.exit(f"Python {version} was not found: install it with its headers, or with pyenv")
    return found
