"""Formatting of results as Markdown, and their insertion into the pages in docs/."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
DOCS_DIRECTORY = REPOSITORY_ROOT / "docs"
GEOMETRIC_MEAN_LABEL = "**Geometric mean**"


def format_number(value: float | None) -> str:
    """Format `value` with at least three significant digits and no exponent.

    None and non-finite values become a dash.
    """
    if value is None or not math.isfinite(value):
        return "–"
    decimal_count = max(0, 2 - math.floor(math.log10(abs(value) or 1)))
    return f"{value:,.{decimal_count}f}"


def format_speedup(speedup: float) -> str:
    return f"{format_number(speedup)}x"


def format_time_and_speedup(seconds: float, baseline_seconds: float, scale: float = 1) -> str:
    """Format `seconds * scale`, followed in parentheses by the speedup over `baseline_seconds`."""
    return f"{format_number(seconds * scale)} ({format_speedup(baseline_seconds / seconds)})"


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def write_section(name: str, text: str) -> None:
    """Replace the text between the two `<!-- name -->` markers, in the page that has them."""
    marker = f"<!-- {name} -->"
    pages = [page for page in DOCS_DIRECTORY.glob("*.md") if marker in page.read_text("utf-8")]
    if len(pages) != 1:
        raise ValueError(
            f"exactly one page in {DOCS_DIRECTORY} must contain {marker}, "
            f"got {[page.name for page in pages]}"
        )
    before, _, after = pages[0].read_text("utf-8").split(marker)
    pages[0].write_text(f"{before}{marker}\n{text}\n{marker}{after}", "utf-8")


def report_sections(sections: Mapping[str, str], should_write: bool) -> None:
    """Print the text of each named section, and write it to docs/ if `should_write` is true."""
    for text in sections.values():
        print(f"\n{text}")
    if should_write:
        for name, text in sections.items():
            write_section(name, text)
