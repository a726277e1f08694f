import pytest

from tests.prompts import chat, teach, words
from tokensvc import TokenService

MODEL = "gpt-4o"
NO_NUMBERS = "Input is too long for requested model."


def too_long(size, limit):
    return f"prompt is too long: {size} tokens > {limit} maximum"


def count(service, request, **fields):
    return service.count(**{"model": MODEL, "request": request, **fields})


def refuse(service, request, error=NO_NUMBERS, **fields):
    return service.report_error(**{"model": MODEL, "request": request, "error": error, **fields})


def succeed(service, request, **fields):
    return service.report_usage(model=MODEL, request=request, prompt_tokens=count(service, request).raw, **fields)


def fragment(service, **fields):
    return service.count(model=MODEL, text=words(1000), **fields)


def test_a_stated_size_is_learned_and_a_stated_limit_caps_input(service):
    receipt = refuse(service, chat(9000), too_long(11_000, 10_000))

    assert (receipt.kind, receipt.accepted) == ("context_overflow", True)
    again = count(service, chat(9000, max_tokens=500))
    assert (again.estimate, again.max_input_tokens, again.fits, again.basis) == (11_000, 10_000, False, "overflow")
    assert count(service, chat(8000, seed=1)).factor > 1.1
    assert service.get_model(MODEL).sources.max_input_tokens == "stated"


def test_a_limit_that_counts_output_is_a_window(service):
    error = (
        "This model's maximum context length is 10000 tokens. However, you requested 11007 tokens "
        "(7007 in the messages, 4000 in the completion)."
    )
    receipt = refuse(service, chat(7000, max_tokens=4000), error)

    assert "max_tokens to 2,993" in receipt.advice
    assert not count(service, chat(7000, max_tokens=4000)).fits
    less_output = count(service, chat(7000, max_tokens=1000))
    assert (less_output.max_input_tokens, less_output.fits) == (9000, True)


@pytest.mark.parametrize(("least", "expected"), [(9500, 9500), (5001, 9007)])
def test_a_lower_bound_only_raises_the_estimate(service, least, expected):
    error = f"This model's maximum context length is 5000 tokens. Your prompt contains at least {least} input tokens."

    assert refuse(service, chat(9000), error).input_is_lower_bound
    assert count(service, chat(9000)).estimate == expected
    assert count(service, chat(1000, seed=1)).factor == 1


def test_a_numberless_refusal_near_the_limit_bounds_the_size(service):
    service.override_model(MODEL, max_input_tokens=10_000)
    refuse(service, chat(8100))

    for request in (chat(8100), chat(8100, 5, 5), chat(8200, seed=1)):
        result = count(service, request)
        assert (result.fits, result.max_input_tokens) == (False, 10_000)
        assert result.estimate > 10_000
    assert count(service, chat(4000, seed=1)).fits


@pytest.mark.parametrize("model", [MODEL, "no-known-limit"])
def test_a_numberless_refusal_far_from_any_limit_guesses_one(service, model):
    estimate = count(service, chat(8000), model=model).estimate
    refuse(service, chat(8000), model=model)

    assert service.get_model(model).max_input_tokens == int(0.95 * estimate)
    assert count(service, chat(8000), model=model).fits is False


def test_a_guess_is_never_under_a_size_that_just_succeeded(service):
    size = succeed(service, chat(7900)).prompt_tokens
    refuse(service, chat(7900, 20, 20))

    assert service.get_model(MODEL).max_input_tokens == size
    assert count(service, chat(7900)).fits
    assert not count(service, chat(7900, 20, 20)).fits


def test_only_a_second_refusal_below_a_size_that_passed_lowers_a_guess(service):
    size = succeed(service, chat(7900)).prompt_tokens
    refuse(service, chat(8200, seed=1))

    refuse(service, chat(7400, seed=2))
    assert service.get_model(MODEL).max_input_tokens == size
    assert not count(service, chat(7400, seed=2)).fits

    refuse(service, chat(7500, seed=3))
    assert service.get_model(MODEL).max_input_tokens < 7500


