"""The named numbers of a Measure, and the kind of cost that each one explains."""

from typing import Literal

Kind = Literal["text", "tools", "media", "framing", "opaque"]

KINDS: dict[str, Kind] = {
    "text": "text",
    "digits": "text",
    "line_breaks": "text",
    "non_ascii": "text",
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
    "opaque": "opaque",
    "doubt": "opaque",
}
