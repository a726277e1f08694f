"""`tokensvc tokenizers`: see which tokenizers are installed, and get more."""

import click

from tokensvc.catalog.names import canonical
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
@click.argument("source")
@click.option("--name", help="Store it under this name. A name from `list` makes that family use it.")
@click.option("--revision", help="A branch, tag or commit of the repository.")
def fetch(source: str, name: str | None, revision: str | None) -> None:
    """Download a tokenizer from the Hugging Face Hub.

    SOURCE is a name from `list`, or OWNER/REPOSITORY. It is saved in $TOKENSVC_TOKENIZERS, or else your data folder.
    """
    repository, known_name = find_repository(source)
    path = fetch_tokenizer(repository, name or known_name or canonical(repository), revision)
    click.echo(f"Saved {path.parent.name} to {path}. A running service uses it after a restart.")