def test_a_guess_ends_after_an_hour_and_uncovers_a_stated_limit(service, clock):
    refuse(service, None, too_long(21_000, 20_000))
    refuse(service, chat(8000))
    clock.advance(minutes=59)
    assert not count(service, chat(9000, seed=1)).fits

    clock.advance(minutes=1)

    result = count(service, chat(8000, 5))
    assert (result.fits, result.max_input_tokens) == (True, 20_000)


def test_a_refused_request_does_not_fit_even_under_the_stated_limit(service):
    refuse(service, chat(8000), too_long(8007, 20_000))

    extended = count(service, chat(8000, *[3] * 20))
    assert extended.fits is False
    assert extended.tokens > extended.max_input_tokens


def test_a_refused_request_without_messages_is_extended_by_nothing(service):
    refuse(service, chat(), too_long(3, 20_000))

    assert count(service, chat(100)).fits


@pytest.mark.parametrize("reported", [0, 30_000])
def test_a_report_that_is_set_aside_lifts_no_limit(service, reported):
    teach(service, lambda raw: raw)
    refuse(service, chat(12_500), too_long(12_507, 12_000))

    assert not service.report_usage(model=MODEL, request=chat(15_000, seed=1), prompt_tokens=reported).accepted

    assert service.get_model(MODEL).max_input_tokens == 12_000


def test_a_doubled_report_does_not_end_a_limit(service):
    teach(service, lambda raw: raw)
    refuse(service, chat(12_500), too_long(12_507, 12_000))

    service.report_usage(model=MODEL, request=chat(10_000, seed=1), prompt_tokens=20_014)

    assert service.get_model(MODEL).max_input_tokens == 12_000


def test_a_lower_bound_spares_what_has_just_succeeded(service):
    service.override_model(MODEL, max_input_tokens=20_000)
    succeed(service, chat(19_000))
    refuse(service, chat(17_000, seed=1))

    assert count(service, chat(19_000)).fits
    assert not count(service, chat(17_000, seed=1)).fits


def test_a_stated_limit_ends_after_a_week(service, clock):
    refuse(service, None, too_long(11_000, 10_000))
    clock.advance(days=6, hours=23)
    assert service.get_model(MODEL).max_input_tokens == 10_000

    clock.advance(hours=1)

    assert service.get_model(MODEL).max_input_tokens == 128_000


@pytest.mark.parametrize("error", [NO_NUMBERS, too_long(8007, 8000)])
def test_refusals_and_limits_end_when_something_as_large_succeeds(service, error):
    refuse(service, chat(8000), error)
    succeed(service, chat(2000, seed=1))
    assert not count(service, chat(8000)).fits

    succeed(service, chat(8000, seed=2))

    result = count(service, chat(8000))
    assert (result.fits, result.max_input_tokens) == (True, 128_000)


def test_a_success_with_less_reserved_output_does_not_end_a_refusal(service):
    service.override_model(MODEL, context_window=12_000)
    refuse(service, chat(7000, max_tokens=4000))

    succeed(service, chat(7000, max_tokens=100))

    assert count(service, chat(7000, max_tokens=100)).fits
    assert not count(service, chat(7000, max_tokens=4000)).fits


def test_an_override_ends_refusals_and_is_a_ceiling_for_later_ones(service):
    refuse(service, chat(8000), too_long(8007, 8000))

    service.override_model(MODEL, max_input_tokens=50_000)
    result = count(service, chat(8000))
    assert (result.fits, result.max_input_tokens) == (True, 50_000)

    refuse(service, None, too_long(40_000, 30_000))
    assert service.get_model(MODEL).max_input_tokens == 30_000

    refuse(service, None, too_long(95_000, 90_000))
    model = service.get_model(MODEL)
    assert (model.max_input_tokens, model.sources.max_input_tokens) == (50_000, "override")


