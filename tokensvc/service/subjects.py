"""From callers' fields to a route and a prompt."""

from collections.abc import Mapping
from typing import Any, get_args

from msgspec import Struct

from tokensvc.errors import InvalidInputError
from tokensvc.formats import (
    Format,
    Prompt,
    is_request,
    model_named_in,
    parse_message,
    parse_request,
    text_prompt,
)
from tokensvc.schemas.fields import MAX_NAME_CHARACTERS, MAX_TOKENS, RouteFields, SubjectFields
from tokensvc.schemas.validation import valid_name
from tokensvc.storage.routes import RouteKey

DEFAULT_GATEWAY = "default"
_SUBJECTS = ("text", "message", "request")
_FORMATS = get_args(Format)
# Our own fields that hold text. Beside a bare request, they are no part of it.
_OWN_FIELDS = ("gateway", "client", "error", "policy", "previous_usage")


class Caller(Struct, frozen=True, gc=False):
    key: RouteKey
    client: str
    editor_limit: int | None
    editor_family: str | None


def with_envelope(fields: Mapping[str, Any]) -> Mapping[str, Any]:
    """Wrap a bare request. Its own `text`, `format` and `raw`, which some providers use too, are not ours."""
    if fields.get("request") is not None or not is_request(fields):
        return fields
    text, raw = fields.get("text"), fields.get("raw")
    return {
        **fields,
        "request": {name: value for name, value in fields.items() if name not in _OWN_FIELDS},
        "text": text if isinstance(text, str) else None,
        "format": fields["format"] if fields.get("format") in _FORMATS else None,
        "raw": None if isinstance(raw, bool) else raw,
    }


def route_key(model: object, gateway: object) -> RouteKey:
    return RouteKey(DEFAULT_GATEWAY if gateway is None else valid_name(gateway, "gateway"), valid_name(model, "model"))


def caller_of(fields: RouteFields, request: object = None) -> Caller:
    model, editor_limit, editor_family = fields.get("model"), None, None
    if model is None:
        model = model_named_in(request)
    if model is None:
        raise InvalidInputError("model", "is required; name it beside the subject, in the request, or as ?model=")
    name: object = model
    if isinstance(model, dict):
        name, declared = model.get("id"), model.get("maxInputTokens")
        editor_limit = int(min(declared, MAX_TOKENS)) if isinstance(declared, int | float) and declared >= 1 else None
        editor_family = family[:MAX_NAME_CHARACTERS] if isinstance(family := model.get("family"), str) else None
    key, client = route_key(name, fields.get("gateway")), fields.get("client")
    return Caller(key, valid_name(client, "client") if client else "", editor_limit, editor_family)


def subjects_in(fields: SubjectFields) -> list[str]:
    return [name for name in _SUBJECTS if fields.get(name) is not None]


def require_one_subject(fields: SubjectFields) -> None:
    given = subjects_in(fields)
    if not given:
        raise InvalidInputError("text, message or request", "one of them is required")
    if len(given) > 1:
        raise InvalidInputError(" and ".join(given), "send only one of them")


def prompt_of(fields: SubjectFields) -> Prompt:
    """A text or a message stands for a request of that one message."""
    require_one_subject(fields)
    if (request := fields.get("request")) is not None:
        return parse_request(request, fields.get("format"))
    if (message := fields.get("message")) is not None:
        return parse_message(message)
    return text_prompt(fields.get("text") or "")
