"""What to do about a gateway's error, in words."""

from tokensvc.calibration.fragments import MAX_INFLATION
from tokensvc.feedback import ErrorReading
from tokensvc.schemas.replies import ErrorKind

_ADVICE: dict[ErrorKind, str] = {
    "context_overflow": "The prompt is too long. Summarize or cut the history, then send it again.",
    "rate_limit": "This is a rate limit, not the model's window. Wait and retry; nothing was learned.",
    "output_limit": "The reserved output is too large for this model. Lower max_tokens; nothing was learned.",
    "payload_too_large": "The body, an image or a string has too many bytes. Make it smaller; no window was learned.",
    "other": "This error is not about the prompt's size, so nothing was learned.",
}


def advice_for(reading: ErrorReading, inflation: float) -> str:
    advice = _ADVICE[reading.kind]
    size, limit = reading.input_tokens, reading.limit
    if size and limit and reading.output_tokens and size < limit and not reading.input_is_lower_bound:
        advice = (
            "The prompt fits, but not beside its reserved output. "
            f"Lower max_tokens to {limit - size:,} or less, or shorten the prompt."
        )
    if inflation >= MAX_INFLATION:
        advice += " Inflated counts may not be enough to make an editor summarize: have it declare fragment_budget."
    return advice
