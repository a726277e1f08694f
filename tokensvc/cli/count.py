"""`tokensvc count`."""

import json
import sys
from typing import Any, BinaryIO

import click
import msgspec

from tokensvc.cli.files import decode_text
from tokensvc.cli.options import database_option
from tokensvc.errors import InvalidInputError

_REQUEST_KEYS = {"messages", "input", "contents", "request"}


@click.command()
@click.argument("files", nargs=-1, type=click.File("rb"))
@click.option("--model", "-m", help="Needed unless the request names its model.")
@click.option("--gateway", "-g", help="The gateway whose calibration applies.")
@click.option("--text", "as_text", is_flag=True, help="Count a JSON request as plain text.")
@click.option("--json", "as_json", is_flag=True, help="Print each whole reply as one line of JSON.")
@database_option
def count(
    files: tuple[BinaryIO, ...],
    model: str | None,
    gateway: str | None,
    as_text: bool,
    as_json: bool,
    database: str | None,
) -> None:
    """Count FILES, or standard input. A provider's JSON body is counted as a request, and anything else as text."""
    from tokensvc.service import TokenService

    with TokenService(database) as service:
        for file in files or (sys.stdin.buffer,):
            name = click.format_filename(getattr(file, "name", "-"))
            fields = _subject(decode_text(file.read(), name), as_text)
            fields |= {key: value for key, value in (("model", model), ("gateway", gateway)) if value}
            try:
                result = service.count(**fields)
            except InvalidInputError as error:
                cause = (
                    "--model is required, as the input names none" if error.field == "model" and not model else error
                )
                raise click.ClickException(f"{name}: {cause}") from None
            if as_json:
                click.echo(msgspec.json.encode(result))
                continue
            click.echo(f"{result.tokens}\t{name}")
            for warning in result.warnings:
                click.echo(f"{name}: {warning}", err=True)


def _subject(text: str, as_text: bool) -> dict[str, Any]:
    try:
        body = None if as_text else json.loads(text)
    except (ValueError, RecursionError):
        body = None
    return body if isinstance(body, dict) and body.keys() & _REQUEST_KEYS else {"text": text}
