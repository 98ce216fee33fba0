"""A graph as DOT text, and as an SVG picture that needs no Graphviz."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from html import escape

_CHARACTER, _LINE, _PADDING, _GAP = 7.3, 16, 10, 28
_LONGEST_LINE = 48
_ARROW = (
    '<defs><marker id="grkernel-arrow" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="7" '
    'markerHeight="7" orient="auto"><path d="M0 0L8 4L0 8z" fill="#777"/></marker></defs>'
)


def dot(labels: Sequence[str], edges: Sequence[Sequence[int]]) -> str:
    lines = ["digraph {", "  node [shape=box, style=rounded];"]
    for index, label in enumerate(labels):
        text = f"{index}: {label}".replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
        lines.append(f'  n{index} [label="{text.replace("&", "&amp;")}"];')
    lines += [f"  n{start} -> n{end};" for end, starts in enumerate(edges) for start in starts]
    return "\n".join([*lines, "}\n"])


def svg(labels: Sequence[str], edges: Sequence[Sequence[int]]) -> str:
    """Each node sits one row below the last one that it needs."""
    texts = [
        [_shortened(line) for line in f"{index}: {label}".split("\n")]
        for index, label in enumerate(labels)
    ]
    width = round(max((len(line) for text in texts for line in text), default=0) * _CHARACTER)
    width += 2 * _PADDING
    height = max(map(len, texts), default=0) * _LINE + _PADDING
    rows: list[int] = []
    corners = []
    filled: Counter[int] = Counter()
    for starts in edges:
        rows.append(row := max((rows[start] + 1 for start in starts), default=0))
        corners.append((_GAP + filled[row] * (width + _GAP), _GAP // 2 + row * (height + _GAP)))
        filled[row] += 1

    shapes = []
    for end, starts in enumerate(edges):
        x2, y2 = corners[end][0] + width // 2, corners[end][1]
        for start in starts:
            x1, y1 = corners[start][0] + width // 2, corners[start][1] + height
            path = f"M{x1} {y1}L{x2} {y2}"
            if rows[end] - rows[start] > 1:  # It goes down the gap, past the rows in between.
                side = corners[start][0] - _GAP // 2
                path = f"M{x1} {y1}L{side} {y1 + _GAP // 2}V{y2 - _GAP // 2}L{x2} {y2}"
            shapes.append(
                f'<path d="{path}" fill="none" stroke="#777" marker-end="url(#grkernel-arrow)"/>'
            )
    for (x, y), text in zip(corners, texts, strict=True):
        shapes.append(
            f'<rect x="{x}" y="{y}" width="{width}" height="{height}" rx="6" fill="#eef5e4" '
            'stroke="#5a8f00"/>'
        )
        shapes += [
            f'<text x="{x + _PADDING}" y="{y + number * _LINE}">{escape(line)}</text>'
            for number, line in enumerate(text, 1)
        ]
    total_width = _GAP + max(filled.values(), default=0) * (width + _GAP)
    total_height = max(len(filled), 1) * (height + _GAP)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{total_width}" height="{total_height}" '
        f'font-family="monospace" font-size="12" fill="#111">{_ARROW}{"".join(shapes)}</svg>'
    )


def _shortened(line: str) -> str:
    return line if len(line) <= _LONGEST_LINE else line[: _LONGEST_LINE - 3] + "..."
