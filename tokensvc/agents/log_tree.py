"""Logs in which each row names its parent, so that a call's prompt is the path from the root to its row."""

from collections.abc import Callable
from typing import Generic, TypeVar

from tokensvc.agents.log_reader import Record

State = TypeVar("State")


class Tree(Generic[State]):
    """`step` adds a row to a state, in place. A path goes on from where an earlier one ended."""

    def __init__(self, parent_key: str, start: Callable[[], State], step: Callable[[State, Record], None]) -> None:
        self.rows: dict[str, Record] = {}
        self._parent_key, self._start, self._step = parent_key, start, step
        self._ends: dict[str, State] = {}

    def state_after(self, id: object) -> State:
        """It is valid until the next call."""
        path: dict[str, Record] = {}
        place = str(id)
        while place in self.rows and place not in self._ends and place not in path:
            path[place] = self.rows[place]
            place = str(path[place].get(self._parent_key))
        state = self._ends.pop(place) if place in self._ends else self._start()
        for row in reversed(path.values()):
            self._step(state, row)
        if str(id) in self.rows:
            self._ends[str(id)] = state
        return state
