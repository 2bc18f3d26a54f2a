"""Draws the results of `run.py --json` as an SVG. usage: chart.py RESULTS.json CHART.svg"""

import json
import sys
from html import escape
from pathlib import Path
from typing import Any

WIDTH, LEFT, TOP, ROW_HEIGHT = 760, 230, 62, 22


def text(x: float, y: float, content: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(content)}</text>'


def draw(results: list[dict[str, Any]]) -> str:
    ratios = [row["peer_milliseconds"] / row["milliseconds"] for row in results]
    scale = (WIDTH - LEFT - 140) / max(*ratios, 1)
    bottom = TOP + ROW_HEIGHT * len(results)
    title = f"Tenon's speed over torch.compile with CUDA graphs ({results[0]['device']})"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 14}" '
        'font-family="sans-serif" font-size="13" fill="#24292f">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(14, 24, title, 'font-size="15" font-weight="bold"'),
    ]
    for index, (row, ratio) in enumerate(zip(results, ratios, strict=True)):
        y = TOP + ROW_HEIGHT * index
        end = LEFT + ratio * scale
        parts += [
            text(LEFT - 8, y + 13, f"{row['network']}, batch {row['batch']}", 'text-anchor="end"'),
            f'<rect x="{LEFT}" y="{y}" width="{end - LEFT:.0f}" height="17" fill="#3b7dd8"/>',
            text(
                max(end, LEFT + scale) + 6, y + 13, f"{ratio:.2f}x ({row['milliseconds']:.3f} ms)"
            ),
        ]
    parts += [
        f'<path d="M{LEFT + scale:.0f} {TOP - 8}V{bottom}" stroke="#24292f" stroke-dasharray="3"/>',
        text(LEFT + scale, TOP - 13, "torch.compile", 'text-anchor="middle"'),
    ]
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    measured = json.loads(Path(sys.argv[1]).read_text())
    if any(row["peer_milliseconds"] is None for row in measured):
        sys.exit("the chart needs the peer's times; run the benchmark without --no-peer")
    Path(sys.argv[2]).write_text(draw(measured))
