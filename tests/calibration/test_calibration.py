import re
from pathlib import Path
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import astuple

from tests.prompts import WORDS, chat, teach, words
from tokensvc import NotFoundError, TokenService

MODEL = "gpt-4o"


def count(service, request, **fields):
    return service.count(model=MODEL, request=request, **fields)


def test_hidden_tokens_become_an_offset_that_fragments_do_not_get(service):
    teach(service, lambda raw: raw + 25_000)

    calibration = service.get_calibration(MODEL)
    assert (calibration.samples, calibration.factor) == (6, 1.0)
    assert calibration.offset == pytest.approx(25_000, abs=5)
    unseen = count(service, chat(50_000))
    assert unseen.basis == "learned"
    assert unseen.estimate == pytest.approx(unseen.raw + 25_000, rel=0.001)
    assert unseen.breakdown.overhead == pytest.approx(25_000, abs=20)
    assert service.count(model=MODEL, text="river").tokens == 1


def test_a_true_ratio_becomes_a_slope_and_fragment_sums_are_unbiased(service):
    teach(service, lambda raw: raw * 1.3)

    assert service.get_calibration(MODEL).factor == pytest.approx(1.3, abs=0.01)
    assert count(service, chat(50_000)).factor == pytest.approx(1.3, abs=0.01)
    pairs = service.count_batch(model=MODEL, items=[f"{a} {b} {c}" for a in WORDS for b in WORDS for c in WORDS])
    assert pairs.total / sum(result.raw for result in pairs.results) == pytest.approx(1.3, abs=0.02)
    assert service.count(model=MODEL, text="").tokens == 0


def test_an_offset_and_a_slope_are_told_apart(service):
    teach(service, lambda raw: raw * 1.2 + 3000)

    calibration = service.get_calibration(MODEL)
    assert calibration.factor == pytest.approx(1.2, abs=0.015)
    assert calibration.offset == pytest.approx(3000, abs=60)


def test_raw_counts_teach_the_offset_and_the_slope(service):
    for raw in (500, 4000, 1200, 9000, 2500, 20_000):
        assert service.report_usage(model=MODEL, raw=raw, prompt_tokens=round(raw * 1.25) + 800).accepted

    unseen = count(service, chat(10_000))
    assert unseen.estimate == pytest.approx(unseen.raw * 1.25 + 800, rel=0.01)


def test_tiny_prompts_do_not_set_the_slope_of_a_huge_one(service):
    teach(service, lambda raw: raw * 2, sizes=range(3, 40))

    assert count(service, chat(100_000)).factor == pytest.approx(1, abs=0.2)


def test_an_exact_route_stays_exact(service):
    receipts = teach(service, lambda raw: raw, sizes=range(10, 8000, 100))

    unseen = count(service, chat(90_000, 20, 300))
    assert unseen.estimate == unseen.raw
    assert unseen.raw <= unseen.tokens <= unseen.raw * 1.01
    assert {receipt.revision for receipt in receipts} == {0}


def test_routes_learn_apart(service):
    teach(service, lambda raw: raw + 5000, gateway="office")

    assert count(service, chat(100), gateway="office").factor > 10
    assert count(service, chat(100)).factor == 1
    assert service.count(model="gpt-4o-2024-11-20", gateway="office", request=chat(100)).factor == 1


def test_a_reported_prompt_anchors_itself_and_its_next_turn(service):
    teach(service, lambda raw: raw)
    first = count(service, chat(5000))
    service.report_usage(model=MODEL, request=chat(5000), prompt_tokens=first.raw + 321)

    again, later = count(service, chat(5000)), count(service, chat(5000, 30, 40))
    assert (again.basis, again.estimate) == ("anchored", first.raw + 321)
    assert later.basis == "anchored"
    assert later.estimate == pytest.approx(later.raw + 321, abs=6)


