"""One call to a provider, and the report that it makes. Credentials stop here."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tokensvc.errors import TokensvcError
from tokensvc.feedback.error import read_error
from tokensvc.formats import FORMATS, Format, model_named_in
from tokensvc.formats.streams import ReplyReader

# Names are read as lower-case words with `_` between them. One that is not known to be harmless is a credential.
_CREDENTIAL = re.compile(r"auth(?!ors?(?:_|$))|secret|password|credential|cookie|headers$|(?:key|token)$")
_HARMLESS = re.compile(
    r"(?:^|_)(?:(?:cache|idempotency|routing|partition|shard|sort|affinity|dedup|dedupe)_key"
    r"|(?:stop|start|end|bos|eos|eot|pad|unk|sep|mask|special|max|min|per|first|last|page|continuation)_token)$"
)
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9]+")
# Bodies carry credentials at their top, for routers such as LiteLLM, and in the entries of remote tools.
_REMOTE_TOOLS = ("tools", "mcp_servers")
# Local servers get keys such as "x" or "anything". Blanking every such word would change the prompt's size.
_MIN_KEY_IN_ERROR, _MIN_KEY_IN_PROMPT = 6, 16
_ABOUT_SIZE = ("context_overflow", "payload_too_large")


class NothingToReportError(TokensvcError):
    """The call says nothing about the size of its request. The message says why."""


def keys_in(headers: Mapping[str, str]) -> list[str]:
    return [value.rpartition(" ")[2] for name, value in headers.items() if _is_credential(name)]


@dataclass(frozen=True, repr=False)
class Exchange:
    format: Format
    model: str | None  # when the URL names it
    body: bytes
    keys: list[str]
    sent_at: int
    reply: ReplyReader

    @property
    def size(self) -> int:
        return len(self.body) + self.reply.size

    def subject(self) -> dict[str, Any]:
        """The fields that say what was sent."""
        try:
            request = json.loads(self._without_keys(self.body.decode("utf-8-sig"), _MIN_KEY_IN_PROMPT))
        except (ValueError, RecursionError):
            request = None
        if not isinstance(request, dict):
            raise NothingToReportError("its body is not a JSON object")
        if not (self.model or model_named_in(request)):
            raise NothingToReportError("it names no model")
        return {"request": _without_credentials(request), "format": self.format, "model": self.model}

    def outcome(self) -> dict[str, Any]:
        """The fields that say what came back: `usage`, or the `error` of a request that was too long or too large."""
        status = self.reply.status if self.reply.status >= 300 else None
        if (outcome := self.reply.outcome()) is None and status is None:
            raise NothingToReportError(FORMATS[self.format].why_no_usage)
        if outcome and "usage" in outcome:
            return {**outcome, "sent_at": self.sent_at}
        if outcome is None or read_error(outcome["error"], status, self.body).kind not in _ABOUT_SIZE:
            raise NothingToReportError(f"the upstream answered {status or 'with an error'}, which is no overflow")
        error = outcome["error"] if isinstance(outcome["error"], str) else json.dumps(outcome["error"])
        return {"error": self._without_keys(error, _MIN_KEY_IN_ERROR), "status": status}

    def _without_keys(self, text: str, min_length: int) -> str:
        for key in self.keys:
            if len(key) >= min_length:
                text = text.replace(key, "[key]")
        return text


def _is_credential(name: str) -> bool:
    words = _WORD_BREAK.sub("_", name).lower()
    # What stands before a harmless ending can still make a credential, as in `secret_cache_key`.
    return _CREDENTIAL.search(_HARMLESS.sub("_", words)) is not None


def _without_credentials(request: dict[str, Any]) -> dict[str, Any]:
    def plain(fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {name: value for name, value in fields.items() if not _is_credential(name)}

    remote = {name: list(map(plain, request[name])) for name in _REMOTE_TOOLS if isinstance(request.get(name), list)}
    return {**plain(request), **remote}
