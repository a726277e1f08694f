"""A model call that passes through the proxy."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import httpx2
import msgspec

from tokensvc.agents import agent_calling, session_in
from tokensvc.catalog.names import is_ollama_cloud
from tokensvc.errors import InvalidInputError
from tokensvc.feedback.exchange import Exchange, NothingToReportError, keys_in
from tokensvc.formats import FORMATS, Prompt, model_named_in
from tokensvc.formats.reading import value_at
from tokensvc.formats.registry import CallPath
from tokensvc.formats.streams import ReplyReader, stopped_for_context
from tokensvc.proxy.decoding import decoded
from tokensvc.proxy.downstream import Headers, end_to_end
from tokensvc.schemas.replies import Fit
from tokensvc.service.subjects import Caller, caller_of

TOKEN_HEADER, CLIENT_HEADER = "x-tokensvc-token", "x-tokensvc-client"

_NOT_PASSED_ON = (b"host", b"expect", TOKEN_HEADER.encode(), CLIENT_HEADER.encode())
_MAX_SETTING_BYTES = 4096
_TRY_AGAIN = (408, 429, 502, 503, 504, 529)
_PASSING_TROUBLE = re.compile(r"overloaded|rate.?limit|try again|retry", re.IGNORECASE)
_split_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def upstream_headers(headers: httpx2.Headers) -> Headers:
    return end_to_end(headers.raw, _NOT_PASSED_ON)


class CallSettings(NamedTuple):
    """What can be read without parsing the messages."""

    caller: Caller
    reserved_output: int
    own_window: int | None


class Edited(NamedTuple):
    body: bytes
    fit: Fit


@dataclass(frozen=True, repr=False)
class Call:
    """As the agent sent it."""

    gateway: str
    url: httpx2.URL
    path: CallPath
    headers: httpx2.Headers
    sent_body: bytes

    @property
    def is_compressed(self) -> bool:
        return bool(self.headers.get("content-encoding"))

    @cached_property
    def body(self) -> bytes:
        return decoded(self.sent_body, self.headers.get("content-encoding", ""))

    @property
    def agent(self) -> str | None:
        return agent.name if (agent := agent_calling(self.headers)) else None

    @property
    def session(self) -> str | None:
        return session_in(self.headers)

    def settings(self) -> CallSettings:
        """Raises ValueError for a body that is no model call."""
        try:
            parts = _split_object(self.body).items()
            fields = {key: msgspec.json.decode(part) for key, part in parts if len(part) < _MAX_SETTING_BYTES}
        except msgspec.DecodeError:  # it refuses half of a surrogate pair, which agents send when they cut a text
            fields = json.loads(self.body)
        format, model = FORMATS[self.path.format], self.path.model or model_named_in(fields)

        def tokens(paths: str) -> int:
            values = (value_at(fields, path) for path in paths.split())
            return max((value for value in values if isinstance(value, int) and value > 0), default=0)

        caller = caller_of({"model": model, "gateway": self.gateway, "client": self.headers.get(CLIENT_HEADER)})
        own_window = 0 if is_ollama_cloud(caller.key.model, self.gateway) else tokens(format.window_setting)
        return CallSettings(caller, tokens(format.output_settings), own_window or None)

    def asks_for_summary(self, prompt: Prompt) -> bool:
        agent = agent_calling(self.headers)
        texts = (part for message in prompt.messages[-1:] for part in message.parts if isinstance(part, str))
        return agent is not None and any(re.search(agent.summary_wording, text) for text in texts)


@dataclass(frozen=True, repr=False)
class Attempt:
    """One sending of a call, and its reply. A refused call is sent again once it is fitted."""

    call: Call
    edited: Edited | None
    sent_at: int
    reply: ReplyReader
    is_resend: bool = False

    @property
    def size(self) -> int:
        return len(self.call.sent_body) + len(self.edited.body if self.edited else b"") + self.reply.size

    def exchange(self) -> Exchange:
        call, body = self.call, self.edited.body if self.edited else self.call.body
        return Exchange(call.path.format, call.path.model, body, keys_in(call.headers), self.sent_at, self.reply)

    def was_refused(self) -> bool:
        """As too long. Some servers say so with a 200 and an empty answer."""
        try:
            outcome = self.exchange().outcome()
        except (NothingToReportError, InvalidInputError):
            return False
        return "error" in outcome or (not self.reply.has_output and stopped_for_context(outcome["usage"]))

    @property
    def has_failed(self) -> bool:
        return self.reply.status >= 400 or self.reply.has_error_event

    def invites_retry(self) -> bool:
        """Such an error says nothing against an edit, and agents try again on it. A refusal would end their task."""
        if self.reply.status in _TRY_AGAIN or 400 <= self.reply.status < 500:
            return self.reply.status in _TRY_AGAIN
        return _PASSING_TROUBLE.search(str((self.reply.outcome() or {}).get("error"))) is not None

    def fields(self) -> dict[str, Any]:
        return {
            **self.exchange().subject(),
            "gateway": self.call.gateway,
            "client": self.call.headers.get(CLIENT_HEADER),
        }
