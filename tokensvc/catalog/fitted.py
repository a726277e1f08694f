"""The fitted constants: `data/priors.json` and `data/stand_ins.json`, each written by a script in `scripts/`."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct

from tokensvc.catalog.data import DATA
from tokensvc.catalog.families import Family
from tokensvc.errors import InvalidInputError

PRIORS_FILE = DATA / "priors.json"
STAND_INS_FILE = DATA / "stand_ins.json"


class Prior(Struct, frozen=True):
    """What a family of models is expected to charge before any gateway has reported."""

    weights: Mapping[str, float]  # tokens per unit of each named count; a missing name weighs nothing
    text_error: float  # typical relative error of the text estimate; 0 with the model's own tokenizer
    tools_error: float  # typical relative error of the tool-schema estimate
    framing_error: float  # typical error of one request's markup, in tokens


class Adjustment(Struct, frozen=True, omit_defaults=True):
    """What recordings add to the published weights within one scope, and the error that is left there."""

    weights: dict[str, float] = {}
    tools_error: float | None = None
    framing_error: float | None = None


class StandIn(Struct, frozen=True):
    """How to estimate a missing tokenizer's counts from an installed one's."""

    tokenizer: str
    slopes: dict[str, float]
    error: float


def scopes(family: Family, format: str, gateway: str) -> list[str]:
    """The keys of the adjustments that apply to a request, from the widest to the narrowest."""
    lineage = family.lineage[1:] or family.lineage  # the root only holds defaults, so its fit is not inherited
    return [key for name in lineage for key in (name, f"{name}/{format}", f"{name}@{gateway}")]


def read_priors(path: Path) -> dict[str, Adjustment]:
    try:
        return msgspec.json.decode(path.read_bytes(), type=dict[str, Adjustment])
    except (OSError, msgspec.DecodeError) as error:
        raise InvalidInputError("priors", f"cannot read {path}: {error}") from error


@cache
def stand_ins() -> dict[str, StandIn]:
    return msgspec.json.decode(STAND_INS_FILE.read_bytes(), type=dict[str, StandIn])
