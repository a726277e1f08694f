"""One call to a provider, and the report that it makes. Credentials stop here."""

import json
import re
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tokensvc.feedback import read_error
from tokensvc.formats import Format
from tokensvc.formats.streams import ReplyReader

_CREDENTIAL = re.compile(r"auth|key$|secret|password|credential|cookie|headers$|token$", re.IGNORECASE)
# Bodies carry credentials at their top, for routers such as LiteLLM, and in the entries of remote tools.
_REMOTE_TOOLS = ("tools", "mcp_servers")
# Local servers get keys such as "x" or "anything". Blanking every such word would change the prompt's size.
_LEAST_KEY_IN_ERROR, _LEAST_KEY_IN_PROMPT = 6, 16


def keys_in(headers: Mapping[str, str]) -> list[str]:
    return [value.rpartition(" ")[2] for name, value in headers.items() if _CREDENTIAL.search(name)]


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

    def report(self) -> tuple[str, dict[str, Any]] | None:
        """The route and the fields to post, if the call says anything about the size of its request."""
        if (outcome := self.reply.outcome()) is None:
            return None
        request = json.loads(self._without_keys(self.body.decode(), _LEAST_KEY_IN_PROMPT))
        if not isinstance(request, dict) or not (self.model or "model" in request):
            return None
        fields: dict[str, Any] = {
            "request": _without_credentials(request),
            "format": self.format,
            "id": uuid.uuid4().hex,
        }
        fields["model"] = self.model
        if "usage" in outcome:
            return "/feedback/usage", {**fields, **outcome, "sent_at": self.sent_at}
        status = self.reply.status if self.reply.status >= 400 else None
        if read_error(outcome["error"], status).kind != "context_overflow":
            return None
        error = outcome["error"] if isinstance(outcome["error"], str) else json.dumps(outcome["error"])
        return "/feedback/error", {**fields, "error": self._without_keys(error, _LEAST_KEY_IN_ERROR), "status": status}

    def _without_keys(self, text: str, least_length: int) -> str:
        for key in self.keys:
            if len(key) >= least_length:
                text = text.replace(key, "[key]")
        return text


def _without_credentials(request: dict[str, Any]) -> dict[str, Any]:
    def plain(fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {name: value for name, value in fields.items() if not _CREDENTIAL.search(name)}

    remote = {name: list(map(plain, request[name])) for name in _REMOTE_TOOLS if isinstance(request.get(name), list)}
    return {**plain(request), **remote}
