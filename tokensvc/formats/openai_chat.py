"""OpenAI's Chat Completions, with the extensions of compatible servers."""

from tokensvc.formats.blocks import read_content, read_output
from tokensvc.formats.prompt import Call, Message, Part, Prompt, Reasoning, Result
from tokensvc.formats.reading import Json, child, json_text, objects, output_tokens, require, string
from tokensvc.formats.shared import arrange, forced_tool, read_response_schema, read_tools, thinking_mode, tool_choice


def read_request(body: Json, path: str) -> Prompt:
    require(body, "messages", path)
    wire = enumerate(objects(body, "messages", path))
    system, messages = arrange(read_message(message, place, index) for index, (message, place) in wire)
    choice = body.get("tool_choice", body.get("function_call"))
    return Prompt(
        "openai-chat",
        messages,
        system,
        tools=read_tools(body, path) + read_tools(body, path, "functions"),
        response_schema=read_response_schema(body, "response_format", path),
        reserved_output=output_tokens(body, path, "max_completion_tokens", "max_tokens"),
        tool_choice=tool_choice(choice),
        forced_tool=forced_tool(choice),
        thinking=thinking_mode(body),
    )


def read_message(message: Json, path: str, index: int) -> Message:
    require(message, "role", path)
    role, name = string(message, "role", path), string(message, "name", path)
    if role in ("tool", "function"):
        output = read_output(message.get("content"), f"{path}.content")
        return Message("tool", (Result(string(message, "tool_call_id", path), name, output),), index)
    parts = read_content(message.get("content"), f"{path}.content")
    if role == "assistant" and message.keys() - {"role", "content"}:
        refusal = read_content(message.get("refusal"), f"{path}.refusal")
        parts = (*_reasoning(message, path), *parts, *refusal, *_calls(message, path))
    return Message(role, parts, index, name)


def _reasoning(message: Json, path: str) -> list[Part]:
    details: list[Part] = [
        Reasoning(
            string(detail, "text", place) or string(detail, "summary", place),
            string(detail, "data", place) or string(detail, "signature", place),
        )
        for detail, place in objects(message, "reasoning_details", path)
    ]
    text = message.get("reasoning_content") or message.get("reasoning") or message.get("thinking")
    return details or ([Reasoning(text)] if isinstance(text, str) and text else [])


def _calls(message: Json, path: str) -> list[Call]:
    calls = [
        _call(call, "custom" if "custom" in call else "function", place)
        for call, place in objects(message, "tool_calls", path)
    ]
    if message.get("function_call") is not None:
        calls.append(_call(message, "function_call", path))
    return calls


def _call(parent: Json, key: str, path: str) -> Call:
    function, place = child(parent, key, path), f"{path}.{key}"
    arguments = json_text(function.get("arguments", function.get("input")), f"{place}.arguments")
    return Call(string(parent, "id", path), string(function, "name", place), arguments)
