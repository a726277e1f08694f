"""What it costs to send tokens again that the prompt cache held, at the list prices in genai-prices."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING

from tokensvc.catalog.names import canonical, is_local

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider


def reread_cost(
    model: str, gateway: str, at: int, *, prompt_tokens: int, reread_tokens: int, written_tokens: int, for_an_hour: bool
) -> tuple[float, str] | tuple[None, None]:
    """US dollars beyond the price of a cache read, and whose price that is. Some prices rise with `prompt_tokens`."""
    from genai_prices import Usage

    listed = _listed(model, gateway)
    if listed is None:
        return None, None
    provider, info = listed
    price = info.get_prices(datetime.fromtimestamp(at / 1000, UTC))
    if price.cache_read_mtok is None:
        return None, None
    long_writes = written_tokens if for_an_hour else 0
    paid = Usage(input_tokens=prompt_tokens, cache_write_tokens=written_tokens, cache_write_1h_tokens=long_writes)
    if_cached = Usage(input_tokens=prompt_tokens, cache_read_tokens=reread_tokens)
    extra = float(price.calc_price(paid)["total_price"] - price.calc_price(if_cached)["total_price"])
    # A few listed prices put a read above a write, which cannot be what is billed.
    return (extra, provider.name) if extra >= 0 else (None, None)


def _listed(model: str, gateway: str) -> "tuple[Provider, ModelInfo] | None":
    """By the provider that the gateway's label names, or else by the model's maker.

    The package's own look-up remembers every name, so it is not used.
    """
    from genai_prices.data import providers

    if is_local(model, gateway):
        return None
    names = (model.lower(), model.lower().rpartition("/")[2], canonical(model))
    named = (provider for provider in providers if provider.id == gateway.lower())
    makers = (each for each in providers if each.model_match and any(map(each.model_match.is_match, names)))
    found = ((each, each.find_model(name, all_providers=providers)) for each in (*named, *makers) for name in names)
    return next(((provider, info) for provider, info in found if info), None)
