"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from tokensvc.cli.output import warn

if TYPE_CHECKING:
    from tokensvc.service.store import Store

database_option = click.option(
    "--database",
    metavar="URL_OR_PATH",
    envvar="TOKENSVC_DATABASE",
    show_envvar=True,
    help="A SQLite file or a postgresql:// URL. By default, a file in your data folder.",
)
fit_option = click.option(
    "--fit/--no-fit",
    default=True,
    envvar="TOKENSVC_FIT",
    show_envvar=True,
    show_default=True,
    help="Shorten an agent's call that is too long for its gateway, and send it again.",
)
translate_errors_option = click.option(
    "--translate-errors/--no-translate-errors",
    default=True,
    show_default=True,
    envvar="TOKENSVC_TRANSLATE_ERRORS",
    show_envvar=True,
    help="Return a gateway's overflow error in the provider's wording, which agents recognise.",
)
log_argument = click.argument("paths", nargs=-1, type=click.Path(exists=True, allow_dash=True))
log_model_option = click.option("--model", "-m", help="Take every line for this model, whatever it names.")
log_gateway_option = click.option("--gateway", "-g", help="Take every line for this gateway, whatever it names.")


def name_of(file: BinaryIO) -> str:
    return click.format_filename(getattr(file, "name", "<stdin>"))


def store_to_read(database: str | None) -> "Store":
    """Reading creates no SQLite file, so that a mistyped path does not pass for a database with nothing in it."""
    from tokensvc.service.store import Store
    from tokensvc.storage.connections import database_url, is_in_memory

    url = database_url(database)
    if url.drivername == "sqlite" and not is_in_memory(url) and _is_absent(Path(str(url.database))):
        if database:
            warn(f"There is no database at {url.database}, so nothing has been learned.")
        return Store(":memory:")
    return Store(database)


def _is_absent(path: Path) -> bool:
    try:
        path.stat()
    except OSError as error:  # opening it will name any other trouble
        return isinstance(error, FileNotFoundError)
    return False
