"""What several formats spell alike: tools, settings and the order of messages."""

from collections.abc import Iterable

from msgspec.structs import replace

from tokensvc.formats.blocks import read_content
from tokensvc.formats.prompt import Call, Message, Part, Result, Thinking, Tool, ToolChoice
from tokensvc.formats.reading import Json, child, json_text, objects, string

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema", "schema", "format")
_TOOL_CHOICES: dict[str, ToolChoice] = {
    "none": "none",
    "any": "required",
    "required": "required",
    "tool": "required",
    "function": "required",
    "custom": "required",
}


def read_function(function: Json, path: str) -> Tool:
    key = next((key for key in _SCHEMA_KEYS if function.get(key) is not None), "parameters")
    return Tool(
        name=string(function, "name", path),
        description=string(function, "description", path),
        schema=json_text(function.get(key), f"{path}.{key}"),
        returns=json_text(function.get("responseJsonSchema", function.get("response")), f"{path}.response"),
        deferred=function.get("defer_loading") is True,
    )


def read_tools(body: Json, path: str, key: str = "tools") -> tuple[Tool, ...]:
    tools: list[Tool] = []
    for tool, place in objects(body, key, path):
        kind = string(tool, "type", place) or "function"
        if kind == "namespace":
            tools += (read_function(*member) for member in objects(tool, "tools", place))
        elif kind not in ("function", "custom"):
            tools.append(Tool(string(tool, "name", place) or kind, builtin=kind))
        elif tool.get(kind) is not None:
            tools.append(read_function(child(tool, kind, place), f"{place}.{kind}"))
        else:
            tools.append(read_function(tool, place))
    return tuple(tools)


def read_response_schema(parent: Json, key: str, path: str) -> Tool | None:
    spec, path = child(parent, key, path), f"{path}.{key}"
    if spec.get("json_schema") is not None:
        spec, path = child(spec, "json_schema", path), f"{path}.json_schema"
    return None if spec.get("schema") is None else read_function(spec, path)


def tool_choice(value: object) -> ToolChoice:
    if isinstance(value, dict):
        value = value.get("mode") or value.get("type", "function")
    return _TOOL_CHOICES.get(value.lower(), "auto") if isinstance(value, str) else "auto"


def forced_tool(choice: object) -> str:
    if isinstance(choice, dict) and isinstance(choice.get("function"), dict):
        choice = choice["function"]
    name = choice.get("name") if isinstance(choice, dict) else None
    return name if isinstance(name, str) else ""


def thinking_mode(body: Json) -> Thinking:
    """How much reasoning the body asks for, in any provider's words."""
    setting = body.get("thinking", body.get("reasoning", body.get("reasoning_effort")))
    if isinstance(setting, dict):
        setting = next((setting[key] for key in ("type", "enabled", "effort", "max_tokens") if key in setting), None)
    if setting is None:
        return "default"
    if setting in ("disabled", "none", False):
        return "off"
    return "light" if setting in ("adaptive", "minimal", "low") else "on"


def system_field(body: Json, key: str, path: str) -> list[Message]:
    parts = read_content(body.get(key), f"{path}.{key}")
    return [Message("system", parts, None)] if parts else []


def arrange(messages: Iterable[Message]) -> tuple[tuple[Message, ...], tuple[Message, ...]]:
    """Split off the leading system messages, and tell each result about the call that it answers."""
    system: list[Message] = []
    rest: list[Message] = []
    called: dict[str, tuple[str, bool]] = {}
    for message in messages:
        kinds = list(map(type, message.parts))
        if Call in kinds:
            parallel = kinds.count(Call) > 1
            called.update((part.id, (part.name, parallel)) for part in message.parts if isinstance(part, Call))
        if Result in kinds:
            message = replace(message, parts=tuple([_linked(part, called) for part in message.parts]))
        (system if not rest and message.role in ("system", "developer") else rest).append(message)
    return tuple(system), tuple(rest)


def _linked(part: Part, called: dict[str, tuple[str, bool]]) -> Part:
    if not isinstance(part, Result) or part.call_id not in called:
        return part
    name, parallel = called[part.call_id]
    return Result(part.call_id, part.name or name, part.parts, parallel)
