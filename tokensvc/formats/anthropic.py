"""Anthropic's Messages API."""

from tokensvc.formats.openai_chat import read_message
from tokensvc.formats.prompt import Prompt
from tokensvc.formats.reading import Json, child, objects, output_tokens, require
from tokensvc.formats.shared import (
    arrange,
    forced_tool,
    read_response_schema,
    read_tools,
    system_field,
    thinking_mode,
    tool_choice,
)


def read_request(body: Json, path: str) -> Prompt:
    require(body, "messages", path)
    wire = enumerate(objects(body, "messages", path))
    listed = [read_message(message, place, index) for index, (message, place) in wire]
    system, messages = arrange(system_field(body, "system", path) + listed)
    choice = body.get("tool_choice")
    schema = read_response_schema(child(body, "output_config", path), "format", f"{path}.output_config")
    return Prompt(
        "anthropic",
        messages,
        system,
        tools=read_tools(body, path) + read_tools(body, path, "mcp_servers"),
        response_schema=schema or read_response_schema(body, "output_format", path),
        reserved_output=output_tokens(body, path, "max_tokens"),
        tool_choice=tool_choice(choice),
        forced_tool=forced_tool(choice),
        thinking=thinking_mode(body),
    )
