"""Error against the number of reports that a route has had."""

from itertools import pairwise
from pathlib import Path
from statistics import fmean

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.accuracy.rivals import RIVALS, RivalEstimates
from benchmarks.recordings import Replayed

_EDGES = (0, 1, 3, 10, 30, 100, 100_000)


def plot_learning(scored: list[Replayed], rivals: RivalEstimates, path: Path) -> None:
    shared = [result for result in scored if result.record["id"] in rivals]
    bins = [[r for r in shared if least <= r.earlier_reports < most] for least, most in pairwise(_EDGES)]
    spans = ["0", "1-2", "3-9", "10-29", "30-99", "100+"]
    labels = [f"{span}\n({len(results)})" for span, results in zip(spans, bins, strict=True)]
    lines = {
        name: [fmean(r.error_of(rivals[r.record["id"]][index]) for r in results) for results in bins]
        for index, name in enumerate(RIVALS)
    }
    lines["tokensvc, ignoring feedback"] = [fmean(r.raw_error for r in results) for results in bins]
    lines["tokensvc"] = [fmean(r.error for r in results) for results in bins]

    figure = Figure(figsize=(8.5, 4), layout="constrained")
    axes = figure.subplots()
    for (name, errors), color in zip(
        lines.items(), ("#999999", "#e69f00", "#d55e00", "#56b4e9", "#0050a0"), strict=True
    ):
        axes.plot(labels, [100 * error for error in errors], "o-", color=color, label=name)
    axes.set(yscale="log", xlabel="Earlier reports on the route (records)", ylabel="Mean error")
    axes.yaxis.set_major_formatter("{x:g}%")
    axes.grid(axis="y", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    # A fixed salt and no date, so that the same figures give the same file.
    with rc_context({"svg.hashsalt": "tokensvc", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
