"""Runs the native `tenon` command that ships inside this package."""

import os
import sys
from pathlib import Path


def main() -> None:
    command = Path(__file__).parent / "bin" / "tenon"
    os.execv(command, [str(command), *sys.argv[1:]])


if __name__ == "__main__":
    main()
