"""No single report may derail a route. All traffic here is simulated."""

import re
from itertools import islice
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.simulation import texts
from benchmarks.simulation.conversations import Conversation, mixed_traffic
from benchmarks.simulation.gateway import Gateway
from tests.prompts import chat, teach, words
from tokensvc import InvalidInputError, TokenService

MODEL = "gpt-4o"
GREETING = {"messages": [{"role": "user", "content": "Hi"}]}


def count(service, request, **fields):
    return service.count(**{"model": MODEL, "request": request, **fields})


def report(service, request, size, **fields):
    return service.report_usage(**{"model": MODEL, "request": request, "prompt_tokens": round(size), **fields})


def instructed(system, *sizes, seed=0):
    return {"messages": [{"role": "system", "content": system}, *chat(*sizes, seed=seed)["messages"]]}


def test_a_first_report_that_no_window_could_hold_is_set_aside(service):
    receipt = service.report_usage(model="gpt-4", text="Why is the sky blue?", prompt_tokens=90_000)

    assert not receipt.accepted
    assert count(service, GREETING, model="gpt-4").factor == 1
    assert service.get_model("gpt-4").fragment_budget > 7000


@given(
    st.lists(st.tuples(st.integers(1, 2000), st.integers(0, 2), st.integers(1, 100_000)), max_size=8),
    st.sampled_from([4096, 8192, 32_000]),
    st.booleans(),
)
def test_a_greeting_fits_and_editors_have_a_budget_whatever_was_reported(reports, window, is_known_first):
    with TokenService(":memory:") as service:
        if is_known_first:
            service.override_model("house-model", context_window=window)
        for size, seed, reported in reports:
            report(service, chat(size, seed=seed), reported, model="house-model")
        service.override_model("house-model", context_window=window)

        assert count(service, GREETING, model="house-model").fits
        assert service.get_model("house-model").fragment_budget > window / 10


def test_a_greeting_that_was_itself_reported_as_huge_fits_once_the_window_is_known(service):
    report(service, GREETING, 90_000, model="house-model")
    service.override_model("house-model", context_window=8192)

    assert count(service, GREETING, model="house-model").fits


def test_a_confirmed_prompt_counts_in_full_when_it_takes_most_of_the_window(service):
    service.override_model(MODEL, context_window=30_000)
    teach(service, lambda raw: raw + 25_000, [300, 700, 500])

    assert not count(service, chat(5500)).fits


def test_one_report_takes_half_of_the_limit_at_most_and_says_so_until_a_second_confirms_it(service):
    service.override_model(MODEL, context_window=32_000)
    teach(service, lambda raw: raw + 25_000, [300])

    after_one = count(service, chat(1000))
    assert after_one.estimate == after_one.raw + 16_000
    assert "adds 9,000 more tokens" in after_one.warnings[0]

    teach(service, lambda raw: raw + 25_000, [700], first_seed=5)
    after_two = count(service, chat(1000))
    assert (after_two.estimate, after_two.warnings) == (after_two.raw + 25_000, [])


def test_a_hidden_prompt_is_learned_from_one_report_and_garbage_undone_by_the_next(service):
    teach(service, lambda raw: raw + 25_000, [300])
    assert count(service, chat(1000)).estimate == 26_007

    teach(service, lambda raw: raw, [500], first_seed=5)
    assert count(service, chat(1000)).estimate == 1007


@pytest.mark.parametrize("earlier", [(), (400,), (400, 3000, 900)])
@pytest.mark.parametrize(("size", "reported"), [(500, 90_000), (10_000, 35_000), (25_000, 31_000)])
def test_garbage_with_new_system_text_lifts_no_limit_even_when_it_is_repeated(service, earlier, size, reported):
    teach(service, lambda raw: raw, earlier)
    service.report_error(model=MODEL, error="prompt token count of 31000 exceeds the limit of 30000")

    for _ in range(2 if reported == 90_000 else 1):
        report(service, instructed("You review code.", size), reported)

    assert service.get_model(MODEL).max_input_tokens == 30_000


@pytest.mark.parametrize(
    ("route", "size"),
    [
        ({"model": "qwen3", "gateway": "office"}, 6251),
        ({"model": "qwen3", "gateway": "office"}, 4700),
        ({"model": "qwen3", "gateway": "ollama"}, 4700),
        ({"model": "qwen3", "gateway": "localhost:11434"}, 5200),
        ({"model": "qwen3:8b"}, 5200),
    ],
)
def test_a_prompt_that_was_cut_is_not_learned_through_openais_usage_either(service, route, size):
    for seed in range(6):
        request = chat(size + 150 * seed, seed=seed)
        receipt = service.report_usage(**route, request=request, usage={"prompt_tokens": 4096})

        assert "cut it short" in receipt.reason
        assert count(service, request, **route).factor == 1


