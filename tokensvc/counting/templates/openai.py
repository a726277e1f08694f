"""OpenAI's models see tools as TypeScript-like types, with descriptions as comments."""

from typing import Any

from tokensvc.counting.json_schema import compact, decode, list_of, properties, text_of, variants, without
from tokensvc.counting.templates.base import BREAK, CONTROL, Template, arguments_of
from tokensvc.formats import Call, Result, Tool

# Keywords of a response schema that constrain decoding and are not shown to the model.
_ENFORCED_UNSEEN = ("additionalProperties", "required", "$schema", "minimum", "maximum", "minItems", "maxItems")


class OpenAI(Template):
    """The reasoning models, for which each call is a message of its own."""

    expands_references = True
    system_separator = "\n\n"

    def tool(self, tool: Tool, schema: Any) -> str:
        # The end of the declaration before comes first, because it merges with the start of a comment.
        arguments = f"_: {self._arguments(schema)}" if properties(schema) else ""
        return f";\n\n{self._description(tool)}type {tool.name} = ({arguments}) => any"

    def response_schema(self, tool: Tool, schema: Any) -> str:
        shown = without(schema, *_ENFORCED_UNSEEN)
        return f" {tool.name}\n\n{_comment(tool.description)}{compact(shown)}"

    def calls(self, calls: list[Call]) -> str:
        return BREAK.join(f".{call.name}{BREAK}{_compacted(call.arguments)}" for call in calls)

    def result_label(self, result: Result) -> str:
        return result.name

    def forced_call(self, tool_name: str) -> str:
        return f" {tool_name}"

    def _description(self, tool: Tool) -> str:
        return "".join(_comment(line.strip()) for line in tool.description.splitlines())

    def _arguments(self, schema: dict[str, Any]) -> str:
        return self._notes(schema) + self._object(schema, 0)

    def _notes(self, schema: dict[str, Any]) -> str:
        return _comment(text_of(schema, "title")) + _comment(text_of(schema, "description"))

    def _default(self, schema: dict[str, Any]) -> str:
        return f" // default: {compact(schema['default'])}" if "default" in schema else ""

    def _object(self, schema: dict[str, Any], depth: int) -> str:
        required = {name for name in list_of(schema, "required") if isinstance(name, str)}
        members = [
            (
                self._notes(member),
                f"{name}{'' if name in required else '?'}: {self._type(member, depth + 1)}",
                self._default(member),
            )
            for name, member in properties(schema).items()
        ]
        if self._fits_one_line(members):
            return "{ " + ", ".join(field for _, field, _ in members) + " }"
        indent = " " * depth
        lines = (line for notes, field, default in members for line in (*notes.splitlines(), f"{field},{default}"))
        return "{\n" + "".join(f"{indent}{line}\n" for line in lines) + indent + "}"

    def _fits_one_line(self, members: list[tuple[str, str, str]]) -> bool:
        return not any(notes or default or "\n" in field for notes, field, default in members)

    def _type(self, schema: Any, depth: int) -> str:
        if not isinstance(schema, dict):
            return "any"
        if values := list_of(schema, "enum") or ([schema["const"]] if "const" in schema else []):
            return " | ".join(map(compact, values))
        if options := variants(schema):
            return " | ".join(self._type(option, depth) for option in options)
        kinds = list_of(schema, "type") or [text_of(schema, "type") or ("object" if properties(schema) else "any")]
        return " | ".join(self._named_type(kind, schema, depth) for kind in dict.fromkeys(map(str, kinds)))

    def _named_type(self, kind: str, schema: dict[str, Any], depth: int) -> str:
        if kind == "array":
            item = self._type(schema.get("items"), depth)
            return f"Array<{item}>" if "{" in item or "|" in item else f"{item}[]"
        if kind == "object" and properties(schema):
            return self._object(schema, depth)
        return "number" if kind == "integer" else kind


class Gpt4o(OpenAI):
    """Parallel calls are one call of a wrapping tool, and their results come back as one JSON list."""

    def calls(self, calls: list[Call]) -> str:
        if len(calls) == 1:
            return super().calls(calls)
        uses = [{"recipient_name": f"functions.{call.name}", "parameters": arguments_of(call)} for call in calls]
        # The wrapper is named twice: as the call's recipient, and as the author of the results.
        return BREAK.join(("multi_tool_use.parallel", compact({"tool_uses": uses}), "multi_tool_use.parallel"))

    def result_label(self, result: Result) -> str:
        return "" if result.parallel else result.name

    def result_text(self, text: str, parallel: bool) -> str:
        return compact(text) if parallel else text


class Gpt4(Gpt4o):
    """GPT-4 and 3.5 show no titles or defaults, and give every property its own line."""

    def _description(self, tool: Tool) -> str:
        return _comment(tool.description)

    def _arguments(self, schema: dict[str, Any]) -> str:
        return self._object(schema, 0)

    def _notes(self, schema: dict[str, Any]) -> str:
        return _comment(text_of(schema, "description"))

    def _default(self, schema: dict[str, Any]) -> str:
        return ""

    def _fits_one_line(self, members: list[tuple[str, str, str]]) -> bool:
        return False


class Harmony(OpenAI):
    """gpt-oss."""

    system_separator = ""
    # Text before a call is a message of its own: start, role, channel and its name, message, end.
    text_before_calls = CONTROL * 6

    def calls(self, calls: list[Call]) -> str:
        """Each call is a message, with its arguments as the model wrote them."""
        return (CONTROL * 6).join(f".{call.name}{BREAK}{call.arguments}" for call in calls)

    def forced_call(self, tool_name: str) -> str:
        return ""

    def _fits_one_line(self, members: list[tuple[str, str, str]]) -> bool:
        return False


class QuotedHarmony(Harmony):
    """The chat template that is published with gpt-oss writes a result as a JSON string."""

    def result_text(self, text: str, parallel: bool) -> str:
        return compact(text)


class OllamaHarmony(Harmony):
    """Ollama's own template for gpt-oss shows only the top level of a schema."""

    expands_references = False
    text_before_calls = ""
    calls = OpenAI.calls

    def _description(self, tool: Tool) -> str:
        return _comment(tool.description)

    def _arguments(self, schema: dict[str, Any]) -> str:
        lines = []
        for name, member in properties(schema).items():
            if description := text_of(member, "description"):
                lines.append(f"  // {description}\n")
            kinds = [text_of(option, "type") for option in variants(member) or [member] if isinstance(option, dict)]
            lines.append(f"  {name}: {' | '.join(_OLLAMA_TYPES.get(kind, kind) for kind in kinds)},\n")
        return "{\n" + "".join(lines) + "}"


_OLLAMA_TYPES = {"integer": "number", "array": "any[]", "object": "Record<string, any>", "": "any"}


def _comment(text: str) -> str:
    return f"// {text}\n" if text else ""


def _compacted(arguments: str) -> str:
    value = decode(arguments)
    return arguments if value is None else compact(value)
