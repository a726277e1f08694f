"""Score the error reader on labelled error bodies: `python -m benchmarks.errors FILE.jsonl`.

Each line has `body`, `status` and `expect`, which holds the first five fields of a `/feedback/error` reply.
"""

import json
from collections import Counter
from typing import TextIO

import click

from tokensvc.feedback import read_error


@click.command(help=__doc__)
@click.argument("file", type=click.File(encoding="utf-8-sig"))
def main(file: TextIO) -> None:
    rows: Counter[str] = Counter()
    right: Counter[str] = Counter()
    for number, line in enumerate(file, 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
            expected, kind = row["expect"], row["expect"]["kind"]
            reading = read_error(row["body"], row.get("status"))
            wrong = {name: getattr(reading, name) for name in expected if getattr(reading, name) != expected[name]}
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise click.ClickException(f"line {number} is not a labelled error body: {error!r}") from error
        rows[kind] += 1
        right[kind] += not wrong
        for name, value in wrong.items():
            click.echo(f"{row.get('id', f'line {number}')}: {name} is {value}, expected {expected[name]}")
    if not rows:
        raise click.ClickException("the file has no rows")
    for kind, count in rows.most_common():
        click.echo(f"{kind:<18} {right[kind]:>4} of {count}")
    click.echo(f"{'all':<18} {right.total():>4} of {rows.total()}")
    raise SystemExit(0 if right == rows else 1)


if __name__ == "__main__":
    main()
