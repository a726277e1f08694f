"""Wire formats in, one neutral Prompt out."""

from tokensvc.formats.prompt import Call, Format, Media, Message, Part, Prompt, Reasoning, Result, Tool, Unknown
from tokensvc.formats.registry import detect_format, parse_message, parse_request, text_prompt

__all__ = [
    "Call",
    "Format",
    "Media",
    "Message",
    "Part",
    "Prompt",
    "Reasoning",
    "Result",
    "Tool",
    "Unknown",
    "detect_format",
    "parse_message",
    "parse_request",
    "text_prompt",
]
