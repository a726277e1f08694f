"""From a log's records to feedback."""

import re
from dataclasses import dataclass
from typing import Any

from tokensvc.errors import InvalidInputError
from tokensvc.formats import model_named_in
from tokensvc.logs.records import Record, milliseconds
from tokensvc.schemas.replies import Count, ErrorReceipt, UsageReceipt
from tokensvc.service import counting, reports
from tokensvc.service.reported_call import Origin, read_error_report, read_usage_report
from tokensvc.service.store import Store
from tokensvc.service.subjects import caller_of, with_envelope
from tokensvc.storage.routes import RouteKey

NO_OUTCOME = "has none of `usage`, `prompt_tokens`, `response`, `error` and `body`, or no request to go with it"
_TIMES = ("sent_at", "time", "created_at", "timestamp")
# A scope of its own, so that a logged refusal inflates no live client, and a logged success ends no inflation.
_CLIENT = "tokensvc import"


@dataclass(frozen=True)
class LoggedCall:
    """One logged call. `fields` is the body that a feedback endpoint would take."""

    record: Record
    route: RouteKey
    fields: dict[str, Any]
    failed: bool
    origin: Origin

    @classmethod
    def of(
        cls, record: Record, id: object = None, model: str | None = None, gateway: str | None = None
    ) -> "LoggedCall":
        """`model` and `gateway` win over the record's own."""
        outcome = _outcome_of(record)
        fields: Any = {
            **with_envelope(record),
            "model": model or record.get("model"),
            "gateway": gateway or record.get("gateway") or record.get("provider") or None,
            "client": _CLIENT,
            "id": id,
            "status": _status_of(record),
            "sent_at": None,
            "usage": None,
            "prompt_tokens": None,
            **outcome,
        }
        request = fields["request"] if isinstance(fields.get("request"), dict) else {}
        if fields["model"] is None and model_named_in(request) is None:
            raise InvalidInputError("model", "is required; name it in the line, or pass --model")
        at = next(filter(None, (milliseconds(record.get(key)) for key in _TIMES)), None)
        origin = Origin(at, is_logged=True, is_partial=record.get("partial") is True)
        return cls(record, caller_of(fields, request).key, fields, "error" in outcome, origin)

    def count(self, store: Store) -> Count:
        return counting.count(store, self.fields)

    def report(self, store: Store) -> UsageReceipt | ErrorReceipt:
        read = read_error_report if self.failed else read_usage_report
        [recorded] = reports.record(store, [read(store, self.fields, self.origin)])
        return recorded.error_receipt() if self.failed else recorded.usage_receipt()


def _outcome_of(record: Record) -> dict[str, Any]:
    if record.get("error"):
        return {"error": record["error"]}
    # The usage object goes before a bare size, because it also shows when it is not to be trusted.
    if record.get("usage"):
        return {"usage": record["usage"]}
    for name, field in (("prompt_tokens", "prompt_tokens"), ("body", "error"), ("error", "error")):
        if record.get(name) is not None:
            return {field: record[name]}
    raise InvalidInputError("line", NO_OUTCOME)


def _status_of(record: Record) -> int | None:
    """Exports also write 400.0, "400" and "error". The status is only a hint, so it never costs a line."""
    found = re.fullmatch(r"([0-9]{3})(\.0)?", str(record.get("status")))
    return int(found[1]) if found else None
