"""Long work in pure Python pauses for a thread that is answering small counts.

Waiting for Python to take the GIL away by force made one small count in a hundred take 20 ms. Handing it over is quick.
"""

from threading import get_ident
from time import monotonic, sleep

_CLAIM_LASTS = 0.05
_WORK_BETWEEN_PAUSES = 0.0003


class _RightOfWay:
    def __init__(self) -> None:
        self._holder = 0
        self._held_until = self._next_pause = 0.0

    def claim(self) -> None:
        self._holder, self._held_until = get_ident(), monotonic() + _CLAIM_LASTS

    def give_way(self) -> None:
        if self._next_pause < monotonic() < self._held_until and get_ident() != self._holder:
            sleep(1e-5)
            self._next_pause = monotonic() + _WORK_BETWEEN_PAUSES


right_of_way = _RightOfWay()
