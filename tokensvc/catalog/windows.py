"""Context windows: the most used models' from `data/limits.toml`, all others from genai-prices."""

import re
from datetime import date
from functools import cache
from statistics import median_low

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tokensvc.catalog.data import read_toml
from tokensvc.catalog.names import canonical, is_local, resolved, stated_window

# Endings that name a release or a packaging of a model, and leave its window alone.
_VARIANT = re.compile(
    r"-(latest|preview|exp|free|cloud|thinking|instruct|it|fp\d+|q\d\w*|v\d|\d{4}|\d{8}|\d\d-\d\d|0)$"
)


class ModelLimits(Struct, frozen=True, forbid_unknown_fields=True):
    window: int | None = None
    input: int | None = None
    shared: bool = True
    match: str = ""
    note: str = ""


class Maker(Struct, frozen=True, forbid_unknown_fields=True):
    source: str
    checked: date
    limits: list[ModelLimits]
    open_weights: bool = False


def find_limits(model: str, gateway: str) -> ModelLimits:
    limits = _served_limits(model, gateway)
    if window := stated_window(model):
        return replace(limits, window=window, input=limits.input and min(limits.input, window))
    return limits


def find_rule(name: str) -> tuple[str, ModelLimits] | None:
    """The maker's name and the rule for a canonical id."""
    rules = ((maker, rule) for maker, table in makers().items() for rule in table.limits)
    return next(((maker, rule) for maker, rule in rules if re.search(rule.match, name)), None)


def listed_windows(name: str) -> dict[str, int]:
    """What genai-prices has for a canonical id, by provider."""
    windows = _genai_prices()
    while name not in windows and (variant := _VARIANT.search(name)):
        name = name[: variant.start()]
    return windows.get(name, {})


@cache
def makers() -> dict[str, Maker]:
    return msgspec.convert(read_toml("limits.toml"), dict[str, Maker])


def _served_limits(model: str, gateway: str) -> ModelLimits:
    name = resolved(model)
    maker, rule = find_rule(name) or ("", None)
    # Behind a local label, a closed model can only be a proxy's, so its maker's limits hold.
    if rule and not makers()[maker].open_weights:
        return rule
    if is_local(model, gateway):
        return ModelLimits()
    if rule and gateway in (maker, "default"):
        return rule
    listed = listed_windows(name)
    if gateway in listed:
        return ModelLimits(listed[gateway])
    return rule or ModelLimits(median_low(listed.values()) if listed else None)


@cache
def _genai_prices() -> dict[str, dict[str, int]]:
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