def test_an_anchor_survives_cache_marks_respelling_and_new_system_text(service):
    text = words(5000)
    service.report_usage(
        model=MODEL, request={"system": "Monday", "messages": [{"role": "user", "content": text}]}, prompt_tokens=5600
    )

    marked = [{"role": "user", "content": [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}]}]
    assert count(service, {"system": "Monday", "messages": marked}).estimate == 5600
    rewritten = count(service, {"system": "Tuesday", "messages": marked})
    assert rewritten.basis == "anchored"
    assert rewritten.estimate == pytest.approx(5600, abs=15)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"prompt_tokens": 0}, "zero"),
        ({"usage": {"prompt_tokens": 0, "completion_tokens": 0}}, "0 input tokens"),
        ({"prompt_tokens": 2048}, "cut it short"),
        ({"usage": {"prompt_eval_count": 7000, "eval_count": 5}}, "cut it short"),
        ({"prompt_tokens": 900_000}, "sum over several"),
        ({"prompt_tokens": 12_000, "request": {"input": "go on", "previous_response_id": "resp_1"}}, "provider's side"),
    ],
)
def test_reports_that_say_nothing_about_the_size_are_set_aside(service, fields, reason):
    receipt = service.report_usage(model=MODEL, **{"request": chat(10_000), **fields})

    assert not receipt.accepted
    assert reason in receipt.reason
    assert count(service, chat(10_000)).factor == 1
    calibration = service.get_calibration(MODEL)
    assert (calibration.samples, calibration.set_aside) == (0, 1)
    assert calibration.observations[0].reason == receipt.reason


def test_an_odd_report_is_set_aside_for_the_route_and_anchors_its_own_conversation(service):
    teach(service, lambda raw: raw + 500)
    [receipt] = teach(service, lambda raw: 2 * (raw + 500), sizes=[5000], first_seed=0)

    assert not receipt.accepted
    assert count(service, chat(5000, 10, 10)).estimate == pytest.approx(receipt.prompt_tokens + 28, abs=5)
    other = count(service, chat(5000, seed=1))
    assert other.estimate == other.raw + 500


def test_a_silent_cap_is_not_learned(service):
    teach(service, lambda raw: raw)
    teach(service, lambda raw: 8192, sizes=range(12_000, 14_500, 300), first_seed=0)

    assert count(service, chat(50_000)).factor == pytest.approx(1, abs=0.01)


def test_a_server_tools_hidden_input_does_not_spoil_the_route(service):
    for seed in range(5):
        request = {"input": words(30, seed), "tools": [{"type": "web_search"}]}
        service.report_usage(model=MODEL, request=request, prompt_tokens=17_000 + seed * 1000)

    assert count(service, chat(300)).factor == 1
    assert count(service, request).factor == 1


def test_an_ambiguous_usage_shape_takes_the_reading_nearer_the_estimate(service):
    usage = {"inputTokens": 3000, "outputTokens": 9, "cachedInputTokens": 2000}

    assert service.report_usage(model="m1", request=chat(3000), usage=usage).prompt_tokens == 3000
    assert service.report_usage(model="m2", request=chat(5000), usage=usage).prompt_tokens == 5000


@pytest.mark.parametrize("changed", [lambda raw: raw + 4000, lambda raw: raw * 1.3 + 500, lambda raw: raw])
def test_drift_is_flagged_and_old_anchors_are_dropped(service, clock, changed):
    teach(service, lambda raw: raw + 500, sizes=range(500, 9000, 400))
    assert service.get_calibration(MODEL).drift is None

    teach(service, changed, sizes=(4000, 700, 9000, 2000, 5000, 1200, 7000, 3000), first_seed=0)

    assert service.get_calibration(MODEL).drift.at == clock.milliseconds
    old_prompt = count(service, chat(500, seed=100))
    assert old_prompt.basis == "learned"
    assert old_prompt.estimate == pytest.approx(changed(old_prompt.raw), rel=0.02)
    large = count(service, chat(40_000, seed="new"))
    assert changed(large.raw) <= large.tokens < 1.1 * changed(large.raw)


