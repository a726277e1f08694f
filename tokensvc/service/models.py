"""Show and override a route's family, tokenizer and limits."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from tokensvc.calibration.estimate import fragment_budget
from tokensvc.calibration.observations import Override
from tokensvc.catalog import Catalog
from tokensvc.counting import load_tokenizer
from tokensvc.errors import InvalidInputError
from tokensvc.schemas.fields import EditorLimits, OverrideFields
from tokensvc.schemas.replies import LimitSource, ModelInfo, Sources
from tokensvc.schemas.validation import valid_name, validated
from tokensvc.service.draft import Write
from tokensvc.service.route import Route
from tokensvc.service.route_book import RouteBook
from tokensvc.storage.routes import RouteKey

_FIELDS = tuple(OverrideFields.__annotations__)


def describe_model(route: Route, client: str, now: int, own: EditorLimits | None = None) -> ModelInfo:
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
    )


def override_model(routes: RouteBook, catalog: Catalog, key: RouteKey, given: Mapping[str, Any], now: int) -> ModelInfo:
    if unknown := sorted(given.keys() - _FIELDS):
        raise InvalidInputError(unknown[0], f"cannot be overridden; the fields are {', '.join(_FIELDS)}")
    fields = validated(given or dict.fromkeys(_FIELDS), OverrideFields)
    if (tokenizer := fields.get("tokenizer")) is not None:
        load_tokenizer(catalog.profile(key.model, key.gateway, valid_name(tokenizer, "tokenizer")))
    if (family := fields.get("family")) is not None:
        fields["family"] = catalog.profile(key.model, key.gateway, family_name=valid_name(family, "family")).family
    sets_limit = "context_window" in fields or "max_input_tokens" in fields

    def observe(route: Route) -> Override:
        return replace(route.state.override, at=now, sets_limit=sets_limit, **fields)

    return describe_model(routes.record(Write(key, observe)).route, "", now)
