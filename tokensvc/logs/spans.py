"""OpenTelemetry's `gen_ai` spans, as an SDK prints them or as OTLP JSON."""

from collections.abc import Iterator
from typing import Any

from tokensvc.agents.log_reader import LogReader, Record, object_at, objects_in
from tokensvc.errors import InvalidInputError
from tokensvc.formats import is_request, parse_request

_MODEL_CALLS = ("chat", "generate_content", "text_completion")


class SpanReader(LogReader):
    has_other_lines = True

    def recognizes(self, line: Record) -> bool:
        return any(key.startswith("gen_ai.") for span in _spans(line) for key in _attributes(span))

    def read(self, line: Record) -> Iterator[Record]:
        calls = [call for span in _spans(line) if (call := _call(span))]
        whole = [call for call in calls if is_request(call["request"])]
        for call in whole:
            yield {**call, "partial": not _shows_tools(call["request"])}
        if len(whole) < len(calls):
            raise InvalidInputError("gen_ai.input.messages", "is missing; turn on the capture of message content")


def _spans(line: Record) -> list[Record]:
    scopes = [scope for each in objects_in(line.get("resourceSpans")) for scope in objects_in(each.get("scopeSpans"))]
    return [span for scope in scopes for span in objects_in(scope.get("spans"))] or [line]


def _call(span: Record) -> Record | None:
    """None for a span of a tool, or of an agent, whose usage is a sum."""
    attributes = _attributes(span)
    if attributes.get("gen_ai.operation.name", "chat") not in _MODEL_CALLS:
        return None
    usage = {key: value for key, value in attributes.items() if key.startswith("gen_ai.usage.")}
    events = map(_attributes, objects_in(span.get("events")))
    status = object_at(span, "status")
    error = next(filter(None, (event.get("exception.message") for event in events)), None)
    error = error or status.get("description") or status.get("message")
    model = attributes.get("gen_ai.request.model") or attributes.get("gen_ai.response.model")
    if not usage and not (error and model):
        return None
    return {
        "id": attributes.get("gen_ai.response.id") or object_at(span, "context").get("span_id") or span.get("spanId"),
        "gateway": attributes.get("gen_ai.provider.name") or attributes.get("gen_ai.system"),
        "model": model,
        # A span also has attributes of its framework and its host, which were not sent.
        "request": {key: value for key, value in attributes.items() if key.startswith("gen_ai.")},
        "format": "opentelemetry",
        "timestamp": span.get("start_time") or span.get("startTimeUnixNano"),
        **({"usage": usage} if usage else {"error": error}),
    }


def _shows_tools(request: Record) -> bool:
    """Recording them is optional, and so is recording more than their names."""
    if "gen_ai.tool.definitions" not in request:
        return False
    tools = parse_request(request, "opentelemetry").tools
    return not tools or any(tool.schema for tool in tools)


def _attributes(holder: Record) -> Record:
    attributes = holder.get("attributes")
    return attributes if isinstance(attributes, dict) else _pairs(attributes)


def _pairs(listed: object) -> Record:
    return {str(pair.get("key")): _plain(object_at(pair, "value")) for pair in objects_in(listed)}


def _plain(value: Record) -> Any:
    """OTLP names the type of each value, and writes integers as text."""
    match value:
        case {"kvlistValue": pairs}:
            return _pairs(object_at(pairs).get("values"))
        case {"arrayValue": array}:
            return list(map(_plain, objects_in(object_at(array).get("values"))))
        case {"intValue": str(digits)} if digits.isdecimal() and len(digits) < 20:
            return int(digits)
    return next(iter(value.values()), None)
