"""Context windows: the most used models' from `data/limits.toml`, all others from genai-prices."""

import re
from datetime import date
from functools import cache
from statistics import median_low

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tokensvc.catalog.data import read_toml
from tokensvc.catalog.listed import listings
from tokensvc.catalog.names import is_local, resolved, stated_window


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
    gateway: str = ""  # for a host of others' models: searched in the gateway's label and the id as written


def find_limits(model: str, gateway: str) -> ModelLimits:
    window = stated_window(model)
    if hosted := _hosted_limits(model, gateway):
        # Such a host keeps the same room for the reply in a longer window.
        reply = (hosted.window or 0) - (hosted.input or 0)
        return replace(hosted, window=window, input=max(window - reply, window // 2)) if window else hosted
    limits = _served_limits(model, gateway)
    if window:
        return replace(limits, window=window, input=limits.input and min(limits.input, window))
    return limits


def find_rule(name: str) -> tuple[str, ModelLimits] | None:
    """The maker's name and the rule for a canonical id."""
    rules = ((maker, rule) for maker, table in makers().items() if not table.gateway for rule in table.limits)
    return next(((maker, rule) for maker, rule in rules if re.search(rule.match, name)), None)


def listed_windows(name: str) -> dict[str, int]:
    """What genai-prices has for a canonical id, by provider."""
    for group in listings(name):
        # Of a provider's several entries, the smallest window is the one that stays in the dict.
        windows = [(each.model.context_window, each.provider.id) for each in group if each.model.context_window]
        if windows:
            return {provider: window for window, provider in sorted(windows, reverse=True)}
    return {}


@cache
def makers() -> dict[str, Maker]:
    return msgspec.convert(read_toml("limits.toml"), dict[str, Maker])


def _hosted_limits(model: str, gateway: str) -> ModelLimits | None:
    name, written = resolved(model), f"{gateway} {model}".lower()
    hosts = (host for host in makers().values() if host.gateway and re.search(host.gateway, written))
    return next((rule for host in hosts for rule in host.limits if re.search(rule.match, name)), None)


def is_closed(model: str) -> bool:
    """Nobody can run such a model at home. Behind a local label, it can only be a proxy's."""
    maker, rule = find_rule(resolved(model)) or ("", None)
    return rule is not None and not makers()[maker].open_weights


def _served_limits(model: str, gateway: str) -> ModelLimits:
    name = resolved(model)
    maker, rule = find_rule(name) or ("", None)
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
