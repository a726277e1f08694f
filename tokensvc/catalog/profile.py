"""Everything known about a model before any gateway has reported."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, get_args

from msgspec import Struct
from msgspec.structs import replace

from tokensvc.catalog.families import UNKNOWN_FAMILY, Family, families, family_named, family_of, other_families
from tokensvc.catalog.fitted import PRIORS_FILE, Prior, StandIn, read_priors, scopes, stand_ins
from tokensvc.catalog.names import is_local_ollama, is_ollama_cloud
from tokensvc.catalog.own_tokenizers import fetched_for
from tokensvc.catalog.windows import find_limits
from tokensvc.errors import InvalidInputError
from tokensvc.formats import Format
from tokensvc.tokenizing import engines
from tokensvc.tokenizing.vocabularies import (
    Vocabulary,
    how_to_get,
    known_vocabularies,
    locate,
    locate_override,
)

TokenizerSource = Literal["catalog", "stand-in", "override"]

# For a family that no recording covers.
_UNSEEN_TOOLS_ERROR = 0.25
_UNSEEN_FRAMING_ERROR = 60.0


class Profile(Struct, frozen=True):
    family: str
    chosen_family: str  # empty when the id selects the family
    tokenizer: str
    tokenizer_source: TokenizerSource
    warnings: tuple[str, ...]
    context_window: int | None
    max_input_tokens: int | None  # only a cap on input that is separate from the window
    shares_window: bool  # reserved output counts against the window
    truncates: bool  # the server cuts a prompt that is too long in silence, instead of refusing it
    rules: Family
    vocabulary: Vocabulary
    stand_in: StandIn | None
    priors: Mapping[Format | None, Prior]
    obeys_request_window: bool  # a request can set its own window, as with Ollama's `num_ctx`
    other_readings: tuple["Profile", ...] = ()  # how the gateway may count instead, until a report shows

    @property
    def tokenizer_to_fetch(self) -> str | None:
        """The model's own, if another stands in for it and its maker's repository is known."""
        known = known_vocabularies().get(self.rules.tokenizer)
        return known.name if self.stand_in and known and known.hub else None

    def request_window(self, asked: int | None) -> int | None:
        return asked if self.obeys_request_window else None

    def prior(self, format: Format | None) -> Prior:
        """The prior for requests in one format, or with None for fragments."""
        return self.priors[format]


class Catalog:
    """Resolves model ids. `priors` replaces the shipped priors with another file from `scripts/fit_priors.py`."""

    def __init__(self, priors: Path | None = None) -> None:
        self._adjustments = read_priors(priors or PRIORS_FILE)

    def profile(
        self, model: str, gateway: str = "default", tokenizer: str | None = None, family_name: str | None = None
    ) -> Profile:
        """`tokenizer` overrides the family's: a tokenizer's name, or the path of a tokenizer.json or its folder.
        `family_name` overrides the family that the id selects. Limits go by the id alone."""
        gateway = gateway.strip().lower()
        by_id = family_of(model, gateway)
        family = by_id if family_name is None else family_named(family_name, gateway)
        if family is None:
            names = ", ".join(each.name for each in families().values() if each.match)
            raise InvalidInputError("family", f"is neither a known model's id nor a family's name ({names})")
        # A user who names the family has said which member of a line the id means.
        others = other_families(family, model if family_name is None else "", gateway)
        return replace(
            self._under(family, model, gateway, tokenizer),
            chosen_family="" if family is by_id else family.name,
            other_readings=tuple(self._under(other, model, gateway, tokenizer) for other in others),
        )

    def _under(self, family: Family, model: str, gateway: str, tokenizer: str | None) -> Profile:
        limits = find_limits(model, gateway)
        vocabulary, stand_in, warnings = _choose_tokenizer(model, family, tokenizer)
        if family.name == UNKNOWN_FAMILY:
            warnings = ("Unknown model: counts follow generic rules until its usage is reported.", *warnings)
        text = Prior(
            weights={"media": 1.0, "opaque": 1.0, **(stand_in.slopes if stand_in else {"text": 1.0})},
            text_error=stand_in.error if stand_in else 0.0,
            tools_error=0.0,
            framing_error=0.0,
        )
        priors: dict[Format | None, Prior] = {None: text}
        for format in get_args(Format):
            priors[format] = self._request_prior(text, family, scopes(family, format, gateway))
        return Profile(
            family=family.name,
            chosen_family="",
            tokenizer=vocabulary.name,
            tokenizer_source="override" if tokenizer is not None else "stand-in" if stand_in else "catalog",
            warnings=warnings,
            context_window=limits.window,
            max_input_tokens=limits.input,
            shares_window=limits.shared,
            truncates=is_local_ollama(model, gateway),
            obeys_request_window=not is_ollama_cloud(model, gateway),
            rules=family,
            vocabulary=vocabulary,
            stand_in=stand_in,
            priors=priors,
        )

    def _request_prior(self, text: Prior, family: Family, keys: list[str]) -> Prior:
        weights = {**text.weights, "tool_schemas": 1.0, "markup": 1.0, **family.framing}
        tools_error, framing_error = _UNSEEN_TOOLS_ERROR, _UNSEEN_FRAMING_ERROR
        for adjustment in filter(None, map(self._adjustments.get, keys)):
            for feature, change in adjustment.weights.items():
                weights[feature] = weights.get(feature, 0.0) + change
            if adjustment.tools_error is not None:
                tools_error = adjustment.tools_error
            if adjustment.framing_error is not None:
                framing_error = adjustment.framing_error
        return Prior(weights, text.text_error, max(tools_error, text.text_error), framing_error)


def _choose_tokenizer(
    model: str, family: Family, override: str | None
) -> tuple[Vocabulary, StandIn | None, tuple[str, ...]]:
    if override is not None:
        chosen = locate_override(override)
        engines.load(chosen)
        return chosen, None, ()
    if own := fetched_for(model) or locate(family.tokenizer):
        return own, None, ()
    stand_in = _stand_in_for(family.tokenizer)
    if stand_in is None or (substitute := locate(stand_in.tokenizer)) is None:
        raise InvalidInputError("tokenizer", f"{family.tokenizer} is missing; reinstall tokensvc")
    if family.tokenizer in known_vocabularies():
        advice = f"{family.tokenizer}. For exact text counts, {how_to_get(family.tokenizer)}."
    else:
        advice = "this model's tokenizer. If its weights are open, run `tokensvc tokenizers fetch OWNER/REPOSITORY`."
    return substitute, stand_in, (f"{substitute.name} stands in for {advice}",)


def _stand_in_for(name: str) -> StandIn | None:
    """A vocabulary with no fitted slopes borrows from the one it resembles, at the error of an unknown tokenizer."""
    fitted, known = stand_ins(), known_vocabularies().get(name)
    if name in fitted or known is None or not known.resembles:
        return fitted.get(name)
    error = fitted[UNKNOWN_FAMILY].error
    if locate(known.resembles):
        return StandIn(known.resembles, {"text": 1.0}, error)
    return replace(fitted[known.resembles], error=error)
