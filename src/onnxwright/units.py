"""Numbers and tables as people read them."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from onnxwright.serde import printable


def amount(count: int, unit: str) -> str:
    for prefix, size in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {prefix}{unit}"
    return f"{count} {unit}"


def file_size(count: int) -> str:
    return amount(count, "B")


def duration(seconds: float) -> str:
    return f"{1000 * seconds:.3g} ms" if seconds < 0.999 else f"{seconds:.2f} s"


def table(header: Sequence[str], rows: Sequence[Sequence[object]], left: Collection[int] = (0,)) -> list[str]:
    """Its lines. The columns `left` are aligned to the left, and the others to the right. An empty row is a rule."""
    cells = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(len(row[column]) for row in cells if row) for column in range(len(header))]
    lines = []
    for row in cells:
        padded = [cell.ljust(widths[i]) if i in left else cell.rjust(widths[i]) for i, cell in enumerate(row)]
        lines.append("  ".join(padded or ["-" * width for width in widths]).rstrip())
    return lines
