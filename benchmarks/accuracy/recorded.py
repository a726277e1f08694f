"""Scores on recorded calls. A whole file meets one database with the shipped priors, and every call is reported."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from random import Random
from statistics import fmean, median

from benchmarks.accuracy.rivals import RivalEstimates
from benchmarks.recordings import Record, Replayed, is_scored, replay
from benchmarks.simulation import texts
from tokensvc.logs.calls import LoggedCall
from tokensvc.service import counting
from tokensvc.service.calibrations import get_model, iter_calibrations
from tokensvc.service.store import Store
from tokensvc.storage.routes import RouteKey

SCORE_COLUMNS = ("Calls", "Mean error", "Median error", "Bound held", "Median margin")
_FAMILIES = {
    "gpt-oss": "gpt-oss",
    "OpenAI": r"gpt-|(^|/)o\d",
    "Claude": "claude",
    "Gemini": "gemini|gemma",
    "DeepSeek": "deepseek(?!-r1-distill)",
    "Grok": "grok",
    "Mistral": "stral|xtral",
    "Qwen": "qwen",
    "Llama": "llama",
    "Other": "",
}
_PLAIN_PROMPT_CHARACTERS = 230_000  # about 50,000 tokens
_FAR_FROM_RAW = 0.05


class Replay:
    """One file's calls: counted on an empty database, counted before each report, and counted after them all."""

    def __init__(self, records: list[Record]) -> None:
        with Store(":memory:") as store:
            self.no_feedback = _count_all(store, records)
            self.with_feedback = list(replay(store, records))
            self.afterwards = _count_all(store, records)
            self.plain_factors = _plain_factors(store)
            self.drift_flags = sum(route.drift is not None for route in iter_calibrations(store))


def scored(results: list[Replayed]) -> list[Replayed]:
    return [result for result in results if is_scored(result.record)]


def later_turns(results: list[Replayed]) -> list[Replayed]:
    """All but each conversation's first call in the file."""
    first: dict[str, Replayed] = {}
    return [result for result in results if first.setdefault(result.record["conversation"], result) is not result]


def score_row(name: str, results: list[Replayed]) -> list[str]:
    errors = [result.error for result in results]
    margin = median(result.count.tokens / result.reported - 1 for result in results)
    return [name, f"{len(results):,}", *_percent([fmean(errors), median(errors), _bound_held(results), margin])]


def state_row(name: str, result: Replay) -> list[str]:
    """What a file leaves behind."""
    far = [route for route, factor in result.plain_factors.items() if abs(factor - 1) > _FAR_FROM_RAW]
    error = fmean(each.error for each in scored(result.afterwards))
    named = f": {', '.join(far)}" if far else ""
    return [name, f"{error:.2%}", f"{len(far)} of {len(result.plain_factors)}{named}", str(result.drift_flags)]


def shuffled(records: list[Record], seed: int) -> list[Record]:
    """The conversations in another order, each with its turns in their own."""
    conversations = defaultdict(list)
    for record in records:
        conversations[record["conversation"]].append(record)
    order = Random(seed).sample(list(conversations), len(conversations))
    return [record for conversation in order for record in conversations[conversation]]


def family_rows(results: list[Replayed]) -> Iterator[list[str]]:
    groups = defaultdict(list)
    for result in results:
        model = result.record["model"].lower()
        groups[next(name for name, pattern in _FAMILIES.items() if re.search(pattern, model))].append(result)
    for name, own in sorted(groups.items(), key=lambda group: -len(group[1])):
        errors = [fmean(r.raw_error for r in own), fmean(r.error for r in own), _bound_held(own)]
        yield [name, f"{len(own):,}", *_percent(errors)]


def rival_rows(name: str, results: list[Replayed], rivals: RivalEstimates) -> Iterator[list[str]]:
    shared = [result for result in results if result.record["id"] in rivals]
    errors = [[*map(r.error_of, rivals[r.record["id"]]), r.raw_error, r.error] for r in shared]
    for statistic, average in (("mean", fmean), ("median", median)):
        yield [f"{name}, {statistic}", f"{len(shared):,}", *_percent(map(average, zip(*errors, strict=True)))]


def uncountable_rows(results: list[Replayed]) -> Iterator[list[str]]:
    for reason in ("encrypted_reasoning", "server_tool", "file_reference", "remote_url", "audio_video", "server_state"):
        if own := [r for r in results if r.reported and reason in (r.record.get("why_not") or ())]:
            yield score_row(reason.replace("_", " ").capitalize(), own)


def _count_all(store: Store, records: list[Record]) -> list[Replayed]:
    return [Replayed(record, LoggedCall.of(record).count(store), 0) for record in records]


def _plain_factors(store: Store) -> dict[str, float]:
    """`estimate` ÷ `raw` for a long prompt of prose, on each route that has the model's own tokenizer."""
    request = {"messages": [{"role": "user", "content": texts.prose(Random(0), _PLAIN_PROMPT_CHARACTERS)}]}
    factors = {}
    for route in iter_calibrations(store):
        if get_model(store, RouteKey(route.gateway, route.model)).sources.tokenizer == "catalog":
            count = counting.count(store, {"model": route.model, "gateway": route.gateway, "request": request})
            factors[f"`{route.model}` on `{route.gateway}`"] = count.factor
    return factors


def _bound_held(results: list[Replayed]) -> float:
    return fmean(result.count.tokens >= result.reported for result in results)


def _percent(shares: Iterable[float]) -> list[str]:
    return [f"{share:.2%}" for share in shares]
