"""JSON schemas written as the TypeScript-like types that OpenAI's models are shown."""

from typing import Any

from tokensvc.counting.schemas import compact, properties
from tokensvc.prompt import Tool


def function(tool: Tool, schema: Any) -> str:
    comment = "".join(f"// {line}\n" for line in tool.description.splitlines())
    arguments = f"_: {_type(schema)}" if properties(schema) else ""
    return f"{comment}type {tool.name} = ({arguments}) => any;\n\n"


def _type(schema: Any) -> str:
    if not isinstance(schema, dict):
        return "any"
    if isinstance(values := schema.get("enum"), list):
        return " | ".join(map(compact, values))
    if members := properties(schema):
        lines = [
            (f"// {member['description']}\n" if member.get("description") else "") + f"{name}: {_type(member)},\n"
            for name, member in members.items()
        ]
        return "{\n" + "".join(lines) + "}"
    kind = schema.get("type", "any")
    return f"{_type(schema.get('items'))}[]" if kind == "array" else "number" if kind == "integer" else str(kind)
