"""Feedback must never leave a route worse than it was with none. All traffic here is simulated."""

from random import Random
from statistics import fmean

import pytest

from tests.calibration.traffic import MODEL, SYSTEM, Agent
from tests.prompts import chat, words

SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.soak) for seed in (1, 2))]
MISREPORTS = {
    "running totals": sum,
    "only uncached tokens": lambda sizes: sizes[-1] - (sizes[-2] if len(sizes) > 1 else 1000),
    "a costlier model": lambda sizes: 1.35 * sizes[-1] + 900,
    "a thriftier model": lambda sizes: 0.8 * sizes[-1] - 400,
}


def count(service, request, **fields):
    return service.count(model=MODEL, request=request, **fields)


def true_size(raw):
    return 1.1 * raw + 800


def assert_right(service, client):
    for size in (300, 40_000):
        new = count(service, {"messages": [SYSTEM, *chat(size, seed="new")["messages"]]}, client=client)
        assert new.estimate == pytest.approx(true_size(new.raw), rel=0.02)
    assert service.count(model=MODEL, client=client, text=words(5000)).tokens == pytest.approx(5500, rel=0.02)
    return new


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("burst", [1, 12])
@pytest.mark.parametrize("fault", MISREPORTS)
def test_one_client_in_five_cannot_move_the_others(service, fault, burst, seed):
    good = [Agent(service, f"good {number}", seed, true_size) for number in range(4)]
    bad = Agent(service, "bad", seed, true_size, MISREPORTS[fault])
    for agent in good * 6:
        agent.call()
    service.report_error(model=MODEL, client="good 0", error="prompt is too long: 31000 tokens > 30000 maximum")

    for agent in Random(seed).choices([*good, bad, bad], k=60 // burst):
        for each in [agent, bad] if burst > 1 else [agent]:
            for _ in range(burst):
                before, size = each.call()
                assert each is bad or before.estimate == pytest.approx(size, rel=0.02)
        new = assert_right(service, "newcomer")
        assert new.tokens < 1.05 * new.estimate

    request = {"messages": [SYSTEM, *chat(23_000)["messages"]]}
    reported = MISREPORTS[fault]([20_000, true_size(count(service, request).raw)])
    service.report_usage(model=MODEL, client="bad", request=request, prompt_tokens=round(reported))
    assert service.get_model(MODEL, client="good 1").max_input_tokens == 30_000
    assert service.get_calibration(MODEL).drift is None


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("successor", ["bad", "good"])
@pytest.mark.parametrize("reports", [8, 60])
@pytest.mark.parametrize("fault", MISREPORTS)
def test_what_a_lone_bad_client_taught_is_gone_within_ten_good_reports(service, fault, reports, successor, seed):
    bad = Agent(service, "bad", seed, true_size, MISREPORTS[fault])
    for _ in range(reports):
        bad.call()

    good = Agent(service, successor, seed + 100, true_size)
    for _ in range(10):
        good.call()

    assert_right(service, successor)
    new = assert_right(service, "newcomer")
    assert new.tokens < 1.2 * new.estimate


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("clients", [1, 4])
@pytest.mark.parametrize("share", [0.1, 0.5])
@pytest.mark.parametrize("other", [lambda raw: raw + 2500, lambda raw: 1.15 * raw], ids=["hides", "scales"])
def test_the_bound_covers_two_backends_and_the_route_says_what_callers_met(service, other, share, clients, seed):
    random = Random(seed)

    def size_of(raw):
        return other(raw) if random.random() < share else raw

    agents = [Agent(service, f"client {number % clients}", (seed, number), size_of) for number in range(4)]
    calls = [random.choice(agents).call() for _ in range(300)]

    assert fmean(before.tokens >= size for before, size in calls) >= 0.98
    route, recent = service.get_calibration(MODEL), calls[-100:]
    assert route.bound_held == pytest.approx(fmean(before.tokens >= size for before, size in recent))
    assert route.error_after == pytest.approx(fmean(abs(c.estimate / size - 1) for c, size in recent), abs=1e-4)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("burst", [1, 8])
@pytest.mark.parametrize("fault", MISREPORTS)
def test_a_faulty_caller_among_unnamed_ones_moves_no_estimate_and_widens_no_bound(service, fault, burst, seed):
    good = [Agent(service, None, (seed, number), true_size) for number in range(4)]
    bad = Agent(service, None, (seed, 4), true_size, MISREPORTS[fault])
    for agent in good * 3:
        agent.call()

    for _ in range(12 if burst == 1 else 4):
        for agent in [*good, *[bad] * burst]:
            agent.call()
        new = assert_right(service, None)

    assert new.tokens < 1.2 * new.estimate
    assert service.get_calibration(MODEL).drift is None


@pytest.mark.parametrize("seed", SEEDS)
def test_unnamed_single_calls_that_are_reported_several_times_too_large_widen_no_bound(service, seed):
    random = Random(seed)
    for number in range(60):
        request = chat(random.randrange(500, 8000), seed=number)
        size = true_size(count(service, request).raw) * (random.uniform(1.8, 3) if number % 3 == 2 else 1)
        service.report_usage(model=MODEL, request=request, prompt_tokens=round(size))

    for size in (5000, 60_000):
        new = count(service, chat(size, seed="new"))
        assert new.estimate == pytest.approx(true_size(new.raw), rel=0.01)
        assert new.tokens < 1.1 * new.estimate


def test_a_faulty_unnamed_caller_does_not_hide_a_second_backend(service):
    random = Random(0)
    for number in range(50):
        request = chat(random.randrange(1000, 8000), seed=number)
        raw = count(service, request).raw
        size = 2 * raw if number % 5 == 4 else raw + 3000 * (number % 10 == 2)
        service.report_usage(model=MODEL, request=request, prompt_tokens=size)

    new = count(service, chat(2000, seed="new"))
    assert 3000 < new.tokens - new.raw < 4500


def test_two_small_jumps_leave_a_large_requests_bound_tight(service):
    for number in range(20):
        request = chat(3000, seed=number)
        size = count(service, request).raw + 600 * (number in (8, 15))
        service.report_usage(model=MODEL, request=request, prompt_tokens=size)

    new = count(service, chat(105_000, seed="new"))
    assert 600 < new.tokens - new.raw < 3000


@pytest.mark.parametrize("shared_messages", [1, 3])
@pytest.mark.parametrize(("good", "bad", "reports"), [(None, None, 1), ("good", "bad", 5)])
def test_a_wrong_size_does_not_reach_conversations_that_open_alike(service, good, bad, reports, shared_messages):
    def ask(seed):
        return {"messages": [*chat(*[1000] * shared_messages)["messages"], *chat(30, seed=seed)["messages"]]}

    for seed, client in enumerate([good] * 6 + [bad] * reports, 1):
        size = count(service, ask(seed)).raw * (3 if seed > 6 else 1)
        service.report_usage(model=MODEL, client=client, request=ask(seed), prompt_tokens=size)

    new = count(service, ask("new"), client=good)
    assert new.estimate == new.raw


def test_what_a_server_tool_read_widens_no_bound_of_a_request_without_one(service):
    def searching(seed):
        return {"input": words(300, seed), "tools": [{"type": "web_search"}]}

    before = count(service, chat(10_000))
    for seed in range(12):
        read = 2500 * (seed % 4 == 3)
        size = count(service, searching(seed)).raw + read
        service.report_usage(model=MODEL, request=searching(seed), prompt_tokens=size)

    assert count(service, chat(10_000)).tokens == pytest.approx(before.tokens, abs=50)
    search = count(service, searching("new"))
    assert search.tokens > search.raw + 2500
