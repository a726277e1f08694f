"""Show, override, list and forget what is known of routes."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from tokensvc.calibration.estimate import fragment_budget
from tokensvc.calibration.observations import Outcome, Overflow, Report, Reset
from tokensvc.calibration.snapshot import LEARNER_VERSION
from tokensvc.counting import load_tokenizer
from tokensvc.errors import InvalidInputError, NotFoundError
from tokensvc.schemas.fields import EditorLimits, OverrideFields, RoutePageFields
from tokensvc.schemas.replies import (
    CalibrationDetail,
    CalibrationSummary,
    FitPoint,
    LimitSource,
    ModelInfo,
    ObservationInfo,
    RouteTotals,
    Sources,
)
from tokensvc.schemas.validation import search_words, valid_name, validated
from tokensvc.service.routes import Route, decode_observation
from tokensvc.service.store import Store
from tokensvc.service.subjects import caller_of
from tokensvc.service.summaries import DRIFT_IS_NEWS_FOR, as_of, decode_summary, summarize
from tokensvc.storage import routes as stored
from tokensvc.storage.route_list import RouteList, scan_summaries, stale_routes
from tokensvc.storage.routes import RouteKey

_OVERRIDE_FIELDS = tuple(OverrideFields.__annotations__)
_SHOWN_OBSERVATIONS = 300
_FIT_STEPS = 12


def get_model(
    store: Store, key: RouteKey, client: str | None = None, limits: Mapping[str, Any] | None = None
) -> ModelInfo:
    caller = caller_of({"model": key.model, "gateway": key.gateway, "client": client})
    return _describe(store.routes.for_caller(caller), caller.client, store.now(), validated(limits or {}, EditorLimits))


def override_model(store: Store, key: RouteKey, given: Mapping[str, Any]) -> ModelInfo:
    if unknown := sorted(given.keys() - _OVERRIDE_FIELDS):
        raise InvalidInputError(unknown[0], f"cannot be overridden; the fields are {', '.join(_OVERRIDE_FIELDS)}")
    fields, catalog, now = (
        validated(given or dict.fromkeys(_OVERRIDE_FIELDS), OverrideFields),
        store.catalog,
        store.now(),
    )
    if (tokenizer := fields.get("tokenizer")) is not None:
        load_tokenizer(catalog.profile(key.model, key.gateway, valid_name(tokenizer, "tokenizer")))
    if (family := fields.get("family")) is not None:
        fields["family"] = catalog.profile(key.model, key.gateway, family_name=valid_name(family, "family")).family
    sets_limit = "context_window" in fields or "max_input_tokens" in fields
    with store.routes.locked([key]) as (_, locked):
        locked[key].apply(replace(locked[key].route.state.override, at=now, sets_limit=sets_limit, **fields))
    return _describe(locked[key].route, "", now)


def list_calibrations(store: Store, gateway: str | None, page: RoutePageFields) -> Iterator[CalibrationSummary]:
    """In order. A transaction stays open until the last has been taken."""
    now, routes = store.now(), _route_list(store, gateway, page)
    _refit_stale(store, gateway)
    with store.database.read() as connection:
        yield from (as_of(decode_summary(each), now) for each in routes.summaries(connection, page))


def total_calibrations(store: Store, gateway: str | None, page: RoutePageFields) -> tuple[int, RouteTotals]:
    """How many routes match the search, and the totals of all."""
    with store.database.read() as connection:
        matching, *totals = _route_list(store, gateway, page).totals(connection)
    return matching, RouteTotals(*totals)


def iter_calibrations(store: Store, gateway: str | None = None) -> Iterator[CalibrationSummary]:
    """In no stated order, and with no transaction open between them."""
    now, only = store.now(), _valid_gateway(gateway)
    _refit_stale(store, only)
    return (as_of(decode_summary(each), now) for each in scan_summaries(store.database, only))


def get_calibration(store: Store, key: RouteKey) -> CalibrationDetail:
    route = store.routes.latest(key)
    summary = as_of(_summary_or_not_found(route), store.now())
    with store.database.read() as connection:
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
    return CalibrationDetail(
        **asdict(summary),
        observations=observations,
        fit=_fit(route, sizes) if sizes else [],
        tokenizer_to_fetch=route.profile.tokenizer_to_fetch,
    )


def delete_calibration(store: Store, key: RouteKey) -> None:
    _summary_or_not_found(store.routes.latest(key))
    store.routes.apply(key, Reset(store.now()))


def _describe(route: Route, client: str, now: int, own: EditorLimits | None = None) -> ModelInfo:
    """`own` holds the limits that an editor states, which only `fragment_budget` goes by."""
    profile, state = route.profile, route.state
    limit = state.limit(profile, client, now)
    windows: list[tuple[int | None, LimitSource | None]] = [
        (limit.window, limit.source) if limit else (None, None),
        (state.override.context_window, "override"),
        (profile.context_window, "catalog"),
    ]
    window, window_source = next((each for each in windows if each[0]), (None, None))
    room = limit.max_input() if limit else None
    own = own or {}
    # Listings often give the whole window as the longest reply, which no request can reserve. It then gets half.
    beside_reply = (limit.max_input(own.get("max_output_tokens") or 0) or limit.max_input() // 2) if limit else None
    rooms = (beside_reply, own.get("max_input_tokens"))
    editors_room = min((each for each in rooms if each is not None), default=None)
    return ModelInfo(
        model=route.key.model,
        gateway=route.key.gateway,
        family=profile.family,
        tokenizer=profile.tokenizer,
        context_window=window,
        max_input_tokens=room,
        fragment_budget=None if editors_room is None else fragment_budget(state, profile, editors_room, client, now),
        sources=Sources(profile.tokenizer_source, window_source, limit.source if limit else None),
        revision=state.fragments.revision(now),
        warnings=list(route.warnings),
        tokenizer_to_fetch=profile.tokenizer_to_fetch,
    )


def _route_list(store: Store, gateway: str | None, page: RoutePageFields) -> RouteList:
    now = store.now()
    return RouteList(_valid_gateway(gateway), search_words(page.get("search")), now, now - DRIFT_IS_NEWS_FOR)


def _refit_stale(store: Store, gateway: str | None) -> None:
    """Store what this release makes of the routes that another one wrote. Locking a route does that."""
    for key in stale_routes(store.database, gateway, LEARNER_VERSION):
        with store.routes.locked([key]):
            pass


def _valid_gateway(gateway: str | None) -> str | None:
    return None if gateway is None else valid_name(gateway, "gateway")


def _summary_or_not_found(route: Route) -> CalibrationSummary:
    summary = summarize(route.key, route.profile, route.state)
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
