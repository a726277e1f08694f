"""Lines that each hold one call: a `request` with its `response`, or the body of a feedback endpoint."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from tokensvc.agents.log_reader import LogFile, LogReader, Record, as_number, object_at, objects_in
from tokensvc.formats import FORMATS, is_request, model_named_in
from tokensvc.formats.registry import read_call_path
from tokensvc.formats.streams import events_in

_OUTCOMES = ("usage", "prompt_tokens", "error", "body")
_SUBJECTS = ("model", "gateway", "provider", "request", "text", "raw")


class FeedbackReader(LogReader):
    def __init__(self, file: LogFile, is_model_given: bool) -> None:
        super().__init__(file)
        self._is_model_given = is_model_given

    def recognizes(self, line: Record) -> bool:
        # A batch's input also has a `body`, which is a request and no error.
        has_outcome = any(line.get(key) is not None for key in _OUTCOMES) and not is_request(object_at(line, "body"))
        return has_outcome and (self._is_model_given or is_request(line) or any(key in line for key in _SUBJECTS))

    def read(self, line: Record) -> Iterator[Record]:
        yield line


class PairReader(LogReader):
    """Either half may be JSON, text, or an object that holds it as its `body` beside a URL or a status."""

    def recognizes(self, line: Record) -> bool:
        has_own_outcome = any(line.get(key) for key in _OUTCOMES)
        return line.get("response") is not None and not has_own_outcome and is_request(_request(line))

    def read(self, line: Record) -> Iterator[Record]:
        outer, reply, request = object_at(line, "response"), line["response"], _request(line)
        url = str(object_at(line, "request").get("url") or line.get("url") or line.get("path"))
        path = read_call_path(url.partition("?")[0])
        reply = next((outer[key] for key in ("body", "body_raw") if outer.get(key) is not None), reply)
        events = (
            events_in(reply) if isinstance(reply, str) else objects_in(reply if isinstance(reply, list) else [reply])
        )
        first = events[0] if events else {}
        statuses = (as_number(holder.get(key)) for holder in (outer, line) for key in ("status_code", "status"))
        status = next((each for each in statuses if isinstance(each, int)), 200)
        errors = (format.error_in(event) for event in events for format in FORMATS.values())
        error = (reply or str(status)) if status >= 400 else next(filter(None, errors), None)
        named = line.get("model") or (path and path.model) or model_named_in(request)
        yield {
            "timestamp": object_at(line, "request").get("timestamp") or first.get("created") or first.get("created_at"),
            **{key: value for key, value in line.items() if key != "response"},
            "model": named or first.get("model") or first.get("modelVersion"),
            "request": request,
            "format": path.format if path else line.get("format"),
            **({"error": error, "status": status} if error else {"usage": reply}),
        }


def _request(line: Record) -> Record:
    request: Any = object_at(line, "request").get("body") or line.get("request")
    if isinstance(request, str):
        with suppress(ValueError):
            request = json.loads(request)
    return object_at(request)