def test_the_revision_moves_with_fragment_counts_and_only_then(service):
    text = words(10_000)
    seen = {}
    for step, size in enumerate((400, 3000, 900, 6000, 1500, 8000) * 2):
        teach(service, lambda raw: raw * 1.15, sizes=[size], first_seed=step)
        fragment = service.count(model=MODEL, text=text)
        assert seen.setdefault(fragment.revision, fragment.tokens) == fragment.tokens

    assert len(set(seen.values())) == len(seen) <= 4
    assert fragment.tokens == pytest.approx(11_500, rel=0.011)


def test_a_retry_counts_once(service):
    first, retry = (service.report_usage(model=MODEL, text="hi", prompt_tokens=50, id="call-1") for _ in range(2))

    assert (first.duplicate, retry.duplicate) == (False, True)
    assert (retry.accepted, retry.predicted) == (first.accepted, first.predicted)
    assert service.get_calibration(MODEL).samples == 1


def test_forgetting_a_route_keeps_its_overrides(service):
    service.override_model(MODEL, max_input_tokens=5000)
    revision = teach(service, lambda raw: raw * 1.3)[-1].revision

    service.delete_calibration(MODEL)

    fresh = count(service, chat(400, seed=100))
    assert (fresh.factor, fresh.max_input_tokens) == (1, 5000)
    assert fresh.revision > revision
    assert service.list_calibrations().calibrations == []
    with pytest.raises(NotFoundError):
        service.get_calibration(MODEL)


def test_another_tokenizer_starts_from_its_own_prior(service):
    teach(service, lambda raw: raw * 1.3)

    model = service.override_model(MODEL, tokenizer="cl100k_base")

    assert (model.tokenizer, model.sources.tokenizer) == ("cl100k_base", "override")
    assert count(service, chat(400)).factor == 1
    assert service.override_model(MODEL, tokenizer=None).tokenizer == "o200k_base"


def test_the_fragment_budget_leaves_room_for_the_overhead(service):
    teach(service, lambda raw: raw + 25_000)

    assert 99_000 < service.get_model(MODEL).fragment_budget < 103_000


def test_the_fragment_budget_admits_a_prompt_that_was_just_accepted(service):
    service.override_model(MODEL, max_input_tokens=20_000)
    request = chat(*[2000] * 7)
    service.report_usage(model=MODEL, request=request, prompt_tokens=18_700)

    fragments = service.count_batch(model=MODEL, items=[{"message": message} for message in request["messages"]])
    assert fragments.total < service.get_model(MODEL).fragment_budget < 20_000


@given(st.lists(st.tuples(st.integers(0, 300), st.integers(0, 3), st.integers(0, 200_000)), max_size=8))
def test_counts_keep_their_invariants_whatever_is_reported(reports):
    with TokenService(":memory:") as service:
        for size, seed, reported in reports:
            service.report_usage(model=MODEL, request=chat(size, seed=seed), prompt_tokens=reported)
        result = count(service, chat(200, 20, 5, system="Be brief."), detail=True)

    assert 0 < result.estimate <= result.tokens
    assert sum(astuple(result.breakdown)) == result.estimate
    assert min(astuple(result.breakdown)) >= 0
    assert result.fits == (result.tokens <= result.max_input_tokens)
    assert [share.index for share in result.detail.messages] == [0, 1, 2]


def converse(service, turns, gateway_count):
    for turn in turns:
        request = chat(*[1500] * turn)
        size = round(gateway_count(count(service, request).raw))
        service.report_usage(model=MODEL, request=request, prompt_tokens=size)


@pytest.mark.parametrize("changed", [lambda raw: raw + 2000, lambda raw: raw * 1.1, lambda raw: raw * 0.8])
def test_drift_within_one_conversation_carries_over_to_other_prompts(service, changed):
    converse(service, range(1, 21), lambda raw: raw)
    converse(service, range(21, 26), changed)

    unseen = count(service, chat(3000, seed=1))
    assert unseen.estimate == pytest.approx(changed(unseen.raw), rel=0.02)


