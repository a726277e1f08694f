"""Tools, response schemas and the settings around them, which several formats spell alike."""

from msgspec.structs import replace

from tokensvc.formats.prompt import ALL_TURNS, Thinking, Tool, ToolChoice
from tokensvc.formats.reading import Json, Node, json_text, value_at

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema", "schema", "format")
_TOOL_CHOICES: dict[str, ToolChoice] = {
    "none": "none",
    "any": "required",
    "required": "required",
    "tool": "required",
    "function": "required",
    "custom": "required",
}
# What configures a provider's own tool, and is not shown to the model.
_BUILTIN_SETTINGS = """
    action allowed_domains allowed_tools args authorization authorization_token background blocked_domains caching
    complexity configs connector_id container default_config execution filters headers image_settings input_fidelity
    input_image_mask mcp_server_name moderation output_format quality ranking_options require_approval
    response_inclusion search_content_types search_context_size server_label server_url size svg tool_configuration
    tunnel_id url url_sources user_location vector_store_ids
"""
_RUN_BY_CLIENT = ("bash", "text_editor", "computer", "browser", "memory", "apply_patch", "local_shell", "clock", "wait")


def read_function(function: Node, heading: str = "") -> Tool:
    """`heading` is text that stands before the tool."""
    function.skip("allowed_callers", "behavior")
    grammar = value_at(function.raw, "format.definition") or value_at(function.raw, "format.grammar.definition")
    tool = Tool(
        name=function.string("name"),
        description=function.string("description"),
        schema=function.json(*_SCHEMA_KEYS),
        returns=function.json("responseJsonSchema", "response"),
        deferred=function.take("defer_loading") is True,
    )
    examples = function.json("input_examples", "inputExamples")
    return _with_notes(tool, heading, str(grammar or ""), examples, function.json("output_schema"))


def read_tools(parent: Node, key: str = "tools") -> tuple[Tool, ...]:
    tools: list[Tool] = []
    for tool in parent.children(key):
        kind = tool.string("type") or "function"
        if kind == "namespace":
            tool.skip("name")
            heading = tool.string("description") if tool.raw.get("tools") else ""
            for position, member in enumerate(tool.children("tools")):
                tools.append(read_function(member, "" if position else heading))
        elif kind == "tool_search" and tool.take("execution") == "client":
            tools.append(Tool(kind, tool.string("description"), tool.json("parameters")))
        elif kind not in ("function", "custom"):
            tools.append(_builtin(tool, kind))
        else:
            tools.append(read_function(tool.child(kind) if tool.has(kind) else tool))
    return tuple(tools)


def is_run_by_provider(tool: Tool) -> bool:
    """Such a tool can add to the input after the request has arrived."""
    return bool(tool.builtin) and not tool.builtin.startswith(_RUN_BY_CLIENT)


def _builtin(tool: Node, kind: str) -> Tool:
    tool.skip("allowed_callers", "environment", "parameters", *_BUILTIN_SETTINGS.split())
    skills = json_text(value_at(tool.raw, "environment.skills"), tool.path)
    notes = (tool.json("description", "server_description"), tool.json("input_examples"), tool.json("tools"), skills)
    return _with_notes(Tool(tool.string("name") or kind, builtin=kind), *notes)


def _with_notes(tool: Tool, *notes: str) -> Tool:
    text = "\n".join(note for note in notes if note not in ("", "[]"))
    return replace(tool, notes=text)


def read_response_schema(parent: Node, key: str) -> Tool | None:
    spec = parent.child(key)
    if spec.has("json_schema"):
        spec = spec.child("json_schema")
    spec.skip("name")
    return read_function(spec) if spec.has("schema") or spec.has("description") else None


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


def reasoning_turns(body: Json) -> int | None:
    """Whether the body keeps or drops the reasoning of earlier turns, in the words of OpenAI, Kimi, GLM or Qwen."""
    for holder in (body.get("reasoning"), body.get("thinking"), body.get("chat_template_kwargs"), body):
        if not isinstance(holder, dict):
            continue
        context, clears, preserves = map(holder.get, ("context", "clear_thinking", "preserve_thinking"))
        if context == "all_turns" or holder.get("keep") == "all" or clears is False or preserves is True:
            return ALL_TURNS
        if context == "current_turn" or clears is True or preserves is False:
            return 1
    return None
