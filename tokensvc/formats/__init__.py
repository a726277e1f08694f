"""Wire formats: only this package knows a provider's key names. Requests are read into one neutral Prompt."""

from tokensvc.formats.prompt import Call, Media, Message, Part, Prompt, RawBlock, Reasoning, Result, Tool
from tokensvc.formats.registry import (
    FORMATS,
    Format,
    detect_format,
    is_request,
    model_named_in,
    parse_message,
    parse_request,
    request_of,
    text_prompt,
)
from tokensvc.formats.wire_format import WireFormat

__all__ = [
    "FORMATS",
    "Call",
    "Format",
    "Media",
    "Message",
    "Part",
    "Prompt",
    "RawBlock",
    "Reasoning",
    "Result",
    "Tool",
    "WireFormat",
    "detect_format",
    "is_request",
    "model_named_in",
    "parse_message",
    "parse_request",
    "request_of",
    "text_prompt",
]
