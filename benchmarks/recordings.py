"""Recorded calls, and replaying them through the service: count each one, then report it."""

import gzip
import json
import lzma
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokensvc import TokenService
from tokensvc.wire.replies import Count

Record = dict[str, Any]

LEAST_SCORED_TOKENS = 200


@dataclass(frozen=True)
class Replayed:
    record: Record
    count: Count
    earlier_reports: int  # accepted on its route before it was counted

    @property
    def reported(self) -> int:
        return int(self.record["prompt_tokens"])

    @property
    def error(self) -> float:
        return self.error_of(self.count.estimate)

    @property
    def raw_error(self) -> float:
        return self.error_of(self.count.raw)

    def error_of(self, estimate: float) -> float:
        return abs(estimate - self.reported) / self.reported


def read_records(path: Path) -> list[Record]:
    with {".gz": gzip.open, ".xz": lzma.open}.get(path.suffix, open)(path, "rb") as lines:  # type: ignore[operator]
        return [json.loads(line) for line in lines if line.strip()]


def is_scored(record: Record) -> bool:
    has_media = {"image", "document"} & set(record.get("tags", ()))
    return bool(record.get("countable", True) and record["prompt_tokens"] >= LEAST_SCORED_TOKENS and not has_media)


def replay(service: TokenService, records: Iterable[Record]) -> Iterator[Replayed]:
    accepted: dict[tuple[str, str], int] = {}
    for record in records:
        route = record.get("provider", "default"), record["model"]
        call = {"gateway": route[0], "model": route[1], "request": record["request"], "format": record.get("format")}
        yield Replayed(record, service.count(**call), accepted.get(route, 0))
        # The usage object is read as a user's would be, with all its traps.
        size = {"usage": record["usage"]} if record.get("usage") else {"prompt_tokens": record["prompt_tokens"]}
        accepted[route] = accepted.get(route, 0) + service.report_usage(**call, **size).accepted
