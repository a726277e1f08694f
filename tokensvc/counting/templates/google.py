"""Gemini's three ways of counting tools, and Gemma's."""

from collections.abc import Iterator
from typing import Any

from tokensvc.counting.json_schema import compact, decode, list_of, properties, rewrite, text_of, variants
from tokensvc.counting.templates.base import BREAK, CONTROL, Template, arguments_of
from tokensvc.formats import Call, Result, Tool

_UNSHOWN = ("title", "additionalProperties", "default", "$schema")
_SHOWN_TO_GEMMA = ("description", "enum", "items", "nullable", "properties", "required", "type")
_PYTHON_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}


class Gemini20(Template):
    """2.0 and earlier, and Vertex AI, count the names and strings and none of the structure."""

    expands_references = True

    def tool(self, tool: Tool, schema: Any) -> str:
        return BREAK.join(
            [tool.name, tool.description, *_schema_strings(schema), *_schema_strings(decode(tool.returns))]
        )

    def calls(self, calls: list[Call]) -> str:
        return BREAK.join([text for call in calls for text in (call.name, *_value_strings(arguments_of(call)))])

    def result_label(self, result: Result) -> str:
        return result.name

    def result_text(self, text: str, parallel: bool) -> str:
        value = decode(text)
        return BREAK.join(_value_strings(value)) if isinstance(value, dict) else text


class Gemini25(Template):
    """Tools are Python functions with docstrings, and nested objects are dataclasses."""

    expands_references = True

    def tool(self, tool: Tool, schema: Any) -> str:
        classes: list[str] = []
        fields = _python_fields(schema, _class_name(tool.name), classes)
        returns = decode(tool.returns)
        result = _python_type(returns, f"{_class_name(tool.name)}Response", classes) if returns else "dict"
        parameters = "".join(f"    {field},\n" for field in fields)
        docstring = _docstring(tool.description, "Args", schema)
        return f"{''.join(classes)}def {tool.name}(\n{parameters}) -> {result}:\n{docstring}\n\n"

    def calls(self, calls: list[Call]) -> str:
        return "\n".join(f"print(default_api.{call.name}({_keywords(call)}))" for call in calls)

    def result_label(self, result: Result) -> str:
        return f'{{"{result.name}_response": }}'


class Gemini3(Template):
    """The notation that Gemma 4 and FunctionGemma document: bare keys, and a special token around each string."""

    expands_references = True

    def tool(self, tool: Tool, schema: Any) -> str:
        fields = {"description": tool.description, "parameters": schema, "response": decode(tool.returns)}
        shown = {key: rewrite(value, _shown_keywords) for key, value in fields.items() if value}
        return f"{CONTROL}declaration:{tool.name}{_notation(shown)}{CONTROL}"

    def calls(self, calls: list[Call]) -> str:
        return "".join(f"{CONTROL}call:{call.name}{_notation(arguments_of(call))}{CONTROL}" for call in calls)

    def result_label(self, result: Result) -> str:
        return f"{CONTROL}response:{result.name}{CONTROL}"

    def result_text(self, text: str, parallel: bool) -> str:
        value = decode(text)
        return _notation(value if isinstance(value, dict) else {"content": text})


class Gemma4(Gemini3):
    """Its template shows only some of a schema's keywords, and never parses a result."""

    expands_references = False
    text_before_calls = CONTROL + "\n"

    def tool(self, tool: Tool, schema: Any) -> str:
        def shown(member: dict[str, Any]) -> dict[str, Any]:
            return {key: value for key, value in member.items() if key in _SHOWN_TO_GEMMA}

        return super().tool(tool, rewrite(schema, shown))

    def reasoning(self, text: str) -> str:
        return f"{CONTROL}thought\n{text}\n{CONTROL}"

    def result_text(self, text: str, parallel: bool) -> str:
        return _notation({"value": text})


def _schema_strings(schema: Any) -> Iterator[str]:
    if not isinstance(schema, dict):
        return
    yield from (text_of(schema, "description"), text_of(schema, "format"))
    yield from map(str, list_of(schema, "enum") + list_of(schema, "required"))
    for name, member in properties(schema).items():
        yield name
        yield from _schema_strings(member)
    for inner in (schema.get("items"), *variants(schema)):
        yield from _schema_strings(inner)


def _value_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from value
        yield from _value_strings(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _value_strings(item)


def _class_name(name: str) -> str:
    return name[:64].title().replace("_", "")


def _keywords(call: Call) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in arguments_of(call).items())


def _docstring(summary: str, heading: str, schema: Any) -> str:
    entries = "".join(f"    {name}: {text_of(member, 'description')}\n" for name, member in properties(schema).items())
    return f'  """{summary}\n\n  {heading}:\n{entries}  """\n'


def _python_fields(schema: Any, owner: str, classes: list[str]) -> list[str]:
    members = properties(schema)
    required = {name for name in list_of(schema, "required") if isinstance(name, str)} if members else set()
    return [
        f"{name}: {_python_type(member, owner + _class_name(name), classes)}"
        + ("" if name in required else " | None = None")
        for name, member in members.items()
    ]


def _python_type(schema: Any, name: str, classes: list[str]) -> str:
    if not isinstance(schema, dict):
        return "Any"
    if values := list_of(schema, "enum"):
        return f"Literal[{', '.join(map(repr, values))}]"
    if options := variants(schema):
        return " | ".join(_python_type(option, name, classes) for option in options)
    if properties(schema):
        fields = "".join(f"  {field}\n" for field in _python_fields(schema, name, classes))
        docstring = _docstring(text_of(schema, "description"), "Attributes", schema)
        classes.append(f"@dataclasses.dataclass(kw_only=True)\nclass {name}:\n{docstring}{fields}\n\n")
        return name
    if "items" in schema:
        return f"list[{_python_type(schema['items'], name, classes)}]"
    return _PYTHON_TYPES.get(text_of(schema, "type").lower(), "dict")


def _shown_keywords(schema: dict[str, Any]) -> dict[str, Any]:
    shown = {key: value for key, value in schema.items() if key not in _UNSHOWN and value not in ([], {}, "", None)}
    return shown | {"type": kind.upper()} if (kind := text_of(schema, "type")) else shown


def _notation(value: Any) -> str:
    if isinstance(value, str):
        return f"{CONTROL}{value}{CONTROL}"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_notation(value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_notation, value)) + "]"
    return compact(value)
