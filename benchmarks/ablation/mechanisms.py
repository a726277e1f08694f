"""Each mechanism of the learner, and what takes its place when it is switched off."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from math import inf
from typing import Any
from unittest.mock import patch

import numpy as np

from tokensvc.calibration.offsets import Offsets

Switch = Callable[[], AbstractContextManager[Any]]


def _replaced(name: str, replacement: object) -> Switch:
    return lambda: patch(f"tokensvc.calibration.{name}", replacement)


def _no_regression(kinds: Any, *_: object) -> tuple[Any, Any]:
    return np.zeros(kinds.shape[1]), np.zeros((kinds.shape[1],) * 2)


def _for_any_client(offsets: Offsets, kinds: Any, _client: object, slopes: Any, nearest: Any = Offsets.nearest) -> Any:
    return nearest(offsets, kinds, None, slopes)


MECHANISMS: dict[str, Switch] = {
    "Anchors": _replaced("anchors.Anchors.find", lambda *_: None),
    "Finding a rewritten conversation by its size": _replaced("point.Point.seems_to_extend", lambda *_: False),
    "Hidden reasoning from output tokens": _replaced("point.Point.with_reasoning", lambda request, *_: request),
    "Slopes": _replaced("learner.Learner._with_step", lambda learner, *_: learner),
    "Slopes for kinds of text": _replaced("slopes._regress", _no_regression),
    "Offsets by kind of request": _replaced("learner.kinds_of", lambda _: []),
    "Each client's own offsets": _replaced("offsets.Offsets.nearest", _for_any_client),
    "Shrinking of offsets": _replaced("learner.shrunk", lambda base, _request, slopes, *_: base.offset(slopes)),
    "Weights of offsets": _replaced("offsets._weight", lambda _: 1.0),
    "Less weight for steps after a jump": _replaced("judgement.JUMP_WEIGHT", 1.0),
    "A cap on one caller's votes": _replaced("slopes.MAX_CALLER_VOTES", inf),
    "Leaving out an outvoted caller's steps": _replaced("slopes.JUMP_WEIGHT", inf),
    "Setting aside what is no size": _replaced("judgement._why_not_a_size", lambda *_: None),
    "The measured margin": _replaced("learner.measured_margin", lambda *_: 0.0),
    "Keeping faulty callers out of that margin": _replaced("shortfalls._without_faults", list),
    "A margin for a tokenizer that turns out to differ": _replaced("slopes.Slopes.mismatch", 0.0),
    "Finding a change": _replaced("learner.find_change", lambda *_: None),
    "Shifting what was learned after a change": _replaced("drift._plain_shift", lambda *_: None),
    "No flag for jumps without a common cause": _replaced("drift._are_repriced", lambda *_: True),
}
