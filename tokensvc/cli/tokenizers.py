"""`tokensvc tokenizers`: see which tokenizers are installed, and get more."""

import click

from tokensvc.catalog.names import canonical
from tokensvc.cli.options import database_option, store_to_read
from tokensvc.cli.output import warn
from tokensvc.errors import InvalidInputError
from tokensvc.tokenizing.fetch import fetch as fetch_tokenizer
from tokensvc.tokenizing.fetch import find_repository
from tokensvc.tokenizing.vocabularies import fetched_folder, how_to_get, known_vocabularies, locate


@click.group()
def tokenizers() -> None:
    """List and fetch the models' own tokenizers."""


@tokenizers.command(name="list")
def list_tokenizers() -> None:
    """Show where each tokenizer is, or how to get it."""
    fetched = [folder.name for folder in sorted(fetched_folder().glob("*")) if locate(folder.name)]
    names = dict.fromkeys([*known_vocabularies(), *fetched])
    width = max(map(len, names))
    for name in names:
        found = locate(name)
        click.echo(f"{name:{width}}  " + (f"installed  {found.file}" if found else f"missing    {how_to_get(name)}"))


@tokenizers.command()
@click.argument("source", required=False)
@click.option("--name", help="Store it under this name. A name from `list` makes that family use it.")
@click.option("--revision", help="A branch, tag or commit of the repository.")
@database_option
def fetch(source: str | None, name: str | None, revision: str | None, database: str | None) -> None:
    """Download tokenizers from the Hugging Face Hub.

    SOURCE is a name from `list`, or OWNER/REPOSITORY. Without it, this fetches what your routes need.
    Files are saved in $TOKENSVC_TOKENIZERS, or else your data folder. A running service picks them up.
    """
    if source is not None:
        return _fetch_one(source, name, revision)
    if name or revision:
        raise click.UsageError("--name and --revision need a SOURCE.")
    needed, failed = _needed_by_routes(database), []
    if not needed:
        click.echo("Nothing to fetch for the routes that have reports. For another model, give a name from `list`.")
    for each in needed:
        try:
            _fetch_one(each, None, None)
        except InvalidInputError as error:  # a gated repository must not hold up the others
            warn(f"{each}: {error.cause}")
            failed.append(each)
    if failed:
        raise click.ClickException(f"could not fetch {', '.join(failed)}")
    return None


def _fetch_one(source: str, name: str | None, revision: str | None) -> None:
    repository, known_name = find_repository(source)
    path = fetch_tokenizer(repository, name or known_name or canonical(repository), revision)
    click.echo(f"Saved {path.parent.name} to {path}.")


def _needed_by_routes(database: str | None) -> list[str]:
    """An unknown model's id is never tried as a repository, as it may be private."""
    from tokensvc.catalog.families import UNKNOWN_FAMILY
    from tokensvc.service.calibrations import iter_calibrations
    from tokensvc.storage.routes import RouteKey

    needed = set()
    with store_to_read(database) as store:
        for route in iter_calibrations(store):
            profile = store.routes.get(RouteKey(route.gateway, route.model)).profile
            if profile.tokenizer_to_fetch:
                needed.add(profile.tokenizer_to_fetch)
            elif profile.stand_in and profile.rules.tokenizer == UNKNOWN_FAMILY:
                warn(f"No repository is known for {route.model}. If its weights are open, fetch OWNER/REPOSITORY.")
    return sorted(needed)
