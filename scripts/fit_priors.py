"""Fit the priors' adjustments and errors to recorded usage.

    python -m scripts.fit_priors RECORDINGS [--out FILE]

Each record needs `model`, `provider`, `format`, `request`, `prompt_tokens` and `source`; those whose `countable` is
false are left out. Install the real tokenizers first, or a stand-in's errors are mistaken for markup.
"""

import argparse
import hashlib
import tempfile
from collections import Counter, defaultdict
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import linprog

from benchmarks.recordings import read_records
from tokensvc.catalog import Catalog, Profile
from tokensvc.catalog.families import UNKNOWN_FAMILY
from tokensvc.catalog.fitted import PRIORS_FILE, Adjustment, scopes
from tokensvc.counting import measure
from tokensvc.counting.features import KINDS
from tokensvc.formats import parse_request

FITTED = ("tool_schemas", *(name for name, kind in KINDS.items() if kind == "framing" and name != "markup"))
# Recordings are short, so a fit could explain a fixed cost by one of these and then miss by far on a long history.
PER_TURN = ("messages", "replies", "continuations", "calls", "results", "parallel_groups", "parallel_calls")
# Of explanations that fit equally well, prefer the one that changes the least: a cost of some requests to a cost of
# all, and either to one that grows with the request.
RELUCTANCE = {
    "requests": 1.05,
    **dict.fromkeys(("tool_count", "messages", "replies", "continuations", "parallel_calls"), 1.3),
    "tool_schemas": 3.0,
}
# An adjustment must explain more than this many requests' worth of error, so that no single record makes a rule.
# Scopes of one format or gateway need more, and so get only what their family as a whole does not share.
FAMILY_EVIDENCE = 1.2
NARROW_EVIDENCE = 1.6
SLOPE_STEP = 0.02
USUAL_TOOLS_ERROR = 0.08  # what the tools error is drawn towards where small tools say little about it
ERROR_FOLDS = 4
MIN_ERROR_ROWS = 12
OUTLIER_SHARE = 0.02


class Row(Struct, frozen=True):
    """One distinct request, as the published weights see it."""

    source: str
    scopes: tuple[str, ...]
    counts: tuple[tuple[str, float], ...]
    residual: float
    size: int
    explained_variance: float  # from a stand-in tokenizer and from doubt


Array = NDArray[np.float64]
Weights = dict[tuple[str, str], float]  # by scope and feature

_rows: dict[bytes, Row] = {}


def fit_priors(records: list[dict[str, Any]], out: Path) -> None:
    """Write a priors file for `Catalog(priors=out)`. Measures and fits are reused by later calls."""
    groups: dict[str, dict[Row, None]] = defaultdict(dict)
    for record in records:
        if record.get("countable", True) and record["prompt_tokens"] > 0:
            row = _row(record)
            groups[row.scopes[0]][row] = None
    groups.pop(UNKNOWN_FAMILY, None)  # unknown models have nothing in common
    priors: dict[str, Adjustment] = {}
    for rows in groups.values():
        priors |= _fit_group(tuple(rows))
    out.write_bytes(msgspec.json.format(msgspec.json.encode(priors, order="sorted")) + b"\n")


@cache
def _published(model: str, gateway: str) -> Profile:
    with tempfile.TemporaryDirectory() as folder:
        empty = Path(folder, "priors.json")
        empty.write_text("{}")
        return Catalog(empty).profile(model, gateway)


def _row(record: dict[str, Any]) -> Row:
    fields = [record[name] for name in ("source", "model", "provider", "format", "prompt_tokens", "request")]
    key = hashlib.sha256(msgspec.json.encode(fields)).digest()
    if key not in _rows:
        _rows[key] = _measure_row(record)
    return _rows[key]


def _measure_row(record: dict[str, Any]) -> Row:
    profile = _published(record["model"], record["provider"])
    prior = profile.prior(record["format"])
    counts: dict[str, float] = defaultdict(float)
    for block in measure(parse_request(record["request"], record["format"]), profile).blocks:
        for name, count in block.counts.items():
            counts[name] += count
    estimate = sum(prior.weights.get(name, 0) * count for name, count in counts.items())
    fitted = [name for name in FITTED if not (profile.rules.verified_turns and name in PER_TURN)]
    return Row(
        source=record["source"],
        scopes=tuple(scopes(profile.rules, record["format"], record["provider"].lower())),
        counts=tuple((name, counts[name]) for name in fitted if counts[name]),
        residual=record["prompt_tokens"] - estimate,
        size=record["prompt_tokens"],
        explained_variance=(prior.text_error * counts["text"]) ** 2 + counts["doubt"] ** 2,
    )


@lru_cache(maxsize=256)
def _fit_group(rows: tuple[Row, ...]) -> dict[str, Adjustment]:
    by_scope: dict[str, dict[str, float]] = defaultdict(dict)
    for (scope, feature), change in _fit_weights(rows).items():
        by_scope[scope][feature] = change
    errors = _fit_errors(rows)
    return {scope: Adjustment(by_scope[scope], *errors.get(scope, ())) for scope in {*by_scope, *errors}}


