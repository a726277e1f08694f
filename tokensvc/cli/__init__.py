"""The `tokensvc` command."""

import io
import sys
from typing import Any

import click

from tokensvc.cli.count import count
from tokensvc.cli.evaluate import evaluate
from tokensvc.cli.importing import import_log
from tokensvc.cli.output import printable
from tokensvc.cli.report import report
from tokensvc.cli.run import run
from tokensvc.cli.serve import serve
from tokensvc.cli.tokenizers import tokenizers
from tokensvc.errors import TokensvcError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A Windows pipe cannot encode every model's name.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except TokensvcError as error:
            raise click.ClickException("\n".join(map(printable, str(error).split("\n")))) from None


@click.group(
    cls=_Commands,
    commands=[serve, run, count, report, import_log, evaluate, tokenizers],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="tokensvc")
def main() -> None:
    """Count a prompt's tokens before you send it, and learn each gateway's real count."""
