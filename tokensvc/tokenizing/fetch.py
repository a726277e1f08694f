"""Download a tokenizer from a model hub. Counting itself never uses the network."""

import tempfile
from pathlib import Path

from tokensvc.errors import InvalidInputError
from tokensvc.tokenizing import engines
from tokensvc.tokenizing.vocabularies import (
    TOKENIZER_FILE,
    VALID_NAME,
    Vocabulary,
    fetched_folder,
    from_hub_file,
    hub_file_of,
    known_vocabularies,
)


def find_repository(source: str) -> tuple[str, str | None]:
    """The repository that `source` names, and the known tokenizer that it holds, if any."""
    hubs = {known.name: known.hub for known in known_vocabularies().values() if known.hub}
    repository = hubs.get(source.lower(), source)
    if "/" not in repository:
        raise InvalidInputError("source", f"expected OWNER/REPOSITORY or one of {', '.join(hubs)}")
    return repository, next((name for name, hub in hubs.items() if hub.lower() == repository.lower()), None)


def fetch(repository: str, name: str, revision: str | None = None) -> Path:
    """Store a repository's tokenizer under `name`, and give its path. A failure changes nothing."""
    name = name.lower()
    if not VALID_NAME.fullmatch(name):
        raise InvalidInputError("name", "may hold only letters, digits, dots, hyphens and underscores")
    # Only the maker's own repository is known to lack a tokenizer.json.
    file = hub_file_of(name) if find_repository(repository)[1] == name else TOKENIZER_FILE
    target = fetched_folder() / name / file
    try:
        fetched_folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=fetched_folder(), prefix=".") as scratch:
            download = _download(repository, file, revision, scratch)
            engines.load(from_hub_file(name, download) or Vocabulary(name, file=str(download)))
            target.parent.mkdir(exist_ok=True)
            return download.replace(target)
    except OSError as error:
        raise InvalidInputError("TOKENSVC_TOKENIZERS", f"cannot write {target}: {error.strerror}") from error


def _download(repository: str, file: str, revision: str | None, folder: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, file, revision=revision, local_dir=folder))
    except Exception as error:  # the hub's client raises the errors of whichever HTTP library it uses
        raise InvalidInputError(
            "source",
            f"cannot download {file} from {repository}. If the repository is gated, accept its licence "
            f"on the hub and set HF_TOKEN. The hub's client said: {error}",
        ) from error
