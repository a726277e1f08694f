import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

from click.testing import CliRunner

from tests.prompts import chat
from tokensvc.cli import main


def run(*arguments, stdin=None):
    """In this process, which saves a second of imports. Any exception but an exit fails the test."""
    return CliRunner().invoke(main, list(map(str, arguments)), input=stdin, catch_exceptions=False)


def on_a_terminal(*arguments):
    """All that an 80-column terminal receives."""
    screen, terminal = pty.openpty()
    command, env = [sys.executable, "-m", "tokensvc", *arguments], {**os.environ, "TERM": "xterm", "COLUMNS": "80"}
    shown = b""
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=env):
        os.close(terminal)
        with suppress(OSError), os.fdopen(screen, "rb", buffering=0) as output:
            while chunk := output.read(4096):
                shown += chunk
    return shown.decode()


def call(size, extra=0, **fields):
    """A logged call whose gateway counted `extra` more tokens than OpenAI would."""
    usage = {"prompt_tokens": size + 7 + extra}
    return {"model": "gpt-4o", "request": chat(size, seed=size), "usage": usage, **fields}


def lines(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