def test_a_garbage_first_report_gives_way_to_its_next_turn(service):
    converse(service, [2], lambda raw: 2 * raw)
    converse(service, [3, 4], lambda raw: raw)

    assert count(service, chat(3000, seed=1)).factor == 1


@pytest.mark.parametrize("seed", range(5))
def test_a_gateway_that_wobbles_by_a_percent_has_not_drifted(service, seed):
    random = Random(seed)
    converse(service, range(1, 41), lambda raw: raw * random.gauss(1, 0.01))

    assert service.get_calibration(MODEL).drift is None


def test_drift_can_be_taken_back(service):
    for round_number, hidden in enumerate((0, 3000, 0)):
        teach(service, lambda raw, hidden=hidden: raw + hidden, range(1000, 9000, 1000), first_seed=10 * round_number)

        unseen = count(service, chat(2000, seed="unseen"))
        assert unseen.estimate == unseen.raw + hidden
    assert service.get_calibration(MODEL).drift.offset_before == 3000


def test_a_few_small_reports_are_no_drift_for_long_prompts(service):
    teach(service, lambda raw: raw)
    for seed, (size, reported) in enumerate([(300, 1150), (380, 860), (25, 245), (60, 280), (5, 30), (70, 90)]):
        service.report_usage(model=MODEL, request=chat(size, seed=seed), prompt_tokens=reported)

    assert count(service, chat(11_000)).factor == pytest.approx(1, abs=0.03)
    assert service.get_calibration(MODEL).drift is None


def with_tool(name, request):
    return {**request, "tools": [{"type": "function", "function": {"name": name, "description": words(200, name)}}]}


def test_a_prompt_that_comes_with_tools_is_an_offset_of_those_requests_alone(service):
    for seed, size in enumerate((100, 3000, 500, 8000)):
        for request, hidden in ((chat(size, seed=seed), 0), (with_tool("a", chat(size, seed=seed + 50)), 4000)):
            service.report_usage(model=MODEL, request=request, prompt_tokens=count(service, request).raw + hidden)

    plain, same, other = (count(service, r) for r in (chat(900), with_tool("a", chat(900)), with_tool("b", chat(900))))
    assert plain.estimate == plain.raw
    assert [same.estimate - same.raw, other.estimate - other.raw] == pytest.approx([4000, 4000], abs=5)
    assert service.get_calibration(MODEL).factor == 1


def test_thinking_blocks_do_not_stop_a_route_from_learning_its_offset(service):
    def request(seed):
        thinking = {"type": "thinking", "thinking": words(80, seed), "signature": "c2ln" * 300}
        [question, _, answer] = chat(200, 1, 300, seed=seed)["messages"]
        return {
            "model": "claude-opus-4-5",
            "messages": [question, {"role": "assistant", "content": [thinking]}, answer],
        }

    for seed in range(3):
        service.report_usage(request=request(seed), prompt_tokens=service.count(request=request(seed)).raw + 18_000)

    unseen = service.count(request=request(9))
    assert unseen.estimate == pytest.approx(unseen.raw + 18_000, rel=0.01)