def test_an_editors_limit_serves_only_when_no_other_is_known(service):
    assert service.count(model={"id": "unheard-of", "maxInputTokens": 777}, text="a").max_input_tokens == 777
    assert service.count(model={"id": MODEL, "maxInputTokens": 777}, text="a").max_input_tokens == 128_000
    unknown = service.count(model="unheard-of", text="a")
    assert (unknown.max_input_tokens, unknown.fits) == (None, None)


def test_other_errors_teach_nothing(service):
    receipt = refuse(service, chat(8000), "Rate limit reached on tokens per min (TPM): Limit 3000, Requested 8000")

    assert (receipt.kind, receipt.accepted, receipt.inflation) == ("rate_limit", False, 1)
    assert count(service, chat(8000)).fits
    assert service.list_calibrations().calibrations == []


@pytest.mark.parametrize("error", [NO_NUMBERS, too_long(9000, 8500)])
def test_inflation_is_just_enough_to_pass_the_editors_budget(service, error):
    editor = {"model": {"id": MODEL, "maxInputTokens": 10_000}, "client": "editor"}
    request = chat(*[400] * 20)

    receipt = refuse(service, request, error, **editor)

    total = service.count_batch(**editor, items=[{"message": message} for message in request["messages"]]).total
    assert 1 < receipt.inflation < 1.3
    assert 10_000 < total < 10_100


def test_inflation_is_at_most_double_and_never_compounds(service):
    editor = {"id": MODEL, "maxInputTokens": 100_000}

    assert [refuse(service, chat(1000), model=editor).inflation for _ in range(3)] == [2, 2, 2]
    assert (fragment(service).tokens, fragment(service).estimate) == (2000, 1000)


def test_the_default_inflation_is_a_setting(service):
    assert refuse(service, None).inflation == 1.5
    with TokenService(":memory:", inflation=1.25) as other:
        assert refuse(other, None).inflation == 1.25


def test_inflation_is_for_one_clients_fragments(service):
    refuse(service, None, client="a")

    assert (fragment(service, client="a").tokens, fragment(service, client="a").basis) == (1500, "overflow")
    assert (fragment(service, client="b").tokens, fragment(service).tokens) == (1000, 1000)
    assert count(service, chat(1000), client="a").tokens == count(service, chat(1000), client="b").tokens


def test_inflation_ends_after_fifteen_minutes(service, clock):
    before = fragment(service).revision
    refuse(service, None)
    during = fragment(service)
    assert during.inflation_expires_at == clock.milliseconds + 15 * 60_000

    clock.advance(minutes=15)

    after = fragment(service)
    assert (after.tokens, after.inflation_expires_at) == (1000, None)
    assert before < during.revision < after.revision == succeed(service, chat(5)).revision
    assert refuse(service, None).revision > after.revision


def test_inflation_ends_at_that_clients_next_report_even_an_unusable_one(service, clock):
    refuse(service, None, client="a")
    succeed(service, chat(50), client="b")
    succeed(service, chat(50), client="a", sent_at=clock.milliseconds - 1)
    during = fragment(service, client="a")
    assert during.tokens == 1500

    receipt = service.report_usage(model=MODEL, client="a", text="hi", prompt_tokens=0)

    assert not receipt.accepted
    assert receipt.revision > during.revision
    assert fragment(service, client="a").tokens == 1000


def test_a_refusal_by_raw_count_alone_stops_requests_as_large(service):
    teach(service, lambda raw: raw)
    service.override_model(MODEL, max_input_tokens=10_000)

    refuse(service, None, raw=count(service, chat(9000)).raw)

    assert not count(service, chat(9000)).fits


def test_a_refusal_by_raw_count_marks_that_request(service):
    refuse(service, None, raw=count(service, chat(900)).raw)

    assert count(service, chat(900)).basis == "overflow"


def limits(service, *clients):
    return [service.get_model(MODEL, client=client).max_input_tokens for client in clients]


