"""Learn how many bytes a gateway takes from a client. The checks then hold its requests to that."""

from tokensvc.calibration.observations import BodyCap
from tokensvc.checks.summarize import body_bytes
from tokensvc.formats import Prompt
from tokensvc.service.draft import Write
from tokensvc.service.route import Route
from tokensvc.service.route_book import RouteBook
from tokensvc.service.subjects import Caller


def learn_cap(routes: RouteBook, caller: Caller, refused: Prompt, stated_bytes: int | None, now: int) -> None:
    """`stated_bytes` is None when the error was not about the whole body."""
    if stated_bytes is None:
        return
    max_bytes = min(body_bytes(refused) - 1, stated_bytes)

    def observe(route: Route) -> BodyCap:
        known = route.state.limits.max_body_bytes(caller.client, now)
        return BodyCap(now, caller.client, min(max_bytes, known or max_bytes))

    routes.record(Write(caller.key, observe))


def end_disproved_cap(routes: RouteBook, caller: Caller, accepted: Prompt | None, now: int) -> None:
    cap = routes.get(caller.key).state.limits.max_body_bytes(caller.client, now)
    if cap is not None and accepted is not None and body_bytes(accepted) > cap:
        routes.record(Write(caller.key, lambda _: BodyCap(now, caller.client, None)))
