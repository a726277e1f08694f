"""What calls and cache misses cost, at the list prices in genai-prices."""

from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from tokensvc.catalog.listed import Listed, listings
from tokensvc.catalog.names import canonical, is_local, is_local_ollama
from tokensvc.catalog.windows import is_closed

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice


class Billed(NamedTuple):
    """A call's tokens. Reads and writes are part of the prompt, and the writes for an hour are part of the writes."""

    prompt: int
    output: int = 0
    cache_reads: int = 0
    cache_writes: int = 0
    hour_writes: int = 0


def call_cost(model: str, gateway: str, at: int, tokens: Billed) -> float | None:
    """In US dollars. None for a local or unlisted model."""
    listed = _listed(model, gateway)
    return None if listed is None else _total(_price_at(listed[1], at), tokens)


def reread_cost(model: str, gateway: str, at: int, paid: Billed, reread: int) -> tuple[float, str] | tuple[None, None]:
    """The US dollars that reading `reread` more tokens from the cache would have saved, and whose price that is."""
    listed = _listed(model, gateway)
    if listed is None or (price := _price_at(listed[1], at)).cache_read_mtok is None:
        return None, None
    # What was not read comes first in the prompt, and so do the writes for an hour.
    if_cached = paid._replace(
        cache_reads=paid.cache_reads + reread,
        cache_writes=max(0, paid.cache_writes - reread),
        hour_writes=max(0, paid.hour_writes - reread),
    )
    extra = _total(price, paid) - _total(price, if_cached)
    # A few listed prices put a read above a write, which cannot be what is billed.
    return (extra, listed[0].name) if extra >= 0 else (None, None)


def _price_at(model: "ModelInfo", at: int) -> "ModelPrice":
    return model.get_prices(datetime.fromtimestamp(at / 1000, UTC))


def _total(price: "ModelPrice", tokens: Billed) -> float:
    from genai_prices import Usage

    # The package refuses parts that exceed their whole, and gateways do report such figures.
    usage = Usage(
        input_tokens=max(tokens.prompt, tokens.cache_reads + tokens.cache_writes),
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_reads,
        cache_write_tokens=tokens.cache_writes,
        cache_write_1h_tokens=min(tokens.hour_writes, tokens.cache_writes),
    )
    return float(price.calc_price(usage)["total_price"])


@lru_cache(1024)
def _listed(model: str, gateway: str) -> Listed | None:
    """By the provider that the gateway's label names, or else by the model's maker, or else by its median host.

    The package's own look-up remembers every name, so it is not used.
    """
    from genai_prices.data import providers

    # Ollama's users give a local model a closed one's name, for tools that know no other.
    if is_local_ollama(model, gateway) or (is_local(model, gateway) and not is_closed(model)):
        return None
    names = (model.lower(), model.lower().rpartition("/")[2], canonical(model))
    named = [provider for provider in providers if provider.id == gateway.lower()]
    makers = [each for each in providers if each.model_match and any(map(each.model_match.is_match, names))]
    # A free tier is no list price.
    groups = (list(filter(_input_price, group)) for group in listings(canonical(model), any_size=False))
    hosts: list[Listed] = next(filter(None, groups), [])
    for provider in (*named, *makers):
        if info := next(filter(None, (provider.find_model(name, all_providers=providers) for name in names)), None):
            return Listed(provider, info)
        if hosted := next((each for each in hosts if each.provider is provider), None):
            return hosted
    return sorted(hosts, key=_input_price)[(len(hosts) - 1) // 2] if hosts else None


def _input_price(listed: Listed) -> float:
    prices = listed.model.prices
    return _total(prices[-1].prices if isinstance(prices, list) else prices, Billed(1_000))
