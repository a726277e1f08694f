import json

from click.testing import CliRunner

from tests.prompts import chat
from tokensvc.cli import main


def run(*arguments, stdin=None):
    """In this process, which saves a second of imports. Any exception but an exit fails the test."""
    return CliRunner().invoke(main, list(map(str, arguments)), input=stdin, catch_exceptions=False)


def call(size, extra=0, **fields):
    """A logged call whose gateway counted `extra` more tokens than OpenAI would."""
    usage = {"prompt_tokens": size + 7 + extra}
    return {"model": "gpt-4o", "request": chat(size, seed=size), "usage": usage, **fields}


def lines(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
