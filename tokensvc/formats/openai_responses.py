"""OpenAI's Responses API. Each input item is one message."""

from tokensvc.errors import InvalidInputError
from tokensvc.formats.blocks import read_content, read_output, unknown
from tokensvc.formats.prompt import Call, Message, Prompt, Reasoning, Result
from tokensvc.formats.reading import Json, child, json_text, objects, output_tokens, require, string
from tokensvc.formats.shared import (
    arrange,
    forced_tool,
    read_response_schema,
    read_tools,
    system_field,
    thinking_mode,
    tool_choice,
)

STORED_INPUT = ("previous_response_id", "conversation", "prompt")


def read_request(body: Json, path: str) -> Prompt:
    held_by = next((key for key in STORED_INPUT if body.get(key)), "")
    if not held_by and body.get("input") is None and body.get("instructions") is None:
        raise InvalidInputError(f"{path}.input", "is required")
    if isinstance(text := body.get("input"), str):
        items = [Message("user", read_content(text, path), 0)]
    else:
        wire = list(objects(body, "input", path))
        items = [read_message(item, place, index) for index, (item, place) in enumerate(wire)]
        if any(_kind(item, place) == "item_reference" for item, place in wire):
            held_by = held_by or "item_reference"
    system, messages = arrange(system_field(body, "instructions", path) + items)
    return Prompt(
        "openai-responses",
        messages,
        system,
        tools=read_tools(body, path),
        response_schema=read_response_schema(child(body, "text", path), "format", f"{path}.text"),
        reserved_output=output_tokens(body, path, "max_output_tokens"),
        tool_choice=tool_choice(body.get("tool_choice")),
        forced_tool=forced_tool(body.get("tool_choice")),
        thinking=thinking_mode(body),
        held_by=held_by,
    )


def read_message(item: Json, path: str, index: int) -> Message:
    match _kind(item, path):
        case "message":
            require(item, "role", path)
            return Message(string(item, "role", path), read_content(item.get("content"), f"{path}.content"), index)
        case "function_call" | "custom_tool_call":
            arguments = json_text(item.get("arguments", item.get("input")), f"{path}.arguments")
            call = Call(string(item, "call_id", path), string(item, "name", path), arguments)
            return Message("assistant", (call,), index)
        case "function_call_output" | "custom_tool_call_output" | "computer_call_output":
            output = read_output(item.get("output"), f"{path}.output")
            return Message("tool", (Result(string(item, "call_id", path), "", output),), index)
        case "reasoning":
            key = "content" if item.get("content") else "summary"
            text = "".join(part for part in read_content(item.get(key), f"{path}.{key}") if isinstance(part, str))
            return Message("assistant", (Reasoning(text, string(item, "encrypted_content", path)),), index)
    return Message("assistant", (unknown(item, path),), index)


def _kind(item: Json, path: str) -> str:
    return string(item, "type", path) or ("item_reference" if item.keys() <= {"id", "type"} and item else "message")