@pytest.mark.parametrize(("gateway", "factor"), [("office", 0.6), ("ollama", 0.9)])
def test_a_thrifty_tokenizer_that_first_looks_like_cutting_is_learned(service, gateway, factor):
    teach(service, lambda raw: factor * raw, (3000, 9000, 5000, 12_000, 2000, 7000), gateway=gateway)

    assert count(service, chat(30_000), gateway=gateway).factor == pytest.approx(factor, abs=0.01)
    assert service.get_calibration(MODEL, gateway).drift is None


@pytest.mark.parametrize("seed", range(3))
def test_scripts_that_cost_thrice_as_much_are_learned_from_twelve_mixed_calls(service, seed):
    random, route = Random(seed), {"model": "house-model"}

    def ask(language, characters):
        """The gateway's small vocabulary spends a token on every two bytes of other scripts."""
        text = texts.in_language(language, random, characters) if language else texts.prose(random, characters)
        size = len(text.encode()) // 2 if language else service.count(model=MODEL, text=text).tokens
        return {"messages": [{"role": "user", "content": text}]}, size + 30

    for language in random.sample([None, "ru_RU", "zh_CN"] * 4, 12):
        report(service, *ask(language, random.randrange(500, 5000)), **route)

    for language in ("ru_RU", "zh_CN", None):
        request, size = ask(language, 14_000)
        unseen = count(service, request, **route)
        assert unseen.estimate == pytest.approx(size, rel=0.1)
    assert size <= unseen.tokens < 1.5 * size


@pytest.mark.parametrize("client", [None, "editor"])
@pytest.mark.parametrize("turns", [1, 3, 6])
def test_a_prompt_that_appears_between_short_conversations_is_drift(service, client, turns):
    def converse(seeds, hidden):
        for seed in seeds:
            for turn in range(turns):
                request = instructed("Be brief.", 200 + 37 * seed, *[60, 150] * turn, seed=seed)
                report(service, request, count(service, request).raw + hidden, client=client)

    converse(range(10), 0)
    assert service.get_calibration(MODEL).drift is None
    converse(range(10, 15), 2500)

    drift = service.get_calibration(MODEL).drift
    assert (drift.offset_before, drift.offset_after) == (0, 2500)
    unseen = count(service, instructed("Be brief.", 1000, seed="new"), client=client)
    assert unseen.estimate == unseen.raw + 2500
    assert unseen.tokens < 1.12 * unseen.estimate


def test_conversations_that_lose_different_amounts_of_hidden_input_are_no_drift(service):
    for seed, hidden in enumerate([[30_000] * 8, [30_000] * 8 + [17_000] * 6, [21_000] * 4, [21_000] * 4, [21_000]]):
        for turn, tokens in enumerate(hidden):
            request = chat(60_000, *[60, 150] * turn, seed=seed)
            report(service, request, count(service, request).raw + tokens)

    assert service.get_calibration(MODEL).drift is None


def test_the_bound_holds_on_long_prompts_where_the_name_suggests_the_wrong_tokenizer(service):
    def size_of(request):
        """The gateway's tokenizer splits numbers into digits."""
        return Gateway("cl100k_base", hidden_tokens=1500).size(request) + len(re.findall(r"\d(?=\d)", str(request)))

    for seed in range(4):
        for request in islice(mixed_traffic(seed), 12):
            report(service, request, size_of(request), gateway=str(seed))

        request = Conversation(-1 - seed, agent=-1).after(30)
        assert 1 <= count(service, request, gateway=str(seed)).tokens / size_of(request) < 1.25


def test_a_setting_that_adds_input_is_no_drift(service):
    def ask(seed, **reasoning):
        return {"input": words(20, seed), "reasoning": reasoning}

    for seed in range(16):
        is_pro = seed >= 8
        request = ask(seed, mode="pro") if is_pro else ask(seed)
        report(service, request, count(service, request).raw + 1500 * is_pro)

    assert service.get_calibration(MODEL).drift is None
    plain, pro = count(service, ask("new")), count(service, ask("new", mode="pro"))
    assert [plain.estimate - plain.raw, pro.estimate - pro.raw] == [0, 1500]


def test_sent_at_in_seconds_is_refused_with_the_cause(service, clock):
    with pytest.raises(InvalidInputError, match="seconds") as raised:
        report(service, GREETING, 8, sent_at=clock.seconds)

    assert raised.value.field == "sent_at"
    assert report(service, GREETING, 8, sent_at=clock.milliseconds).accepted


def test_a_wrong_offset_does_not_make_right_reports_look_cut(service):
    route = {"model": "house-model", "gateway": "ollama"}
    report(service, chat(5), 90_000, **route)
    service.override_model(**route, context_window=8192)

    [receipt] = teach(service, lambda raw: raw, [500], **route)

    assert receipt.accepted
    assert count(service, GREETING, **route).factor == 1
