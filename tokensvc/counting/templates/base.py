"""The template from which the others differ."""

from typing import Any

from tokensvc.counting.json_schema import compact, decode, spaced
from tokensvc.formats import Call, Result, Tool

# Two Unicode noncharacters. The first stands for one special token of a template, whatever the tokenizer.
CONTROL = "\ufdd0"
# Costs nothing, and keeps the texts on its two sides from merging.
BREAK = "\ufdd1"


class Template:
    """Tools as JSON, which is what most open chat templates do. Fixed markup is left to the family's weights."""

    expands_references = False  # tools are given their schema with each `$ref` written out
    system_separator = ""  # what stands between the system text and the tools, when it can merge with the text's end
    text_before_calls = ""  # what a message adds when it holds both text and calls
    no_reasoning = ""  # what stands before calls in the place of reasoning that the model would still see

    def tool(self, tool: Tool, schema: Any) -> str:
        return spaced({"type": "function", "function": function_json(tool, schema)})

    def response_schema(self, tool: Tool, schema: Any) -> str:
        return compact(schema)

    def calls(self, calls: list[Call]) -> str:
        """The calls of one message."""
        return BREAK.join(call.name + BREAK + call.arguments for call in calls)

    def reasoning(self, text: str) -> str:
        return text

    def result_label(self, result: Result) -> str:
        return ""

    def result_text(self, text: str, parallel: bool) -> str:
        return text

    def forced_call(self, tool_name: str) -> str:
        """What is added when the request names the tool to call."""
        return ""


def function_json(tool: Tool, schema: Any) -> dict[str, Any]:
    return {"name": tool.name, "description": tool.description, "parameters": schema}


def arguments_of(call: Call) -> dict[str, Any]:
    arguments = decode(call.arguments or "{}")
    return arguments if isinstance(arguments, dict) else {"arguments": call.arguments}


def bare_text(value: Any) -> str:
    """An argument between tags: a string as it is, and anything else as JSON."""
    return value if isinstance(value, str) else spaced(value)
