"""What a family of models is expected to charge before any gateway has reported."""

from collections.abc import Mapping

from msgspec import Struct


class Prior(Struct, frozen=True):
    weights: Mapping[str, float]  # tokens per unit of each named count; a missing name weighs nothing
    text_error: float  # typical relative error of the text estimate; 0 with the model's own tokenizer
    tools_error: float  # typical relative error of the tool-schema estimate
    framing_error: float  # typical error of one request's markup, in tokens
