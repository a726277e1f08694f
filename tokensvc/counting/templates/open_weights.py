"""The chat templates of open-weight models, and of the servers that replace them."""

from typing import Any

from tokensvc.counting.json_schema import compact, decode, spaced
from tokensvc.counting.templates.base import BREAK, CONTROL, Template, arguments_of, function_json
from tokensvc.formats import Call, Result, Tool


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


class QuotedResults(JsonCalls):
    """Meta's template for Llama 3 writes a result as a JSON string."""

    def result_text(self, text: str, parallel: bool) -> str:
        return spaced(text)


class DeepSeekV31(BareJson):
    def calls(self, calls: list[Call]) -> str:
        written = (CONTROL + call.name + CONTROL + spaced(arguments_of(call)) + CONTROL for call in calls)
        return CONTROL + "".join(written) + CONTROL


class DeepSeek(BareJson):
    """V3.2 and later, whose calls are XML with a special token in each tag."""

    tags = ("tool_calls", "invoke", "parameter")
    no_reasoning = CONTROL  # the opening tag; every reply has the closing one

    def reasoning(self, text: str) -> str:
        return CONTROL + text

    def calls(self, calls: list[Call]) -> str:
        group, invoke, parameter = (CONTROL + tag for tag in self.tags)
        lines = [f"\n\n<{group}>"]
        for call in calls:
            lines.append(f'<{invoke} name="{call.name}">')
            for name, value in arguments_of(call).items():
                text, is_string = (value, "true") if isinstance(value, str) else (spaced(value), "false")
                lines.append(f'<{parameter} name="{name}" string="{is_string}">{text}</{parameter}>')
            lines.append(f"</{invoke}>")
        return "\n".join((*lines, f"</{group}>"))


class DeepSeekV32(DeepSeek):
    tags = ("function_calls", "invoke", "parameter")
    no_reasoning = ""  # it does not reason unless it is told to

    def result_text(self, text: str, parallel: bool) -> str:
        return f"<result>{text}</result>\n"


class DeepSeekV41(DeepSeek):
    tags = (" calls", " invoke", " parameter")


class Mistral(Template):
    """Tokenizer v13 and later. Every version parses a call's arguments and writes them out again."""

    def calls(self, calls: list[Call]) -> str:
        return BREAK.join(call.name + BREAK + spaced(arguments_of(call)) for call in calls)


class MistralV11(Mistral):
    def calls(self, calls: list[Call]) -> str:
        return BREAK.join((super().calls(calls), *(CONTROL + call.id for call in calls)))

    def result_label(self, result: Result) -> str:
        return result.call_id + CONTROL


class MistralV7(MistralV11):
    def calls(self, calls: list[Call]) -> str:
        return CONTROL + spaced([{"name": call.name, "arguments": arguments_of(call), "id": call.id} for call in calls])


class MistralV3(MistralV7):
    """A result is a JSON object, with its text inside as JSON or as an escaped string."""

    def result_text(self, text: str, parallel: bool) -> str:
        parsed = decode(text or "{}")
        return f'{{"content": {spaced(text if parsed is None else parsed)}, "call_id": "'

    def result_label(self, result: Result) -> str:
        return result.call_id + '"}'
