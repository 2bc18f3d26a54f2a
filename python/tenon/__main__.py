"""Runs the native `tenon` command that ships inside this package, or the server."""

import os
import sys
from pathlib import Path


def main() -> None:
    if sys.argv[1:2] == ["serve"]:
        from .serve._command import main as serve

        sys.exit(serve(sys.argv[2:]))
    command = Path(__file__).parent / "bin" / "tenon"
    os.execv(command, [str(command), *sys.argv[1:]])


if __name__ == "__main__":
    main()
