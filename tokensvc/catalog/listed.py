"""Find a model in genai-prices, under any of the names that its hosts give it."""

import re
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from tokensvc.catalog.names import canonical, shorter_names, without_size

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

_HUGE = re.compile(r"-(\d{3,}b|\d+t)\b")


class Listed(NamedTuple):
    provider: "Provider"
    model: "ModelInfo"


class _Index(NamedTuple):
    exact: dict[str, list[Listed]]
    shortened: dict[str, list[Listed]]
    sizeless: dict[str, list[Listed]]


def listings(name: str, any_size: bool = True) -> list[list[Listed]]:
    """Groups of entries for a canonical id, the closest first. An id with a size never finds another size.
    One with none finds every size, if `any_size` allows it."""
    index, names = _index(), shorter_names(name)
    groups = [table.get(each) for each in names for table in (index.exact, index.shortened)]
    if (bare := without_size(name)) == names[-1]:
        groups.append(index.sizeless.get(bare) if any_size else None)
    elif _HUGE.search(name):
        # Ollama's tags add the size to a model that is listed with none, as in `deepseek-v3.1:671b`. A smaller size
        # is a distilled model.
        groups += [table.get(bare) for table in (index.exact, index.shortened) if bare not in index.sizeless]
    return list(filter(None, groups))


@cache
def _index() -> _Index:
    """The package's own look-up remembers every name, so it is not used."""
    from genai_prices.data import providers

    index = _Index({}, {}, {})
    for provider in providers:
        for model in provider.models:
            entry = Listed(provider, model)
            name, *shorter = names = shorter_names(canonical(model.id))
            index.exact.setdefault(name, []).append(entry)
            for each in shorter:
                index.shortened.setdefault(each, []).append(entry)
            if (bare := without_size(name)) != names[-1]:
                index.sizeless.setdefault(bare, []).append(entry)
    return index
