"""The named numbers of a Measure, and the kind of cost that each one explains."""

from typing import Literal

Kind = Literal["text", "tools", "media", "framing", "opaque"]

# Counts of characters that explain how another tokenizer's count differs. See `traits`.
TEXT_TRAITS = ("digits", "line_breaks", "non_ascii")

KINDS: dict[str, Kind] = {
    "text": "text",
    **dict.fromkeys(TEXT_TRAITS, "text"),
    "tool_schemas": "tools",
    "media": "media",
    "requests": "framing",
    "messages": "framing",
    "calls": "framing",
    "results": "framing",
    "tool_count": "framing",
    "has_tools": "framing",
    "has_system": "framing",
    "has_schema": "framing",
    "system_with_tools": "framing",  # 1 when both are sent, as they then often share one message
    "forces_tool": "framing",  # 1 when the model must call a tool
    "thinking": "framing",  # 1 when the request turns reasoning on
    "continuations": "framing",  # messages that have the role of the one before
    "markup": "framing",  # tokens that the template is known to add, such as names
    "opaque": "opaque",
    "doubt": "opaque",
}
