"""Rewrites the table in docs/operators.md from the code. --check only compares the two."""

import re
import sys
from pathlib import Path

import tenon

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"


def table() -> str:
    families = tenon.supported_operators()
    rows = [
        f"| {family} | {', '.join(sorted(families[family]))} |\n"
        for family in sorted(families, key=str.lower)
    ]
    return "| family | operators |\n| --- | --- |\n" + "".join(rows)


def main() -> int:
    old = PAGE.read_text()
    new = re.sub(r"^\| family \|.*\n(\|.*\n)*", table(), old, flags=re.MULTILINE)
    if "--check" in sys.argv[1:]:
        return int(new != old)
    PAGE.write_text(new)
    return 0


if __name__ == "__main__":
    sys.exit(main())
