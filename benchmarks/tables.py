"""Markdown tables, and putting them into a page."""

import os
import platform
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import psutil

DOCS = Path(__file__).parent.parent / "docs"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def machine() -> str:
    hardware = f"{os.cpu_count()} cores ({platform.machine()}), {psutil.virtual_memory().total / 2**30:.0f} GiB"
    return f"{hardware}, {platform.system()}, Python {platform.python_version()}"


def fill_in(page: Path, sections: Mapping[str, str]) -> None:
    """Replace what stands between `<!-- name -->` and `<!-- end -->`. The prose around it is left alone."""
    text = page.read_text("utf-8")
    for name, content in sections.items():
        before, opening, rest = text.partition(f"<!-- {name} -->\n")
        if not opening:
            raise LookupError(f"{page} has no section named {name}")
        text = f"{before}{opening}{content}\n{rest[rest.index('<!-- end -->') :]}"
    page.write_text(text, "utf-8")
