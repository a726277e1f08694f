"""How each family writes tools, response schemas and calls into its prompt."""

from typing import Any

from tokensvc.counting import typescript
from tokensvc.counting.schemas import compact, spaced
from tokensvc.prompt import Call, Tool


class Template:
    """Tools as JSON, which is what most open chat templates do."""

    def tool(self, tool: Tool, schema: Any) -> str:
        function = {"name": tool.name, "description": tool.description, "parameters": schema}
        return spaced({"type": "function", "function": function})

    def response_schema(self, tool: Tool, schema: Any) -> str:
        return compact(schema)

    def call(self, call: Call) -> list[str]:
        return [call.name, call.arguments]


class OpenAI(Template):
    def tool(self, tool: Tool, schema: Any) -> str:
        return typescript.function(tool, schema)


class Claude(Template):
    def tool(self, tool: Tool, schema: Any) -> str:
        return spaced({"description": tool.description, "name": tool.name, "parameters": schema})


TEMPLATES = {"json": Template(), "openai": OpenAI(), "claude": Claude()}
