"""Recorded calls, and replaying them through the service: count each one, then report it."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tokensvc.agents.log_reader import Record as Record
from tokensvc.logs import MIN_SCORED_TOKENS
from tokensvc.logs.calls import LoggedCall
from tokensvc.logs.evaluation import is_fit_to_score
from tokensvc.logs.files import read_text
from tokensvc.schemas.replies import Count
from tokensvc.service.store import Store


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
    with path.open("rb") as file:
        return [json.loads(line) for line in read_text(file, str(path)).split("\n") if line.strip()]


def is_scored(record: Record) -> bool:
    return is_fit_to_score(record, record["prompt_tokens"], MIN_SCORED_TOKENS)


def replay(store: Store, records: Iterable[Record]) -> Iterator[Replayed]:
    accepted: Counter[tuple[str, str]] = Counter()
    for record in records:
        call = LoggedCall.of(record)
        yield Replayed(record, call.count(store), accepted[call.route])
        accepted[call.route] += call.report(store).accepted
