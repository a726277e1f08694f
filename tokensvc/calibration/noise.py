"""How far one prompt's true size scatters around the fitted line."""

import numpy as np

from tokensvc.calibration.sample import Extent
from tokensvc.calibration.terms import Array
from tokensvc.catalog.prior import Prior

# A variance is `loads @ scales`. The route learns one scale for each source of error but the last.
MARKUP, TEXT_MIX, TEXT_CHANCE, LANGUAGE, TOOLS, UNSEEN = range(6)
SOURCES = 6
_LEAST_TEXT_ERROR = 0.001
# Where a prior's error is larger than these, the rest lies between gateways, not between one gateway's prompts.
_FOREIGN_TEXT_ERROR = 0.02
_MOST_MARKUP_ERROR = 15.0
# Below about this many tokens, chance in single words outweighs the kind of text.
_CHANCE_SIZE = 1000.0
_LANGUAGE_ERROR_RATIO = 5.0  # tokenizers disagree most outside English


def noise_loads(extent: Extent, prior: Prior) -> Array:
    markup = min(max(prior.framing_error, 1.0), _MOST_MARKUP_ERROR) ** 2
    text_error = _text_error(prior) ** 2
    text = extent.text
    return np.array(
        [
            markup * (0.3 * extent.requests + 0.03 * extent.blocks),
            text_error * text * text,
            text_error * text * _CHANCE_SIZE,
            text_error * (_LANGUAGE_ERROR_RATIO * extent.non_english) ** 2,
            (0.6 * max(prior.tools_error, 0.005)) ** 2 * extent.tools * (extent.tools + 200.0),
            extent.doubt**2 + (0.03 * extent.media) ** 2,
        ]
    )


def expected_scales(prior: Prior, foreign_tokenizer: bool) -> Array:
    scales = np.ones(SOURCES)
    if foreign_tokenizer:
        scales[[TEXT_MIX, TEXT_CHANCE, LANGUAGE]] = max(1.0, (_FOREIGN_TEXT_ERROR / _text_error(prior)) ** 2)
    return scales


def _text_error(prior: Prior) -> float:
    return min(max(0.6 * prior.text_error, _LEAST_TEXT_ERROR), _FOREIGN_TEXT_ERROR)
