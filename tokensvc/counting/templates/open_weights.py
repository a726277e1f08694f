"""The chat templates of open-weight models, and of the servers that replace them."""

from typing import Any

from tokensvc.counting.json_schema import compact, spaced
from tokensvc.counting.templates.base import CONTROL, Template, arguments_of, function_json
from tokensvc.formats import Call, Tool


class JsonCalls(Template):
    """Calls are written back as JSON objects."""

    def calls(self, calls: list[Call]) -> str:
        return "\n".join(spaced({"name": call.name, "arguments": arguments_of(call)}) for call in calls)


class BareJson(JsonCalls):
    def tool(self, tool: Tool, schema: Any) -> str:
        return spaced(function_json(tool, schema)) + "\n"


class CompactJson(JsonCalls):
    def tool(self, tool: Tool, schema: Any) -> str:
        return compact(function_json(tool, schema))


class DeepSeek(BareJson):
    """V3.2 and later, whose calls are XML with a special token in each tag."""

    def calls(self, calls: list[Call]) -> str:
        invokes = (f'<{CONTROL}invoke name="{call.name}">\n{_parameters(call)}</{CONTROL}invoke>\n' for call in calls)
        return f"\n\n<{CONTROL}tool_calls>\n{''.join(invokes)}</{CONTROL}tool_calls>"


def _parameters(call: Call) -> str:
    return "".join(
        f'<{CONTROL}parameter name="{name}" string="{compact(isinstance(value, str))}">'
        f"{value if isinstance(value, str) else spaced(value)}</{CONTROL}parameter>\n"
        for name, value in arguments_of(call).items()
    )
