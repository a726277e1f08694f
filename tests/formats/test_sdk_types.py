"""Every block and field of the installed SDKs' request types is counted, or known to be no part of the prompt."""

import collections.abc
import types
import typing

import pytest
from anthropic.types.beta.message_create_params import MessageCreateParamsBase
from google.genai import types as genai
from openai.types.chat.completion_create_params import CompletionCreateParamsBase
from openai.types.responses.response_create_params import ResponseCreateParamsBase
from pydantic import BaseModel
from typing_extensions import get_type_hints, is_typeddict

from tokensvc.catalog import Catalog
from tokensvc.counting import measure
from tokensvc.formats import parse_request


class GenerateContent(BaseModel):
    contents: list[genai.Content]
    config: genai.GenerateContentConfig


def samples(kind, within=()):
    """Values of a type that between them use each member of every union, and each field once."""
    kind = getattr(kind, "__value__", kind)
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return [value for member in arguments for value in samples(member, within)]
    if origin is typing.Literal:
        return list(arguments)
    if origin is typing.Annotated:
        return samples(arguments[0], within)
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence) or "SequenceNotStr" in str(origin):
        return [[value] for value in samples(arguments[0], within)]
    if origin is dict:
        return [{"key": "value"}]
    if is_typeddict(kind) or (isinstance(kind, type) and issubclass(kind, BaseModel)):
        return [] if kind in within else objects(kind, (*within, kind))
    if isinstance(kind, type) and issubclass(kind, str | bytes):
        return ["text"]
    return {int: [1], float: [1.0], bool: [True], object: [{"key": "value"}]}.get(kind, [])


def objects(kind, within):
    if is_typeddict(kind):
        marked = get_type_hints(kind, include_extras=True)
        hints = get_type_hints(kind)
        required = [name for name, hint in marked.items() if typing.get_origin(hint) is typing.Required]
    else:
        hints = {name: field.annotation for name, field in kind.model_fields.items()}
        required = [name for name, field in kind.model_fields.items() if field.is_required()]
    values = {name: samples(hint, within) for name, hint in hints.items()}
    if kind is genai.VideoMetadata:  # its strings are durations
        values |= {"start_offset": ["1s"], "end_offset": ["2s"]}
    least = {name: values[name][0] for name in (*required, "type", "input") if values.get(name)}
    return [least | {name: value} for name in values for value in values[name]] or [least]


@pytest.mark.parametrize(
    ("format", "kind", "model"),
    [
        ("anthropic", MessageCreateParamsBase, "claude-sonnet-4-5"),
        ("openai-responses", ResponseCreateParamsBase, "gpt-5"),
        ("openai-chat", CompletionCreateParamsBase, "gpt-4o"),
        ("gemini", GenerateContent, "gemini-2.5-pro"),
    ],
    ids=["anthropic", "openai-responses", "openai-chat", "gemini"],
)
def test_no_field_is_unread_and_no_block_unknown(format, kind, model):
    profile, bodies = Catalog().profile(model), samples(kind)
    warnings = {warning for body in bodies for warning in measure(parse_request(body, format), profile).warnings}

    assert len(bodies) > 50
    assert sorted(warning for warning in warnings if warning.startswith(("Unread", "A block"))) == []
