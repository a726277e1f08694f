"""From a log's records to feedback."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import PureWindowsPath
from typing import Any

from tokensvc.agents.log_reader import InSession, Record, as_number, count_in
from tokensvc.agents.log_times import milliseconds
from tokensvc.conversations.reported_turn import Session, conversation_named
from tokensvc.errors import InvalidInputError
from tokensvc.feedback import read_error
from tokensvc.formats import model_named_in
from tokensvc.formats.usage import read_usage
from tokensvc.schemas.replies import Count, ErrorReceipt, UsageReceipt
from tokensvc.schemas.validation import valid_name
from tokensvc.service import counting, reports
from tokensvc.service.reported_call import (
    MeasuredRequest,
    Measurer,
    Origin,
    ReportedCall,
    read_error_report,
    read_usage_report,
)
from tokensvc.service.store import Store
from tokensvc.service.subjects import caller_of, with_envelope
from tokensvc.storage.routes import RouteKey

NO_OUTCOME = "has none of `usage`, `prompt_tokens`, `response`, `error` and `body`, or no request to go with it"
_TIMES = ("sent_at", "time", "created_at", "timestamp")
_SUBJECTS = ("request", "text", "message", "raw")
_IS_A_COUNT = re.compile(r"(tokens|tokencount|num_ctx)$", re.IGNORECASE)
# A scope of its own, so that a logged refusal inflates no live client, and a logged success ends no inflation.
_CLIENT = "tokensvc import"


@dataclass(frozen=True)
class LoggedCall:
    """One logged call. `fields` is the body that a feedback endpoint would take, with the rest of its record."""

    route: RouteKey
    fields: dict[str, Any]
    failed: bool
    origin: Origin
    stated_id: object = None  # under which it may also have been reported live
    stated_size: object = None  # its `prompt_tokens`, which a usage object goes before
    is_copy: bool = False

    @classmethod
    def of(
        cls,
        record: Record,
        id: object = None,
        model: str | None = None,
        gateway: str | None = None,
        agent: str | None = None,
    ) -> "LoggedCall":
        """`model` and `gateway` win over the record's own. `agent` is the one whose reader made the record."""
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
        fields["raw"], request = as_number(fields.get("raw")), {}
        if isinstance(fields.get("request"), dict):
            request = {key: as_number(v) if _IS_A_COUNT.search(key) else v for key, v in fields["request"].items()}
            fields["request"] = request
        if fields["model"] is None and model_named_in(request) is None:
            raise InvalidInputError("model", "is required; name it in the line, or pass --model")
        origin = Origin(_time_of(record), is_logged=True, is_partial=record.get("partial") in (True, "true"))
        route, failed = caller_of(fields, request).key, "error" in outcome
        if agent is None:
            return cls(route, fields, failed, origin, record.get("id") or None, as_number(record.get("prompt_tokens")))
        logged: InSession = fields.pop("session")
        origin = origin._replace(
            session=Session(agent, _project_of(logged.folder), conversation_named(logged.parent)),
            window=count_in(logged.window) or None,
            compacted=logged.compacted,
            side_call=logged.side_call,
            lacks_prompt=not request,
        )
        return cls(route, fields, failed, origin, is_copy=logged.is_copy)

    @staticmethod
    def is_about_size(record: Record) -> bool:
        """A session also logs timeouts and failed sign-ins, often before it has named a model."""
        return "error" not in record or read_error(record["error"] or "", _status_of(record)).kind == "context_overflow"

    @staticmethod
    def fingerprint(record: Record) -> str:
        """Of its id, time, request and outcome. Two exports of a call may differ in their other fields."""
        subjects = [as_number(with_envelope(record).get(name)) for name in _SUBJECTS]
        content = [str(as_number(record["id"])), _time_of(record), subjects, _outcome_of(record)]
        return sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]

    @property
    def sizes(self) -> tuple[int, ...]:
        """The prompt's size under each reading of its usage, the likeliest first."""
        if self.fields["usage"] is None:
            return () if self.failed else (count_in(self.fields["prompt_tokens"]),)
        usage = read_usage(self.fields["usage"], model=self.route.model)
        return tuple(filter(None, (usage.prompt_tokens, usage.alternative, usage.unusual)))

    def count(self, store: Store) -> Count:
        return counting.count(store, self.fields)

    def read(self, store: Store, measurer: Measurer = MeasuredRequest.of) -> ReportedCall:
        if self.failed:
            return read_error_report(store, self.fields, self.origin)
        return read_usage_report(store, self.fields, self.origin, measurer)

    def report(self, store: Store) -> UsageReceipt | ErrorReceipt:
        [recorded] = reports.record(store, [self.read(store)])
        return recorded.error_receipt() if self.failed else recorded.usage_receipt()


def _outcome_of(record: Record) -> dict[str, Any]:
    if record.get("error"):
        return {"error": record["error"]}
    # The usage object goes before a bare size, because it also shows when it is not to be trusted.
    if record.get("usage"):
        return {"usage": _with_numbers(record["usage"])}
    if record.get("prompt_tokens") is not None:
        return {"prompt_tokens": as_number(record["prompt_tokens"])}
    for name in ("body", "error"):
        if record.get(name) is not None:
            return {"error": record[name]}
    raise InvalidInputError("line", NO_OUTCOME)


def _with_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_numbers(each) for key, each in value.items()}
    return list(map(_with_numbers, value)) if isinstance(value, list) else as_number(value)


def _time_of(record: Record) -> int | None:
    """Its first time that can be read. `time` is also a usual name for how long a call took."""
    faults = []
    for key in _TIMES:
        try:
            if at := milliseconds(record.get(key), key):
                return at
        except InvalidInputError as fault:
            faults.append(fault)
    if faults:
        raise faults[-1]
    return None


def _status_of(record: Record) -> int | None:
    """Exports also write 400.0, "400" and "error". The status is only a hint, so it never costs a line."""
    status = count_in(record.get("status"))
    return status if 100 <= status <= 999 else None


def _project_of(folder: object) -> str | None:
    """A Windows path takes both kinds of slash, so logs from any system are read alike."""
    with suppress(InvalidInputError):
        return valid_name(PureWindowsPath(folder).name if isinstance(folder, str) else None, "project")
    return None