@pytest.mark.parametrize(
    ("error", "limit"), [("This model's maximum context length is 8192 tokens", 8192), (NO_NUMBERS, 8556)]
)
def test_a_stray_refusal_binds_its_own_client_until_a_second_confirms_it(service, error, limit):
    succeed(service, chat(20_000, seed=1), client="team")

    refuse(service, chat(9000), error, client="a")
    refuse(service, chat(9000), error, client="a")
    assert limits(service, "a", "b", None) == [limit, 128_000, 128_000]
    assert [count(service, chat(9000), client=client).fits for client in "ab"] == [False, True]

    refuse(service, chat(9000, seed=2), error, client="b")
    assert limits(service, "a", "b", None) == [limit] * 3


def test_a_refusal_binds_the_route_when_nothing_larger_has_succeeded_for_an_hour(service, clock):
    succeed(service, chat(20_000), client="team")
    clock.advance(hours=1)

    refuse(service, None, too_long(9000, 8192), client="a")

    assert limits(service, "a", "b") == [8192, 8192]


def test_anothers_success_frees_the_route_and_only_its_own_frees_the_refused_client(service):
    refuse(service, None, too_long(9000, 8192), client="a")

    succeed(service, chat(10_000), client="b")
    assert limits(service, "a", "b", "c") == [8192, 128_000, 128_000]

    succeed(service, chat(10_000, seed=1), client="a")
    assert limits(service, "a") == [128_000]


def test_a_higher_limit_from_another_client_lifts_nothing(service):
    refuse(service, None, too_long(61_000, 60_000), client="a")
    refuse(service, None, too_long(210_000, 200_000), client="b")

    assert limits(service, "a", "c") == [60_000, 60_000]


def test_no_limit_is_guessed_from_a_small_request(service):
    refuse(service, chat(900))

    assert limits(service, None) == [128_000]


@pytest.mark.parametrize(("passed", "limit"), [(7000, 7007), (3000, 7606)])
def test_a_numberless_refusal_guesses_a_size_that_passed_if_one_is_near(service, passed, limit):
    service.report_usage(model=MODEL, request=chat(passed, seed=1), prompt_tokens=passed + 7)
    refuse(service, chat(8000))

    assert service.get_model(MODEL).max_input_tokens == limit


def test_an_agent_under_a_limit_that_no_error_states_is_refused_ever_more_rarely(service, clock):
    refused_at, size = [], 0
    for quarter_hour in range(4 * 24 * 3):
        size += 1500
        raw = {"model": MODEL, "raw": size}
        if size > service.get_model(MODEL).max_input_tokens:
            size = 0
        elif size > 10_000:
            service.report_error(**raw, error=NO_NUMBERS)
            assert service.get_model(MODEL).max_input_tokens < size
            refused_at.append(quarter_hour / 4)
            size = 0
        else:
            service.report_usage(**raw, prompt_tokens=size)
        clock.advance(minutes=15)

    assert len(refused_at) == 3
    assert refused_at[2] - refused_at[1] > 24
    assert service.get_model(MODEL).max_input_tokens == 9000
    clock.advance(days=7)
    assert service.get_model(MODEL).max_input_tokens == 128_000


def test_retries_during_an_outage_do_not_make_a_guess_last(service, clock):
    for _ in range(4):
        refuse(service, chat(8000))
        clock.advance(minutes=1)

    clock.advance(hours=1)
    assert limits(service, None) == [128_000]


def test_refusals_and_successes_narrow_a_guess_and_a_larger_success_ends_it(service, clock):
    succeed(service, chat(3000))
    refuse(service, chat(20_000))
    assert limits(service, None) == [19_006]

    succeed(service, chat(4000, seed=1))
    refuse(service, chat(16_000, seed=2))
    assert limits(service, None) == [10_007]

    clock.advance(hours=2)
    succeed(service, chat(9000, seed=3))
    assert limits(service, None) == [12_507]

    succeed(service, chat(16_000, seed=4))
    assert limits(service, None) == [128_000]


def test_a_guess_lies_below_the_refused_size_even_after_a_larger_success(service):
    succeed(service, chat(20_000, seed=1))
    refuse(service, chat(8000))

    assert limits(service, None) == [7606]
