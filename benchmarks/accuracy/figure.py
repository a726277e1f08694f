"""One measured result beside its goal."""

from dataclasses import dataclass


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
