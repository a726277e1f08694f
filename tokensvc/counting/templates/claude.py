"""Claude: JSON schemas inside XML tags, and calls as XML."""

from typing import Any

from tokensvc.counting.json_schema import spaced
from tokensvc.counting.templates.base import Template, arguments_of, function_json
from tokensvc.formats import Call, Tool


class Claude(Template):
    def tool(self, tool: Tool, schema: Any) -> str:
        function = {key: value for key, value in function_json(tool, schema).items() if value}
        return f"<function>{spaced(_sorted(function))}</function>\n"

    def response_schema(self, tool: Tool, schema: Any) -> str:
        return spaced(schema)

    def calls(self, calls: list[Call]) -> str:
        return "".join(f'<invoke name="{call.name}">\n{_parameters(call)}</invoke>\n' for call in calls)

    def forced_call(self, tool_name: str) -> str:
        return tool_name


def _parameters(call: Call) -> str:
    return "".join(
        f'<parameter name="{name}">{value if isinstance(value, str) else spaced(value)}</parameter>\n'
        for name, value in arguments_of(call).items()
    )


def _sorted(value: Any) -> Any:
    return {key: _sorted(value[key]) for key in sorted(value)} if isinstance(value, dict) else value
