"""List, show and forget what routes have learned."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import asdict

from tokensvc.calibration.observations import Outcome, Overflow, Report, Reset
from tokensvc.errors import NotFoundError
from tokensvc.schemas.replies import CalibrationDetail, CalibrationSummary, FitPoint, ObservationInfo
from tokensvc.service.draft import Write
from tokensvc.service.route import Route, decode_observation
from tokensvc.service.route_book import RouteBook
from tokensvc.service.summaries import as_of, decode_summary, summarize
from tokensvc.storage import routes as stored
from tokensvc.storage.database import Database
from tokensvc.storage.routes import RouteKey

_SHOWN_OBSERVATIONS = 300
_FIT_STEPS = 12


def iter_calibrations(
    database: Database, routes: RouteBook, gateway: str | None, now: int
) -> Iterator[CalibrationSummary]:
    for row in stored.scan_summaries(database, gateway):
        summary, is_current = decode_summary(row)
        if not is_current:
            summary = summarize(routes.save_refit(RouteKey(summary.gateway, summary.model))) or summary
        yield as_of(summary, now)


def show_calibration(database: Database, routes: RouteBook, key: RouteKey, now: int) -> CalibrationDetail:
    route = routes.latest(key)
    summary = as_of(_summary_or_not_found(route), now)
    with database.read() as connection:
        row = stored.find_route(connection, key)
        first = route.sequence - _SHOWN_OBSERVATIONS
        rows = stored.read_observations(connection, row.id, first, route.sequence) if row else []
    observations = []
    for observation_json, outcome_json in rows:
        observation, outcome = decode_observation(observation_json), msgspec.json.decode(outcome_json, type=Outcome)
        if isinstance(observation, Report | Overflow):
            observations.append(
                ObservationInfo(
                    at=observation.at,
                    kind="usage" if isinstance(observation, Report) else "refusal",
                    accepted=outcome.accepted,
                    reason=outcome.reason,
                    reported=outcome.reported,
                    raw=outcome.raw,
                    predicted=outcome.predicted,
                    bound=outcome.bound,
                    drift=outcome.drift,
                )
            )
    sizes = [each.raw for each in observations if each.raw]
    return CalibrationDetail(**asdict(summary), observations=observations, fit=_fit(route, sizes) if sizes else [])


def forget_calibration(routes: RouteBook, key: RouteKey, now: int) -> None:
    _summary_or_not_found(routes.latest(key))
    routes.record(Write(key, lambda _: Reset(now)))


def _summary_or_not_found(route: Route) -> CalibrationSummary:
    summary = summarize(route)
    if summary is None:
        raise NotFoundError(f"model {route.key.model!r} on gateway {route.key.gateway!r} has had no feedback")
    return summary


def _fit(route: Route, sizes: list[int]) -> list[FitPoint]:
    least, most = 0.8 * min(sizes), 1.2 * max(sizes)
    points = []
    for step in range(_FIT_STEPS + 1):
        prediction = route.state.predict_plain(route.profile, least * (most / least) ** (step / _FIT_STEPS))
        estimate = round(prediction.estimate)
        points.append(FitPoint(round(prediction.raw), estimate, estimate + round(prediction.margin)))
    return points
