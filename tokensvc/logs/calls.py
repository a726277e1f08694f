"""From a log's records to feedback."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, BinaryIO

from tokensvc.errors import InvalidInputError
from tokensvc.formats import model_named_in
from tokensvc.logs.files import read_lines
from tokensvc.schemas.replies import Count, ErrorReceipt, UsageReceipt
from tokensvc.service import TokenService
from tokensvc.service.subjects import caller_of, with_envelope
from tokensvc.storage.routes import RouteKey

Record = dict[str, Any]

# A scope of its own, so that a logged refusal inflates no live client, and a logged success ends no inflation.
_CLIENT = "tokensvc import"


@dataclass(frozen=True)
class Call:
    """One logged call. `fields` is the body that a feedback route would take."""

    record: Record
    route: RouteKey
    fields: dict[str, Any]
    failed: bool

    @classmethod
    def of(cls, record: Record, id: object = None, model: str | None = None, gateway: str | None = None) -> "Call":
        """`model` and `gateway` win over the record's own."""
        outcome = _outcome_of(record)
        fields: Any = {
            **with_envelope(record),
            "model": model or record.get("model"),
            "gateway": gateway or record.get("gateway") or record.get("provider") or None,
            "client": _CLIENT,
            "id": id,
            "status": _status_of(record),
            # Calls happen now, in the log's order. An old time would keep a success from ending the refusal before it.
            "sent_at": None,
            "usage": None,
            "prompt_tokens": None,
            **outcome,
        }
        request = fields["request"] if isinstance(fields.get("request"), dict) else {}
        if fields["model"] is None and model_named_in(request) is None:
            raise InvalidInputError("model", "is required; name it in the line, or pass --model")
        return cls(record, caller_of(fields, request).key, fields, "error" in outcome)

    def count(self, service: TokenService) -> Count:
        return service.count(**self.fields)

    def report(self, service: TokenService) -> UsageReceipt | ErrorReceipt:
        return service.report_error(**self.fields) if self.failed else service.report_usage(**self.fields)


def for_each_call(
    file: BinaryIO, name: str, use: Callable[[Call], None], model: str | None = None, gateway: str | None = None
) -> Iterator[tuple[int, str | None]]:
    """Hand each line's call to `use`, and yield the line's number with what was wrong with it, if anything."""
    seen: Counter[bytes] = Counter()
    for number, line in read_lines(file, name):
        problem = None
        try:
            record = _parse(line)
            id = record.get("id")
            use(Call.of(record, _id_by_content(record, seen) if id in (None, "") else id, model, gateway))
        except InvalidInputError as error:
            problem = error.cause if error.field == "line" else str(error)
        except RecursionError:
            problem = "is nested too deeply"
        yield number, problem


def _parse(line: str | InvalidInputError) -> Record:
    if isinstance(line, InvalidInputError):
        raise line
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        raise InvalidInputError("line", f"is not valid JSON: {error.msg}: column {error.colno}") from None
    except ValueError:
        raise InvalidInputError("line", "holds a number with too many digits") from None
    if not isinstance(record, dict):
        raise InvalidInputError("line", "is not a JSON object")
    return record


def _outcome_of(record: Record) -> dict[str, Any]:
    if record.get("error"):
        return {"error": record["error"]}
    # The usage object goes before a bare size, because it also shows when it is not to be trusted.
    if record.get("usage"):
        return {"usage": record["usage"]}
    for name, field in (("prompt_tokens", "prompt_tokens"), ("body", "error"), ("error", "error")):
        if record.get(name) is not None:
            return {field: record[name]}
    raise InvalidInputError("line", "has none of `usage`, `prompt_tokens`, `error` and `body`")


def _status_of(record: Record) -> int | None:
    """Exports also write 400.0, "400" and "error". The status is only a hint, so it never costs a line."""
    found = re.fullmatch(r"([0-9]{3})(\.0)?", str(record.get("status")))
    return int(found[1]) if found else None


def _id_by_content(record: Record, seen: Counter[bytes]) -> str:
    """The same however the log is saved and however it grows, yet different for each repeat within it."""
    digest = sha256(json.dumps(record, sort_keys=True).encode()).digest()[:16]
    seen[digest] += 1
    return f"{digest.hex()}-{seen[digest]}"
