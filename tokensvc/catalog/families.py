"""Families of models that count alike. `data/families.toml` holds the facts."""

import re
from functools import cache
from typing import Any, Literal

import msgspec
from msgspec import Struct

from tokensvc.catalog.data import read_toml
from tokensvc.catalog.names import canonical, resolved

UNKNOWN_FAMILY = "unknown"


class TileRule(Struct, frozen=True, tag="tiles", forbid_unknown_fields=True):
    """OpenAI's older models: a base price, and a price for each 512-pixel tile."""

    base: int
    tile: int


class PatchRule(Struct, frozen=True, tag="patches", forbid_unknown_fields=True):
    """One token for each square patch, after shrinking to an edge and a patch budget."""

    patch: int
    limits: dict[str, tuple[int, int]]  # detail -> (longest edge, patches); "auto" serves any other detail
    multiplier: float = 1
    per_row: int = 0


class FlatRule(Struct, frozen=True, tag="flat", forbid_unknown_fields=True):
    """A price by detail, whatever the size."""

    tokens: dict[str, int]


class CropRule(Struct, frozen=True, tag="crops", forbid_unknown_fields=True):
    """Gemini 2: the whole image, and crops of it when it is large."""

    tile: int
    small_edge: int


ImageRule = TileRule | PatchRule | FlatRule | CropRule


class PdfRule(Struct, frozen=True, forbid_unknown_fields=True):
    page: int  # tokens for each page's picture
    text: bool  # the extracted text is charged too
    pictured_in: tuple[str, ...] = ()  # the only formats in which pages are sent as pictures; all when empty


class VideoRule(Struct, frozen=True, forbid_unknown_fields=True):
    second: dict[str, int]  # detail -> tokens for a second of one frame and its sound; "auto" serves any other detail
    error: float  # as a share


class Family(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    lineage: tuple[str, ...]  # from the root down to this family
    tokenizer: str
    template: str  # how tools, schemas and calls are written into the prompt
    reasoning: Literal["all", "turn", "with-tools", "none"]  # which earlier reasoning stays in the prompt
    encrypted_rate: float  # tokens for each character of encrypted reasoning
    encrypted_envelope: int  # characters of it that hold no reasoning
    audio_rate: float  # tokens for each second
    image: ImageRule
    pdf: PdfRule
    video: VideoRule
    framing: dict[str, float]  # published weights, which fitted priors then adjust
    builtin_tools: dict[str, int]  # tokens for a provider's own tool, by the start of its type
    exact_formats: tuple[str, ...]  # formats in which plain messages are known to the token
    shows_schema: bool = True  # a response schema is written into the prompt, not only enforced while decoding
    shows_forbidden_tools: bool = True  # tools stay in the prompt when the request forbids calling them
    think_tags: bool = False  # a reply may open with its reasoning, between <think> tags
    thinks: bool = False  # reasoning is on unless the request turns it off
    verified_turns: bool = False  # the maker's renderer confirms what each turn costs, so no fit changes that
    also_counted_as: tuple[str, ...] = ()  # families that hold how some servers count this one
    match: str = ""  # searched in the canonical id
    gateway: str = ""  # searched in the gateway's label and the id as written


@cache
def families() -> dict[str, Family]:
    tables: dict[str, dict[str, Any]] = {}
    for name, table in read_toml("families.toml").items():
        base = tables[table.pop("base")] if "base" in table else {}
        tables[name] = {
            **base,
            "match": "",
            "gateway": "",
            **table,
            "name": name,
            "lineage": (*base.get("lineage", ()), name),
            "framing": base.get("framing", {}) | table.get("framing", {}),
        }
    return msgspec.convert(tables, dict[str, Family])


def family_of(model: str, gateway: str) -> Family:
    """The last family that matches, as the file goes from the general to the particular."""
    name, written = resolved(model), f"{gateway} {model}".lower()
    for family in reversed(families().values()):
        if family.match and re.search(family.match, name) and re.search(family.gateway, written):
            return family
    return families()[UNKNOWN_FAMILY]


def other_families(family: Family, model: str, gateway: str) -> list[Family]:
    """Those that a gateway may count this id by instead: other members of an alias's line, or another markup."""
    name = canonical(model)
    members = [member for alias, line in _lines().items() if re.fullmatch(alias, name) for member in line]
    others = [*(family_of(member, gateway) for member in members), *map(families().__getitem__, family.also_counted_as)]
    return list({other.name: other for other in others if other is not family}.values())


@cache
def _lines() -> dict[str, list[str]]:
    return read_toml("lines.toml")


def family_named(choice: str, gateway: str) -> Family | None:
    """From a family's name or the id of one of its models. A base that no id matches is nobody's family."""
    family = families().get(choice.strip().lower())
    if family and (family.match or family.name == UNKNOWN_FAMILY):
        return family
    family = family_of(choice, gateway)
    return None if family.name == UNKNOWN_FAMILY else family
