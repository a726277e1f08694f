"""Scores on recorded calls."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median, quantiles
from tempfile import TemporaryDirectory

from benchmarks.accuracy.rivals import RivalEstimates
from benchmarks.figure import Figure
from benchmarks.recordings import Record, Replayed, is_scored, replay
from scripts.fit_priors import fit_priors
from tokensvc import TokenService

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
_SETTLED_REPORTS = 10


@dataclass(frozen=True)
class HeldOut:
    everything: list[Replayed]
    without_uncountable: list[Replayed]

    @property
    def scored(self) -> list[Replayed]:
        return [result for result in self.everything if is_scored(result.record)]


def replay_held_out(records: list[Record]) -> HeldOut:
    """Each source meets an empty database, and priors that were fitted on the other sources only."""
    held_out = HeldOut([], [])
    with TemporaryDirectory() as folder:
        for number, source in enumerate(dict.fromkeys(record["source"] for record in records)):
            priors = Path(folder) / f"{number}.json"
            fit_priors([record for record in records if record["source"] != source], priors)
            own = [record for record in records if record["source"] == source]
            with TokenService(":memory:", priors=priors) as service:
                held_out.everything.extend(replay(service, own))
            with TokenService(":memory:", priors=priors) as service:
                held_out.without_uncountable.extend(replay(service, (r for r in own if r["countable"])))
    return held_out


def headline(held_out: HeldOut) -> Iterator[Figure]:
    scored = held_out.scored
    errors = [result.error for result in scored]
    yield Figure.at_most("No feedback: mean error", fmean(r.raw_error for r in scored), 0.03)
    yield Figure.at_most("With feedback: mean error", fmean(errors), 0.012)
    yield Figure.at_most("With feedback: 90th percentile", quantiles(errors, n=10)[-1], 0.02)
    yield Figure.at_most("Later turns: mean error", fmean(r.error for r in scored if r.record["turn"]), 0.005)
    chat = [r for r in scored if r.record["format"] == "openai-chat" and re.search(r"gpt-4(o|\.1)", r.record["model"])]
    exact = fmean(r.count.raw == r.reported for r in chat)
    yield Figure.at_least("GPT-4o and 4.1 in chat format, no feedback: exact to the token", exact, 0.85)
    yield Figure.at_least("`tokens` is at least the reported size", _bound_held(scored), 0.99)
    margin = median(r.count.tokens / r.reported - 1 for r in scored if r.earlier_reports >= _SETTLED_REPORTS)
    yield Figure.at_most(f"… with a median margin, after {_SETTLED_REPORTS} reports, of", margin, 0.03)
    for tag, name, goal in (("image", "images", 0.03), ("document", "PDFs and other documents", 0.15)):
        own = [r.raw_error for r in held_out.everything if r.record["countable"] and tag in r.record["tags"]]
        yield Figure.at_most(f"{len(own)} countable requests with {name}, no feedback: median error", median(own), goal)


def family_rows(scored: list[Replayed]) -> Iterator[list[str]]:
    for name, results in _by_family(scored):
        ours = [fmean(r.raw_error for r in results), fmean(r.error for r in results)]
        yield [name, f"{len(results):,}", *_percent(ours), f"{_bound_held(results):.1%}"]


def rival_rows(scored: list[Replayed], rivals: RivalEstimates) -> Iterator[list[str]]:
    shared = [result for result in scored if result.record["id"] in rivals]
    for name, results in [("**All**", shared), *_by_family(shared)]:
        yield [name, f"{len(results):,}", *_percent(_errors_beside_rivals(results, rivals))]


def uncountable_rows(held_out: HeldOut) -> Iterator[list[str]]:
    by_reason = defaultdict(list)
    for result in held_out.everything:
        reasons = result.record.get("why_not") or []
        for reason in [reasons] if isinstance(reasons, str) else reasons:
            by_reason[reason].append(result)
    for reason in ("encrypted_reasoning", "server_tool", "file_reference", "remote_url", "audio_video", "server_state"):
        if results := [result for result in by_reason[reason] if result.reported]:
            error, margin = (
                median(r.error for r in results),
                median(r.count.tokens / r.count.estimate - 1 for r in results),
            )
            name = reason.replace("_", " ").capitalize()
            yield [name, f"{len(results):,}", f"{error:.1%}", f"{margin:.0%}", f"{_bound_held(results):.0%}"]


def long_figures(records: list[Record], gemma: Path | None) -> tuple[list[Figure], list[Replayed]]:
    with TokenService(":memory:") as service:
        results = list(replay(service, records))
    figures = [
        Figure.at_most("Stand-in tokenizer, no feedback: mean error", fmean(r.raw_error for r in results), 0.025),
        Figure.at_most("Stand-in tokenizer, with feedback: mean error", fmean(r.error for r in results), 0.003),
    ]
    if gemma:
        with TokenService(":memory:") as service:
            for gateway, model in {(record["provider"], record["model"]) for record in records}:
                service.override_model(model, gateway, tokenizer=str(gemma))
            real = list(replay(service, records))
        figures += [
            Figure.at_most("Gemma 3's tokenizer, no feedback: mean error", fmean(r.raw_error for r in real), 0.01),
            Figure.at_most("Gemma 3's tokenizer, with feedback: mean error", fmean(r.error for r in real), 0.003),
        ]
    return figures, results


def _errors_beside_rivals(results: list[Replayed], rivals: RivalEstimates) -> list[float]:
    rows = [[*map(r.error_of, rivals[r.record["id"]]), r.raw_error, r.error] for r in results]
    return [fmean(column) for column in zip(*rows, strict=True)]


def _family(result: Replayed) -> str:
    return next(name for name, pattern in _FAMILIES.items() if re.search(pattern, result.record["model"].lower()))


def _by_family(results: list[Replayed]) -> list[tuple[str, list[Replayed]]]:
    groups = defaultdict(list)
    for result in results:
        groups[_family(result)].append(result)
    return sorted(groups.items(), key=lambda group: -len(group[1]))


def _bound_held(results: list[Replayed]) -> float:
    return fmean(result.count.tokens >= result.reported for result in results)


def _percent(shares: Iterable[float]) -> list[str]:
    return [f"{share:.2%}" for share in shares]
