"""One measured result beside its goal."""

from collections.abc import Iterable
from dataclasses import dataclass

from benchmarks.tables import table


@dataclass(frozen=True)
class Figure:
    name: str
    measured: str
    goal: str
    is_met: bool

    @classmethod
    def at_most(cls, name: str, share: float, goal: float) -> "Figure":
        return cls(name, f"{share:.2%}", f"≤ {goal * 100:g}%", share <= goal)

    @classmethod
    def at_least(cls, name: str, share: float, goal: float) -> "Figure":
        return cls(name, f"{share:.2%}", f"≥ {goal * 100:g}%", share >= goal)


def figure_table(title: str, figures: Iterable[Figure]) -> str:
    rows = [[f.name, f.measured, f.goal if f.is_met else f"**missed:** {f.goal}"] for f in figures]
    return table((title, "Measured", "Goal"), rows)
