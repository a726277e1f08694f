"""Options that several commands share."""

from typing import BinaryIO

import click

database_option = click.option(
    "--database",
    metavar="URL_OR_PATH",
    envvar="TOKENSVC_DATABASE",
    show_envvar=True,
    help="A SQLite file or a postgresql:// URL. By default, a file in your data folder.",
)
log_argument = click.argument("file", type=click.File("rb"))
log_model_option = click.option("--model", "-m", help="Take every line for this model, whatever it names.")
log_gateway_option = click.option("--gateway", "-g", help="Take every line for this gateway, whatever it names.")


def name_of(file: BinaryIO) -> str:
    return click.format_filename(getattr(file, "name", "<stdin>"))
