"""GLM's chat templates. Special tokens stand around a call, and around each argument's key and value."""

from typing import Any

from tokensvc.counting.json_schema import spaced
from tokensvc.counting.templates.base import CONTROL, Template, arguments_of, bare_text, function_json
from tokensvc.formats import Call, Tool


class Glm(Template):
    """Up to 4.6, with a line break after each part."""

    line_break = "\n"
    text_before_calls = "\n"

    def tool(self, tool: Tool, schema: Any) -> str:
        return super().tool(tool, schema) + "\n"

    def calls(self, calls: list[Call]) -> str:
        return "".join(map(self._call, calls))

    def result_text(self, text: str, parallel: bool) -> str:
        return self.line_break + text + self.line_break

    def _call(self, call: Call) -> str:
        texts = (text for key, value in arguments_of(call).items() for text in (key, bare_text(value)))
        arguments = "".join(CONTROL + text + CONTROL + self.line_break for text in texts)
        return self.line_break + CONTROL + call.name + self.line_break + arguments + CONTROL


class Glm47(Glm):
    line_break = text_before_calls = ""

    def reasoning(self, text: str) -> str:
        """A reply without reasoning has only the closing tag."""
        return CONTROL + text


class Glm51(Glm47):
    no_reasoning = CONTROL

    def tool(self, tool: Tool, schema: Any) -> str:
        return spaced(function_json(tool, schema)) + "\n"


class Glm52(Glm51):
    """Every reply has both tags for reasoning, so they are part of its framing."""

    no_reasoning = ""

    def reasoning(self, text: str) -> str:
        return text
