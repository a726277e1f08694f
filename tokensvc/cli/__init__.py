"""The `tokensvc` command."""

from typing import Any

import click

from tokensvc.cli.count import count
from tokensvc.cli.serve import serve
from tokensvc.cli.tokenizers import tokenizers
from tokensvc.errors import TokensvcError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except TokensvcError as error:
            raise click.ClickException(str(error)) from None


@click.group(
    cls=_Commands, commands=[serve, count, tokenizers], context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(package_name="tokensvc")
def main() -> None:
    """Count a prompt's tokens before you send it, and learn each gateway's real count."""
