"""Options that several commands share."""

import click

database_option = click.option(
    "--database",
    metavar="URL_OR_PATH",
    envvar="TOKENSVC_DATABASE",
    show_envvar=True,
    help="A SQLite file or a postgresql:// URL. By default, a file in your data folder.",
)
