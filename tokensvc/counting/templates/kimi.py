"""Kimi's chat templates."""

from typing import Any

from tokensvc.counting.json_schema import compact, spaced
from tokensvc.counting.templates.base import CONTROL, Template, arguments_of, bare_text, function_json
from tokensvc.formats import Call, Result, Tool

_JSON_TYPES = {str: "string", bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}


class KimiK2(Template):
    def calls(self, calls: list[Call]) -> str:
        written = (
            f"{CONTROL}functions.{call.name}:{place}{CONTROL}{spaced(arguments_of(call))}{CONTROL}"
            for place, call in enumerate(calls)
        )
        return CONTROL + "".join(written) + CONTROL

    def result_label(self, result: Result) -> str:
        return f"## Return of {result.call_id}\n"


class KimiK3(Template):
    """Everything is an element, whose two tags each stand between two special tokens."""

    def tool(self, tool: Tool, schema: Any) -> str:
        return compact({"function": function_json(tool, schema), "type": "function"})

    def calls(self, calls: list[Call]) -> str:
        written = (
            _element(
                "call", f' tool="{call.name}" index="{place}"', "".join(map(_argument, arguments_of(call).items()))
            )
            for place, call in enumerate(calls, 1)
        )
        return _element("tools", "", "".join(written))

    def result_label(self, result: Result) -> str:
        return f' tool="{result.name}" index="1"'


def _argument(argument: tuple[str, Any]) -> str:
    key, value = argument
    return _element("argument", f' key="{key}" type="{_JSON_TYPES.get(type(value), "null")}"', bare_text(value))


def _element(name: str, attributes: str, content: str) -> str:
    return f"{CONTROL}{name}{attributes}{CONTROL}{content}{CONTROL}{name}{CONTROL}"
