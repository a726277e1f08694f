"""The terms in which a gateway may differ from the prior, and how far each is expected to."""

from functools import lru_cache
from itertools import product
from math import log

import numpy as np
from numpy.typing import NDArray

from tokensvc.catalog.prior import Prior
from tokensvc.counting.features import KINDS
from tokensvc.counting.measure import Counts

Array = NDArray[np.float64]

# "overall" multiplies the whole prior estimate, and each kind its own share of it. "first_tokens" stops growing at
# TINY_PROMPT: it soaks up trends among tiny prompts, which say nothing about large ones.
# How far tokenizers disagree about each, in tokens per occurrence.
_TRAIT_SPREADS = {
    "digits": 0.3,
    "digit_pairs": 0.2,
    "digit_triples": 0.2,
    "line_breaks": 0.2,
    "symbols": 0.05,
    "non_ascii": 0.08,
    "accented": 0.6,
    "han_kana": 0.25,
    "hangul": 0.3,
    "indic": 0.5,
    "pictographs": 0.5,
}
_USUAL_TEXT_ERROR = 0.06  # between two unrelated tokenizers, which is what the spreads above go with
_KIND_TERMS = ("text", "tools", "media", "opaque")
_MARKUP_TERMS = ("messages", "calls", "results", "tool_count", "has_tools", "has_system", "has_schema")
TERMS = ("offset", "first_tokens", "overall", *_KIND_TERMS, *_TRAIT_SPREADS, *_MARKUP_TERMS)
INDEX = {name: index for index, name in enumerate(TERMS)}
OFFSET, FIRST_TOKENS, OVERALL, TEXT = range(4)
TINY_PROMPT = 150.0

_KIND_INDEX = {feature: INDEX[kind] for feature, kind in KINDS.items() if kind in _KIND_TERMS}
_COUNT_INDEX = {name: INDEX[name] for name in (*_TRAIT_SPREADS, *_MARKUP_TERMS)}


def terms_of(counts: Counts, prior: Prior) -> Array:
    """The terms of a whole request, or of a part of one when `counts` has no "requests"."""
    terms = [0.0] * len(TERMS)
    weight = prior.weights.get
    for feature, count in counts.items():
        tokens = weight(feature, 0.0) * count
        terms[OVERALL] += tokens
        if feature in _KIND_INDEX:
            terms[_KIND_INDEX[feature]] += tokens
        if feature in _COUNT_INDEX:
            terms[_COUNT_INDEX[feature]] = count
    if "requests" in counts:
        terms[OFFSET] = 1.0
        terms[FIRST_TOKENS] = min(terms[OVERALL], TINY_PROMPT)
    return np.array(terms)


def terms_of_raw(raw: int) -> Array:
    terms = np.zeros(len(TERMS))
    terms[[OFFSET, FIRST_TOKENS, OVERALL]] = 1.0, min(raw, TINY_PROMPT), raw
    return terms


def corrected_weights(prior: Prior, correction: Array) -> dict[str, float]:
    """Tokens per unit of each feature once `correction` is applied, leaving out the offset."""
    change = correction.tolist()
    weights = {}
    for feature in KINDS:
        slope = 1.0 + change[OVERALL] + (change[_KIND_INDEX[feature]] if feature in _KIND_INDEX else 0.0)
        own = change[_COUNT_INDEX[feature]] if feature in _COUNT_INDEX else 0.0
        weights[feature] = prior.weights.get(feature, 0.0) * slope + own
    return weights


class Explanations:
    """Rival stories about a gateway, each a spread (one standard deviation) for every term.

    Most gateways count as the prior says. A few add a hidden prompt, use another tokenizer, or render tools in their
    own way. One wide prior would blur these together; rival narrow ones let the reports choose.
    """

    def __init__(self, text_error: float, tools_error: float, framing_error: float) -> None:
        framing = max(framing_error, 0.5)
        expected = {
            "offset": framing,
            "overall": text_error,
            "text": 0.3 * text_error,
            "tools": tools_error,
            "media": 0.05,
            "opaque": 0.3,
            **{trait: spread * min(1.0, text_error / _USUAL_TEXT_ERROR) for trait, spread in _TRAIT_SPREADS.items()},
            **dict.fromkeys(("messages", "calls", "results", "tool_count"), 0.15 * framing),
            **dict.fromkeys(("has_tools", "has_system", "has_schema"), 0.4 * framing),
        }
        hidden_prompt = [(0.955, {}), (0.035, {"offset": 300.0}), (0.01, {"offset": 20_000.0})]
        other_tokenizer = {"overall": 0.2, "first_tokens": 0.5, "text": 0.02, **_TRAIT_SPREADS}
        other_markup = {
            "offset": 10.0,
            "tools": 0.3,
            "media": 0.5,
            **dict.fromkeys(("messages", "has_system"), 4.0),
            **dict.fromkeys(("calls", "results", "tool_count"), 12.0),
            **dict.fromkeys(("has_tools", "has_schema"), 120.0),
        }
        stories = list(
            product(hidden_prompt, [(0.97, {}), (0.03, other_tokenizer)], [(0.96, {}), (0.04, other_markup)])
        )
        self.log_odds = np.array([sum(log(chance) for chance, _ in story) for story in stories])
        self.spreads = np.array(
            [
                [max(expected.get(term, 0.0), *(spread.get(term, 0.0) for _, spread in story)) for term in TERMS]
                for story in stories
            ]
        )
        self.changes_tokenizer = self.spreads[:, FIRST_TOKENS] > 0


_explanations = lru_cache(maxsize=256)(Explanations)


def explanations_for(prior: Prior) -> Explanations:
    return _explanations(prior.text_error, prior.tools_error, prior.framing_error)
