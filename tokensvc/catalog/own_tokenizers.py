"""Find the tokenizer that the user fetched for one model, under the ids that local servers give that model."""

import re

from tokensvc.catalog.names import canonical, without_packaging, without_size
from tokensvc.tokenizing.vocabularies import Vocabulary, fetched_files, known_vocabularies, locate_fetched

# Tuning leaves the vocabulary alone, and Ollama's tags leave it out.
_TUNING = re.compile(r"-(instruct|it|chat)$")
# Those who convert models put the maker before the name, as in `HuggingFaceTB_SmolLM2-135M-Instruct-GGUF`.
_MAKER = re.compile(r"^[A-Za-z0-9-]+_")


def fetched_for(model: str) -> Vocabulary | None:
    if exact := locate_fetched(canonical(model)):
        return exact
    file = re.split(r"[/\\]", model.rstrip("/"))[-1]
    wanted = {_bare(file), _bare(_MAKER.sub("", file))}
    names = [name for name in fetched_files() if name not in known_vocabularies()]
    # Two sizes of one name can have different vocabularies, so only an id with no size takes any.
    same_size = [name for name in names if _bare(name) in wanted]
    any_size = [name for name in names if without_size(_bare(name)) in wanted]
    return next(filter(None, map(locate_fetched, same_size or any_size)), None)


def _bare(model: str) -> str:
    return _TUNING.sub("", without_packaging(canonical(model)))
