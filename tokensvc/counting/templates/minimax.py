"""MiniMax's chat templates."""

from typing import Any

from tokensvc.counting.json_schema import spaced
from tokensvc.counting.templates.base import CONTROL, Template, arguments_of, bare_text, function_json
from tokensvc.formats import Call, Tool


class MiniMaxM2(Template):
    text_before_calls = "\n"

    def tool(self, tool: Tool, schema: Any) -> str:
        return f"<tool>{spaced(function_json(tool, schema))}</tool>\n"

    def calls(self, calls: list[Call]) -> str:
        lines = []
        for call in calls:
            arguments = arguments_of(call).items()
            lines.append(f'<invoke name="{call.name}">')
            lines += [f'<parameter name="{key}">{bare_text(value)}</parameter>' for key, value in arguments]
            lines.append("</invoke>")
        return "\n".join((CONTROL, *lines, CONTROL))

    def reasoning(self, text: str) -> str:
        return f"{CONTROL}\n{text}\n{CONTROL}\n\n"

    def result_text(self, text: str, parallel: bool) -> str:
        return f"<response>{text}</response>"


class MiniMaxM3(MiniMaxM2):
    """Arguments are nested tags, with a special token before each."""

    text_before_calls = ""

    def calls(self, calls: list[Call]) -> str:
        written = (
            f'{CONTROL}<invoke name="{call.name}">{_nested(arguments_of(call))}{CONTROL}</invoke>\n' for call in calls
        )
        return f"{CONTROL * 2}\n{''.join(written)}{CONTROL * 2}"

    def reasoning(self, text: str) -> str:
        return CONTROL + text


def _nested(value: Any) -> str:
    if not isinstance(value, dict | list):
        return bare_text(value)
    members = value.items() if isinstance(value, dict) else [("item", each) for each in value]
    return "".join(f"{CONTROL}<{name}>{_nested(member)}{CONTROL}</{name}>" for name, member in members)
