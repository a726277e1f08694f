"""Qwen's chat templates."""

from typing import Any

from tokensvc.counting.json_schema import properties, spaced
from tokensvc.counting.templates.base import CONTROL, Template, arguments_of, bare_text
from tokensvc.formats import Call, Tool


class Qwen(Template):
    """Up to Qwen 3: a call is a JSON object between two special tokens."""

    text_before_calls = "\n"

    def tool(self, tool: Tool, schema: Any) -> str:
        return super().tool(tool, schema) + "\n"

    def calls(self, calls: list[Call]) -> str:
        return "\n".join(f"{CONTROL}\n{self._call(call)}\n{CONTROL}" for call in calls)

    def reasoning(self, text: str) -> str:
        return f"{CONTROL}\n{text.strip()}\n{CONTROL}\n\n"

    def result_text(self, text: str, parallel: bool) -> str:
        return f"\n{text}\n"

    def _call(self, call: Call) -> str:
        return spaced({"name": call.name, "arguments": arguments_of(call)})


class QwenTags(Qwen):
    """Each argument has tags of its own."""

    def _call(self, call: Call) -> str:
        arguments = (
            f"<parameter={key}>\n{bare_text(value)}\n</parameter>\n" for key, value in arguments_of(call).items()
        )
        return f"<function={call.name}>\n{''.join(arguments)}</function>"


class Qwen35(QwenTags):
    no_reasoning = f"{CONTROL}\n\n{CONTROL}\n\n"

    def result_text(self, text: str, parallel: bool) -> str:
        return super().result_text(text.strip(), parallel)


class Qwen38(Qwen35):
    """Every reply has the tags for reasoning, so they are part of its framing."""

    no_reasoning = ""

    def reasoning(self, text: str) -> str:
        return f"{text.strip()}\n"


class QwenCoder(QwenTags):
    """Tools are tags too, down to each parameter's keywords."""

    def tool(self, tool: Tool, schema: Any) -> str:
        parameters = (
            _tag("parameter", f"\n{_tags({'name': name, **each})}") for name, each in properties(schema).items()
        )
        keywords = schema if isinstance(schema, dict) else {}
        rest = _tags({key: value for key, value in keywords.items() if key not in ("type", "properties")})
        heading = _tags({"name": tool.name, "description": tool.description})
        return _tag("function", "\n" + heading + _tag("parameters", "\n" + "".join(parameters) + rest))


def _tags(fields: dict[str, Any]) -> str:
    return "".join(_tag(name, bare_text(value)) for name, value in fields.items())


def _tag(name: str, content: str) -> str:
    return f"<{name}>{content}</{name}>\n"