def _fit_weights(rows: tuple[Row, ...]) -> Weights:
    """Least absolute error with an absolute penalty, which leaves a published weight exactly alone when it is right."""
    if not rows:
        return {}
    # Requests of one shape from one source mostly repeat one another, so together they weigh less than their number.
    shapes = [(row.source, row.scopes, tuple(name for name, _ in row.counts)) for row in rows]
    repeats = Counter(shapes)
    trust = [
        repeats[shape] ** -0.5 / (1 + row.explained_variance / 100) ** 0.5
        for row, shape in zip(rows, shapes, strict=True)
    ]
    merged: dict[tuple[tuple[str, ...], tuple[tuple[str, float], ...], float], float] = defaultdict(float)
    for row, weight in zip(rows, trust, strict=True):
        merged[row.scopes, row.counts, row.residual] += weight

    columns: dict[tuple[str, str], dict[int, float]] = defaultdict(dict)
    for index, (row_scopes, counts, _) in enumerate(merged):
        for scope in row_scopes:
            for name, count in counts:
                columns[scope, name][index] = count
    entries = [(count, index, at) for at, column in enumerate(columns.values()) for index, count in column.items()]
    values, row_indices, column_indices = zip(*entries, strict=True)
    design = sparse.csr_array((values, (row_indices, column_indices)))
    penalty = np.array([_penalty(*key, list(column.values())) for key, column in columns.items()])
    residuals, row_weights = np.array([(key[2], weight) for key, weight in merged.items()]).T
    # The dual of the regression is the smaller problem, and its multipliers are the coefficients.
    solution = linprog(
        c=-residuals,
        A_ub=sparse.vstack([design.T, -design.T]),
        b_ub=np.r_[penalty, penalty],
        bounds=np.c_[-row_weights, row_weights],
    )
    up, down = np.split(-solution.ineqlin.marginals, 2)
    steps = np.array([SLOPE_STEP if feature == "tool_schemas" else 1.0 for _, feature in columns])
    changes = np.round((up - down) / steps) * steps
    active = np.flatnonzero(np.abs(up - down) > steps / 10)
    changes[active] = _polish(
        changes[active], steps[active], design[:, active].toarray(), residuals, row_weights, penalty[active]
    )
    return {key: round(float(change), 3) for key, change in zip(columns, changes, strict=True) if change}


def _polish(changes: Array, steps: Array, design: Array, residuals: Array, weights: Array, penalty: Array) -> Array:
    """Markup costs whole tokens. Rounding each weight alone can miss their best sum, so try its neighbours."""
    left = residuals - design @ changes
    for index in [*range(len(changes))] * 3:
        moves = np.array([0, -1, 1]) * steps[index]
        losses = np.abs(left - moves[:, None] * design[:, index]) @ weights + penalty[index] * np.abs(
            changes[index] + moves
        )
        move = moves[losses.argmin()]
        changes[index] += move
        left -= move * design[:, index]
    return changes


def _penalty(scope: str, feature: str, counts: list[float]) -> float:
    evidence = NARROW_EVIDENCE if "/" in scope or "@" in scope else FAMILY_EVIDENCE
    return evidence * float(np.mean(counts)) * RELUCTANCE.get(feature, 1.0)


def _fit_errors(rows: tuple[Row, ...]) -> dict[str, tuple[float | None, float]]:
    """Each scope's errors, from residuals of weights that were fitted without the row's source."""
    sources = [source for source, _ in Counter(row.source for row in rows).most_common()]
    fold_of = {source: rank % ERROR_FOLDS for rank, source in enumerate(sources)}
    samples: dict[str, list[tuple[float, float, float]]] = defaultdict(list)
    for fold in sorted(set(fold_of.values())):
        weights = _fit_weights(tuple(row for row in rows if fold_of[row.source] != fold))
        for row in rows:
            if fold_of[row.source] == fold:
                change = sum(
                    weights.get((scope, name), 0) * count for scope in row.scopes for name, count in row.counts
                )
                sample = (row.residual - change, dict(row.counts).get("tool_schemas", 0), row.explained_variance)
                for scope in row.scopes:
                    if "@" not in scope:
                        samples[scope].append(sample)
    return {scope: _likeliest_errors(found) for scope, found in samples.items() if len(found) >= MIN_ERROR_ROWS}


def _likeliest_errors(samples: list[tuple[float, float, float]]) -> tuple[float | None, float]:
    """The tools and framing errors under which the residuals are likeliest, the worst few aside."""
    residual, tools, explained = np.array(samples).T
    tools_errors, framing_errors = np.geomspace(0.005, 0.5, 17), np.geomspace(0.5, 256, 19)
    variance = explained + (tools_errors[:, None, None] * tools) ** 2 + framing_errors[None, :, None] ** 2
    surprise = np.sort(residual**2 / variance + np.log(variance))
    kept = surprise[..., : len(samples) - int(OUTLIER_SHARE * len(samples))].sum(axis=-1)
    kept += 4 * np.log(tools_errors[:, None] / USUAL_TOOLS_ERROR) ** 2
    tools_index, framing_index = np.unravel_index(kept.argmin(), kept.shape)
    tools_error = round(float(tools_errors[tools_index]), 3) if np.count_nonzero(tools) >= MIN_ERROR_ROWS else None
    return tools_error, round(float(framing_errors[framing_index]), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recordings", type=Path)
    parser.add_argument("--out", type=Path, default=PRIORS_FILE)
    arguments = parser.parse_args()
    fit_priors(read_records(arguments.recordings), arguments.out)


if __name__ == "__main__":
    main()
