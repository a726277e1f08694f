"""Tools, response schemas and the settings around them, which several formats spell alike."""

from tokensvc.formats.prompt import Thinking, Tool, ToolChoice
from tokensvc.formats.reading import Json, Node

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema", "schema", "format")
_TOOL_CHOICES: dict[str, ToolChoice] = {
    "none": "none",
    "any": "required",
    "required": "required",
    "tool": "required",
    "function": "required",
    "custom": "required",
}


def read_function(function: Node) -> Tool:
    return Tool(
        name=function.string("name"),
        description=function.string("description"),
        schema=function.json(*_SCHEMA_KEYS),
        returns=function.json("responseJsonSchema", "response"),
        deferred=function.take("defer_loading") is True,
    )


def read_tools(parent: Node, key: str = "tools") -> tuple[Tool, ...]:
    tools: list[Tool] = []
    for tool in parent.children(key):
        kind = tool.string("type") or "function"
        if kind == "namespace":
            tools += map(read_function, tool.children("tools"))
        elif kind not in ("function", "custom"):
            tools.append(Tool(tool.string("name") or kind, builtin=kind))
        else:
            tools.append(read_function(tool.child(kind) if tool.has(kind) else tool))
    return tuple(tools)


def read_response_schema(parent: Node, key: str) -> Tool | None:
    spec = parent.child(key)
    if spec.has("json_schema"):
        spec = spec.child("json_schema")
    return read_function(spec) if spec.has("schema") else None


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
