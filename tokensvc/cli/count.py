"""`tokensvc count`."""

import json
import re
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, BinaryIO

import click
import msgspec

from tokensvc.cli.options import database_option, name_of, store_to_read
from tokensvc.cli.output import percent, print_table, printable, warn
from tokensvc.errors import InvalidInputError
from tokensvc.formats.registry import REQUEST_KEYS, is_message_list, is_request
from tokensvc.logs.files import read_text

if TYPE_CHECKING:
    from tokensvc.schemas.replies import Count

_TELLING_KEYS = "|".join(map(re.escape, (*REQUEST_KEYS, "request")))
# Perhaps under a comment or a Markdown fence.
_LIKE_A_REQUEST = re.compile(
    rf'\s*(?:(?:```|//|#)[^\n]*\n\s*)?(?:\{{.*?"(?:{_TELLING_KEYS})|\[\s*\{{.*?"role)"\s*:', re.DOTALL
)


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
    """Count FILES, or standard input. A JSON body or list of messages is a request, and anything else is text."""
    from tokensvc.service import counting

    with store_to_read(database) as store:
        for number, file in enumerate(files or (sys.stdin.buffer,)):
            name = name_of(file)
            text = read_text(file, name)
            fields = {"text": text} if as_text else _subject(text, name)
            fields |= {key: value for key, value in (("model", model), ("gateway", gateway)) if value}
            try:
                result = counting.count(store, {**fields, "detail": True})
            except InvalidInputError as error:
                is_unnamed = error.field == "model" and error.cause.startswith("is required")
                cause = "--model is required, as the input names none" if is_unnamed else str(error)
                raise InvalidInputError(name, cause) from None
            if as_json:
                click.echo(msgspec.json.encode(result))
                continue
            click.secho(("\n" if number else "") + printable(name), bold=True)
            print_table(("part", "tokens", "share"), _rows(result), words=("part",))
            click.echo(f"\n{printable(_verdict(result))}")
            for warning in result.warnings:
                warn(f"{name}: {warning}")


def _subject(text: str, name: str) -> dict[str, Any]:
    try:
        body = json.loads(text)
    except (ValueError, RecursionError) as error:
        if _LIKE_A_REQUEST.match(text):
            cause = f"looks like a request but is not valid JSON ({error}); mend it, or pass --text"
            raise InvalidInputError(name, cause) from None
        body = None
    if is_message_list(body):
        return {"request": body}
    return body if isinstance(body, dict) and ("request" in body or is_request(body)) else {"text": text}


def _rows(result: "Count") -> Iterator[tuple[str, str, str]]:
    parts = [("text", result.estimate)]
    if detail := result.detail:
        shares = {
            "tools": [(f"  {tool.name}", tool.tokens) for tool in detail.tools],
            "messages": [
                (f"  {each.role}" if each.index is None else f"  {each.index} {each.role}", each.tokens)
                for each in detail.messages
            ],
        }
        sections = msgspec.structs.asdict(result.breakdown).items()
        parts = [row for name, tokens in sections if tokens for row in ((name, tokens), *shares.get(name, ()))]
    for name, tokens in (*parts, ("estimate", result.estimate)):
        yield name, f"{tokens:,}", percent(tokens / result.estimate if result.estimate else None)


def _verdict(result: "Count") -> str:
    budget = f"Budget {result.tokens:,} tokens ({result.basis}, {result.tokenizer})."
    if result.max_input_tokens is None:
        return f"{budget} No limit is known."
    return f"{budget} That {'fits' if result.fits else 'is over'} the limit of {result.max_input_tokens:,}."
