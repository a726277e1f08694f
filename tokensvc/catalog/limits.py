"""Context windows: the best-known models from `data/limits.toml`, all others from genai-prices."""

import re
from functools import cache
from statistics import median_low

import msgspec
from msgspec import Struct

from tokensvc.catalog.names import canonical
from tokensvc.catalog.resources import read_toml

# Endings that name a release or a packaging of a model, and leave its window alone.
_VARIANT = re.compile(r"-(latest|preview|exp|free|thinking|instruct|it|fp\d+|q\d\w*|v\d|\d{4}|\d{8}|\d\d-\d\d|0)$")


class Limits(Struct, frozen=True, forbid_unknown_fields=True):
    window: int | None = None
    input: int | None = None
    shared: bool = True
    match: str = ""


def find_limits(name: str, gateway: str) -> Limits:
    for limits in _rules():
        if re.search(limits.match, name):
            return limits
    windows = _listed_windows()
    while name not in windows and (variant := _VARIANT.search(name)):
        name = name[: variant.start()]
    if by_provider := windows.get(name):
        return Limits(by_provider.get(gateway) or median_low(by_provider.values()))
    return Limits()


@cache
def _rules() -> list[Limits]:
    return msgspec.convert(read_toml("limits.toml")["limits"], list[Limits])


@cache
def _listed_windows() -> dict[str, dict[str, int]]:
    """Windows by canonical id and provider. The package's own look-up remembers every name, so it is not used."""
    from genai_prices.data import providers

    exact: dict[str, dict[str, int]] = {}
    shortened: dict[str, dict[str, int]] = {}
    for provider in providers:
        for model in provider.models:
            if model.context_window:
                name = canonical(model.id)
                exact.setdefault(name, {})[provider.id] = model.context_window
                while variant := _VARIANT.search(name):
                    name = name[: variant.start()]
                    shortened.setdefault(name, {})[provider.id] = model.context_window
    return shortened | exact
