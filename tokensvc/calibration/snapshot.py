"""A route's state as bytes, so that loading it replays only its newest observations."""

from collections.abc import Iterable
from hashlib import sha256
from typing import Any, get_args

import msgspec
import numpy as np
from msgspec import Raw, Struct
from msgspec.structs import replace

from tokensvc.calibration.fragments import Fragments
from tokensvc.calibration.learner import Learner
from tokensvc.calibration.limits import Limits
from tokensvc.calibration.observations import Observation, Overflow, Override, Report
from tokensvc.calibration.route import LEARNER_VERSION, RouteState
from tokensvc.calibration.scorecard import Scorecard
from tokensvc.calibration.terms import TERMS
from tokensvc.catalog import Profile
from tokensvc.counting.measure import MEASURE_VERSION
from tokensvc.formats import Format


class Snapshot(Struct, frozen=True):
    """`learner` is read only by a release with the same fingerprint. The rest is a stored format."""

    fingerprint: bytes
    learner: Raw
    override: Override
    limits: Limits
    fragments: Fragments
    scorecard: Scorecard
    text_mix: dict[str, float]

    @classmethod
    def decode(cls, stored: bytes) -> "Snapshot":
        return msgspec.msgpack.decode(stored, type=cls)

    def suits(self, profile: Profile) -> bool:
        return self.fingerprint == _fingerprint(profile)

    def restore(self) -> RouteState:
        learner = msgspec.msgpack.decode(self.learner, type=Learner, dec_hook=_decode_array)
        return RouteState(learner, self.override, self.limits, self.fragments, self.scorecard, self.text_mix)

    def refit(self, observations: Iterable[Observation], profile: Profile) -> RouteState:
        """Learn again under a new prior, tokenizer or method. Limits, inflations and tallies stay as they were."""
        state = RouteState.unlearned(profile)
        for observation in observations:
            if isinstance(observation, Report | Overflow):
                state, _ = state.after(observation, profile)
        fragments = replace(self.fragments, weights=state.fragments.weights, changes=self.fragments.changes + 1)
        return replace(state, override=self.override, limits=self.limits, fragments=fragments, scorecard=self.scorecard)


def encode_snapshot(state: RouteState, profile: Profile) -> bytes:
    learner = Raw(msgspec.msgpack.encode(state.learner, enc_hook=_encode_array))
    return msgspec.msgpack.encode(
        Snapshot(
            _fingerprint(profile),
            learner,
            state.override,
            state.limits,
            state.fragments,
            state.scorecard,
            state.text_mix,
        )
    )


def _fingerprint(profile: Profile) -> bytes:
    priors = [profile.prior(format) for format in (None, *get_args(Format))]
    premises = [LEARNER_VERSION, MEASURE_VERSION, TERMS, profile.tokenizer, priors]
    premises += [profile.vocabulary.version, profile.chosen_family]
    return sha256(msgspec.json.encode(premises, order="deterministic", enc_hook=dict)).digest()


def _encode_array(array: Any) -> object:
    return array.shape, array.astype("<f8", copy=False).tobytes()


def _decode_array(_: type, stored: Any) -> object:
    shape, numbers = stored
    return np.frombuffer(numbers, "<f8").reshape(shape)
