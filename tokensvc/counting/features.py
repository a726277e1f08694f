"""The named numbers of a Measure, and the kind of cost that each one explains."""

from typing import Literal

from tokensvc.counting.traits import BASIC_TRAITS, SCRIPT_TRAITS, WORD_TRAITS

Kind = Literal["text", "tools", "media", "framing", "opaque"]

# Counts of characters that explain how another tokenizer's count differs.
TEXT_TRAITS = (*BASIC_TRAITS, *WORD_TRAITS, *SCRIPT_TRAITS)

KINDS: dict[str, Kind] = {
    "text": "text",
    **dict.fromkeys(TEXT_TRAITS, "text"),
    "tool_schemas": "tools",
    "media": "media",
    "requests": "framing",
    "messages": "framing",
    "replies": "framing",  # messages of the assistant
    "continuations": "framing",  # messages that have the role of the one before
    "calls": "framing",
    "parallel_groups": "framing",  # messages that hold several calls
    "parallel_calls": "framing",  # the calls in those
    "results": "framing",
    "images": "framing",
    "pages": "framing",
    "tool_count": "framing",
    "has_tools": "framing",
    "has_system": "framing",
    "has_schema": "framing",
    "system_with_tools": "framing",  # 1 when system text comes with tools or a schema, and may share their message
    "schema_with_tools": "framing",
    "forces_tool": "framing",  # 1 when the model must call a tool
    "names_tool": "framing",  # 1 when the request also says which
    "forbids_tools": "framing",
    "defers_tools": "framing",
    "thinking": "framing",  # 1 when the model is told to reason at length
    "citations": "framing",  # 1 when the model is told how to cite
    "added_tool_lists": "framing",  # instructions that add tools in mid-history
    "loaded_tool_lists": "framing",  # results of a tool search
    "markup": "framing",  # tokens that the template is known to add, such as names
    "opaque": "opaque",
    # These weigh nothing in an estimate.
    "doubt": "opaque",  # one standard deviation of what the prompt holds and the body does not show
    "unread": "opaque",  # tokens under keys that no reader knows
    "reasoning_parts": "opaque",  # blocks of reasoning that the model still sees, and the body may not show in full
    "tool_references": "opaque",  # tools that a search has loaded by name
    "server_tools": "opaque",  # tools that the provider runs, and may read more input with
}