def test_a_conversation_keeps_its_offset_when_an_early_reminder_is_rewritten(service):
    teach(service, lambda raw: raw + 25_000)
    first = chat(5000)
    service.report_usage(model=MODEL, request=first, prompt_tokens=19_000)

    second = chat(5000, 50, 50)
    second["messages"][0]["content"] += " Today is Tuesday."
    assert count(service, second).estimate == pytest.approx(19_110, abs=30)


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(2))
def test_thousands_of_interleaved_conversations_all_anchor(service, seed):
    random = Random(seed)
    hidden = [random.randrange(3000) for _ in range(5000)]

    def request(number, turns):
        return {"messages": [{"role": ("user", "assistant")[n % 2], "content": f"{number} {n}"} for n in range(turns)]}

    service.report_usages(
        {"model": MODEL, "request": request(n, 1), "prompt_tokens": 50 + hidden[n]} for n in range(5000)
    )

    counts = service.count_batch(model=MODEL, items=[{"request": request(n, 3)} for n in range(5000)]).results
    assert {each.basis for each in counts} == {"anchored"}
    assert [each.estimate for each in counts] == pytest.approx([65 + tokens for tokens in hidden], abs=3)


def test_a_long_conversation_holds_one_place_among_the_anchors(service, monkeypatch):
    monkeypatch.setattr("tokensvc.calibration.anchors.MAX_ANCHORS", 3)
    service.report_usage(model=MODEL, request=chat(100, seed="old"), prompt_tokens=107)
    for turns in range(1, 150):
        service.report_usage(model=MODEL, request=chat(*[5] * turns), prompt_tokens=3 + 9 * turns)
    assert count(service, chat(100, 5, seed="old")).basis == "anchored"

    teach(service, lambda raw: raw, sizes=[20] * 130)
    assert count(service, chat(100, 5, seed="old")).basis == "learned"


def test_the_fragment_budget_leaves_room_for_a_reply_only_where_it_shares_the_window(service):
    assert 111_000 < service.get_model(MODEL, max_output_tokens=16_000).fragment_budget < 112_000
    assert 63_000 < service.get_model(MODEL, max_output_tokens=128_000).fragment_budget < 64_000
    gemini = [service.get_model("gemini-2.5-pro", max_output_tokens=output) for output in (0, 64_000)]
    assert gemini[0] == gemini[1]
    assert 50_000 < service.get_model("unheard-of", max_input_tokens=64_000).fragment_budget < 64_000


def test_a_wrong_guess_at_encrypted_reasoning_is_no_drift(service):
    route = {"model": "gemini-3-flash-preview", "gateway": "vertex"}
    for seed in range(8):
        ask = {"role": "user", "parts": [{"text": words(100, seed)}]}
        call = {"functionCall": {"name": "read", "args": {}}}
        result = {"role": "user", "parts": [{"functionResponse": {"name": "read", "response": {}}}]}
        signed = [ask, {"role": "model", "parts": [{**call, "thoughtSignature": "A" * 12_000}]}, result]
        for sent, counted in ([ask], [ask]), (signed, [ask, {"role": "model", "parts": [call]}, result]):
            size = service.count(**route, request={"contents": counted}).raw
            service.report_usage(**route, request={"contents": sent}, prompt_tokens=size)

    assert service.get_calibration(**route).drift is None


def test_an_earlier_turn_that_is_sent_again_keeps_its_own_report(service):
    service.report_usage(model=MODEL, request=chat(100), prompt_tokens=150)
    service.report_usages(
        {"model": MODEL, "request": chat(100, *[5] * n), "prompt_tokens": 200 + 9 * n} for n in range(1, 140)
    )

    assert count(service, chat(100)).estimate == 150


def test_the_worked_example_in_the_docs_is_what_the_service_does(service):
    page = (Path(__file__).parents[2] / "docs" / "learning.md").read_text("utf-8")
    rows = re.findall(r"^\| \d\. [^|]+((?:\| [\d,]+ ){4})", page, re.MULTILINE)
    turns = [chat(*(993, 196, 2796, 196, 3796)[:length]) for length in (1, 3, 5)]

    for row, request in zip(rows, [*turns, *(chat(size, seed=size) for size in (1993, 2993, 4993))], strict=True):
        *expected, reported = map(int, row.replace(",", "").replace("|", "").split())
        result = count(service, request)
        assert [result.raw, result.estimate, result.tokens] == expected
        service.report_usage(model=MODEL, request=request, prompt_tokens=reported)
