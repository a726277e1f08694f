"""What a model's maker documents of its prompt cache."""

import re
from functools import cache, lru_cache
from typing import Any

import msgspec
from msgspec import Struct

from tokensvc.catalog.data import read_toml
from tokensvc.catalog.names import resolved


class CacheRules(Struct, frozen=True):
    """`caching.toml` explains the fields."""

    min_tokens: int = 0
    lifetime_minutes: int | None = None
    lookback_blocks: int | None = None
    needs_marks: bool = False


@lru_cache(1024)
def cache_rules(model: str) -> CacheRules:
    name = resolved(model)
    matching = [rule for rule in reversed(_rules()) if re.match(rule["models"], name)]
    return msgspec.convert({key: value for rule in matching for key, value in rule.items()}, CacheRules)


@cache
def _rules() -> list[dict[str, Any]]:
    return list(read_toml("caching.toml")["rule"])
