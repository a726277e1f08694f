"""Print for a terminal. Whatever came from users stays text: neither Rich's markup nor an escape code."""

import csv
import io
import shutil
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence

import click

# Narrower than this, a table would be all line breaks, so it is left to the terminal to wrap it.
_MIN_WIDTH = 80
_UNLIMITED_WIDTH = 10_000
_FORMULA_STARTS = ("=", "+", "-", "@")


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def warn(text: str) -> None:
    print(printable(text), file=sys.stderr)


def percent(share: float | None, digits: int = 1) -> str:
    return "-" if share is None else f"{share:.{digits}%}"


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], words: Collection[str], spare: Sequence[str] = ()
) -> None:
    """Columns in `words` are set left and may fold. Those in `spare` go, in order, while a terminal is too narrow."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    cells = [{name: Text(printable(cell)) for name, cell in zip(header, row, strict=True)} for row in rows]
    width = max(shutil.get_terminal_size().columns, _MIN_WIDTH) if sys.stdout.isatty() else _UNLIMITED_WIDTH
    console = Console(width=width)
    for dropped in range(len(spare) + 1):
        left_out = spare[:dropped]
        kept = [name for name in header if name not in left_out]
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for name in kept:
            is_figure = name not in words
            table.add_column(name, justify="right" if is_figure else "left", no_wrap=is_figure, overflow="fold")
        for row_cells in cells:
            table.add_row(*(row_cells[name] for name in kept))
        if console.measure(table, options=console.options.update_width(_UNLIMITED_WIDTH)).maximum <= width:
            break
    with console.capture() as drawn:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in drawn.get().splitlines()))
    if left_out:
        click.echo(f"A wider terminal, or a pipe, also shows: {', '.join(left_out)}.".replace("\n", " "))


def print_csv(header: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows([header, *([_inert(row[name]) for name in header] for row in rows)])
    click.echo(text.getvalue().encode(), nl=False)


def _inert(cell: object) -> object:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(cell, str):
        return cell
    # Where the list separator is a semicolon, a spreadsheet starts a new cell after each one.
    pieces = printable(cell).split(";")
    return ";".join(f"'{piece}" if piece.lstrip(' "').startswith(_FORMULA_STARTS) else piece for piece in pieces)
