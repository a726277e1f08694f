"""Gemini's generateContent and countTokens. Every key may be in camelCase or snake_case."""

import re
from collections.abc import Iterator

from tokensvc.errors import InvalidInputError
from tokensvc.formats.blocks import MAX_CONTENT_DEPTH
from tokensvc.formats.media import inline, media_kind
from tokensvc.formats.prompt import Call, Media, Message, Part, Prompt, Reasoning, Result, Tool, Unknown
from tokensvc.formats.reading import Json, as_object, child, json_text, objects, output_tokens, require, string
from tokensvc.formats.shared import arrange, read_function, tool_choice

_SNAKE_JOINT = re.compile(r"_([a-z])")
_PART_SETTINGS = {"thought", "thoughtSignature", "videoMetadata", "mediaResolution", "partMetadata"}


def read_request(body: Json, path: str) -> Prompt:
    body = _camel(body)
    if "generateContentRequest" in body:
        body, path = _child(body, "generateContentRequest", path)
    require(body, "contents", path)
    listed = [read_message(content, place, index) for index, (content, place) in enumerate(_contents(body, path))]
    system, messages = arrange(_instruction(body, path) + listed)
    config, config_path = _child(body, "generationConfig", path)
    tool_config, tool_config_path = _child(body, "toolConfig", path)
    calling, _ = _child(tool_config, "functionCallingConfig", tool_config_path)
    schema = config.get("responseJsonSchema") or config.get("responseSchema")
    return Prompt(
        "gemini",
        messages,
        system,
        tools=tuple(_tools(body, path)),
        response_schema=Tool("", schema=json_text(schema, f"{config_path}.responseSchema")) if schema else None,
        reserved_output=output_tokens(config, config_path, "maxOutputTokens"),
        tool_choice=tool_choice(calling.get("mode")),
        media_detail=_detail(config.get("mediaResolution")),
        held_by="cachedContent" if body.get("cachedContent") else "",
    )


def read_message(content: Json, path: str, index: int | None) -> Message:
    role = string(content, "role", path) or "user"
    return Message({"model": "assistant", "function": "tool"}.get(role, role), _parts(content, path), index)


def _camel(value: Json) -> Json:
    return {
        _SNAKE_JOINT.sub(lambda joint: joint[1].upper(), key) if "_" in key else key: item
        for key, item in value.items()
        if item is not None and isinstance(key, str)
    }


def _child(parent: Json, key: str, path: str) -> tuple[Json, str]:
    return _camel(child(parent, key, path)), f"{path}.{key}"


def _repeated(parent: Json, key: str, path: str) -> Iterator[tuple[Json, str]]:
    """The API takes a lone object wherever it takes a list."""
    if isinstance(parent.get(key), dict):
        yield _child(parent, key, path)
    else:
        yield from ((_camel(item), place) for item, place in objects(parent, key, path))


def _contents(body: Json, path: str) -> Iterator[tuple[Json, str]]:
    if isinstance(body["contents"], str):
        return iter([({"parts": {"text": body["contents"]}}, f"{path}.contents")])
    return _repeated(body, "contents", path)


def _instruction(body: Json, path: str) -> list[Message]:
    value, path = body.get("systemInstruction", ""), f"{path}.systemInstruction"
    parts = _parts({"parts": {"text": value}} if isinstance(value, str) else as_object(value, path), path)
    return [Message("system", parts, None)] if parts else []


def _parts(content: Json, path: str) -> tuple[Part, ...]:
    if path.count(".") > MAX_CONTENT_DEPTH:
        raise InvalidInputError(path, f"parts are nested more than {MAX_CONTENT_DEPTH} levels deep")
    parts: list[Part] = []
    for part, place in _repeated(content, "parts", path):
        if signature := string(part, "thoughtSignature", place):
            parts.append(Reasoning("", signature))
        parts.append(_part(part, place))
    return tuple(filter(None, parts))


def _part(part: Json, path: str) -> Part:
    if "functionCall" in part:
        call, path = _child(part, "functionCall", path)
        return Call(string(call, "id", path), string(call, "name", path), json_text(call.get("args"), f"{path}.args"))
    if "functionResponse" in part:
        result, path = _child(part, "functionResponse", path)
        output = json_text(result.get("response"), f"{path}.response")
        return Result(string(result, "id", path), string(result, "name", path), (output, *_parts(result, path)))
    detail = _detail(part.get("mediaResolution"))
    if "inlineData" in part:
        blob, path = _child(part, "inlineData", path)
        return inline(string(blob, "mimeType", path), string(blob, "data", path), detail=detail)
    if "fileData" in part:
        file, path = _child(part, "fileData", path)
        return Media(media_kind(string(file, "mimeType", path)), "", string(file, "fileUri", path), detail)
    if "text" in part or part.keys() <= _PART_SETTINGS:
        text = string(part, "text", path)
        return Reasoning(text) if part.get("thought") else text
    content = {key: value for key, value in part.items() if key not in _PART_SETTINGS}
    return Unknown(next(iter(content)), json_text(content, path))


def _detail(resolution: object) -> str:
    if isinstance(resolution, dict):
        resolution = resolution.get("level")
    return resolution.lower().removeprefix("media_resolution_") if isinstance(resolution, str) else ""


def _tools(body: Json, path: str) -> Iterator[Tool]:
    for tool, place in _repeated(body, "tools", path):
        yield from (read_function(*function) for function in _repeated(tool, "functionDeclarations", place))
        yield from (Tool(key, builtin=key) for key in tool if key != "functionDeclarations")
