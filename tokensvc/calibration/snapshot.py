"""A route's state as bytes, so that loading it replays only its newest observations."""

from collections.abc import Sequence
from hashlib import sha256

import msgspec
from msgspec import Raw, Struct, msgpack
from msgspec.structs import replace

from tokensvc.calibration.anchors import Anchors
from tokensvc.calibration.fragments import Fragments
from tokensvc.calibration.learner import Learner
from tokensvc.calibration.limits import Limits
from tokensvc.calibration.observations import Observation, Overflow, Override, Report
from tokensvc.calibration.route_state import RouteState
from tokensvc.calibration.scorecard import Scorecard
from tokensvc.catalog import Profile
from tokensvc.counting.measure import MEASURE_VERSION

# Raise this when learning changes, so that routes are refitted from their observations.
LEARNER_VERSION = 3


class Snapshot(Struct, frozen=True):
    """`learner` is read only by a release with the same fingerprint. The rest is a stored format."""

    fingerprint: bytes
    learner: Raw
    override: Override
    limits: Limits
    fragments: Fragments
    scorecard: Scorecard
    text_mix: dict[str, float]
    anchors: Anchors = Anchors()
    formats: tuple[str, ...] = ()  # whose priors the fingerprint covers, so that a new format refits nothing

    @classmethod
    def decode(cls, stored: bytes) -> "Snapshot":
        return msgpack.decode(stored, type=cls)

    def suits(self, profile: Profile) -> bool:
        return self.fingerprint == _fingerprint(profile, self.formats)

    def restore(self) -> RouteState:
        learner = replace(msgpack.decode(self.learner, type=Learner), anchors=self.anchors)
        return RouteState(learner, self.override, self.limits, self.fragments, self.scorecard, self.text_mix)

    def refit(self, observations: Sequence[Observation], profile: Profile) -> RouteState:
        """Learn again under a new prior, tokenizer or method. Limits, inflations and tallies stay as they were."""
        # Reports are judged against the window, which the observations that are kept may no longer show.
        state = RouteState(
            override=self.override, limits=Limits(listed=self.limits.listed, truncates=self.limits.truncates)
        )
        feedback = [each for each in observations if isinstance(each, Report | Overflow)]
        for observation in feedback:
            state, _ = state.after(observation, profile)
        learner, drift = state.learner, self.scorecard.drift
        # Anchors can be older than the observations that are kept.
        if all(each.sample.was_measured_with(profile) for each in feedback if each.sample):
            older = [
                replace(anchor, number=0, conversation=-1 - index, excess=0.0, is_confirmed=True)
                for index, anchor in enumerate(self.anchors.all())
            ]
            learner = replace(learner, anchors=Anchors.of([*older, *learner.anchors.all()]))
        if drift is None or (feedback and drift.at >= feedback[0].at):
            drift = state.scorecard.drift
        fragments = replace(self.fragments, weights=state.fragments.weights, changes=self.fragments.changes + 1)
        scorecard = replace(
            self.scorecard, drift=drift, recent=state.scorecard.recent, scored_at=state.scorecard.scored_at
        )
        return RouteState(learner, self.override, self.limits, fragments, scorecard, state.text_mix)


def encode_snapshot(state: RouteState, profile: Profile) -> bytes:
    learner = Raw(msgpack.encode(replace(state.learner, anchors=Anchors())))
    formats = tuple(format for format in profile.priors if format)
    lasting = (state.override, state.limits, state.fragments, state.scorecard, state.text_mix, state.learner.anchors)
    return msgpack.encode(Snapshot(_fingerprint(profile, formats), learner, *lasting, formats))


def _fingerprint(profile: Profile, formats: Sequence[str]) -> bytes:
    priors = {format or "": prior for format, prior in profile.priors.items() if format in (None, *formats)}
    premises = [LEARNER_VERSION, MEASURE_VERSION, profile.tokenizer, profile.vocabulary.version, profile.chosen_family]
    return sha256(msgspec.json.encode([premises, priors], order="deterministic", enc_hook=dict)).digest()
