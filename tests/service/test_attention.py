import pytest

from tests.prompts import chat, teach

SIZES = (400, 3000, 900, 6000, 1500, 8000) * 4


def kinds(service):
    return {route.model: [each.kind for each in route.attention] for route in service.list_calibrations().calibrations}


def test_the_gravest_concern_comes_first_and_then_the_busiest_route(service):
    teach(service, lambda raw: raw, SIZES[:3], model="a-fine")
    teach(service, lambda raw: raw, model="b-fine-and-busy")
    teach(service, lambda raw: raw + 2000, model="c-hidden")
    teach(service, lambda raw: 0, model="d-zeros")
    service.report_error(model="e-refused", error="prompt is too long: 70000 tokens > 64000 maximum")
    teach(service, lambda raw: raw, SIZES, model="f-changed")
    teach(service, lambda raw: raw + 3000, first_seed=500, model="f-changed")

    gravest = [(model, *found[:1]) for model, found in kinds(service).items()]

    assert gravest == [
        ("f-changed", "drift"),
        ("e-refused", "refused"),
        ("d-zeros", "set_aside"),
        ("c-hidden", "miscounted"),
        ("b-fine-and-busy",),
        ("a-fine",),
    ]


def test_a_miscount_names_its_cause(service):
    teach(service, lambda raw: raw + 2000, gateway="hides")
    teach(service, lambda raw: raw * 1.3, gateway="scales")

    [hides], [scales] = (service.get_calibration("gpt-4o", gateway).attention for gateway in ("hides", "scales"))

    assert hides.message.endswith("the gateway counts 2,000 more tokens in every request.")
    assert scales.message.endswith("the gateway finds 30% more tokens in text.")


def test_errors_that_learning_does_not_remove_are_flagged(service):
    for seed in range(24):
        # Every third prompt costs ever more, for no reason that the request shows.
        service.report_usage(
            model="gpt-4o", request=chat(500, seed=seed), prompt_tokens=507 + 40 * seed**2 * (seed % 3 == 2)
        )

    assert {"undercounted", "noisy"} <= set(kinds(service)["gpt-4o"])


def test_drift_and_refusals_stop_being_news(service, clock):
    teach(service, lambda raw: raw, SIZES)
    teach(service, lambda raw: raw + 3000, first_seed=500)
    service.report_error(model="gpt-4o", error="prompt is too long: 70000 tokens > 64000 maximum")
    assert kinds(service)["gpt-4o"][:2] == ["drift", "refused"]

    clock.advance(days=8)

    assert {"drift", "refused"}.isdisjoint(kinds(service)["gpt-4o"])
    assert service.get_calibration("gpt-4o").drift is not None


def messages(service):
    return [concern.message for concern in service.get_calibration("gpt-4o").attention]


def with_image(seed):
    image = {"type": "image_url", "image_url": {"url": f"https://example.com/{seed}.png"}}
    return {"messages": [{"role": "user", "content": [image, {"type": "text", "text": f"Picture {seed}"}]}]}


def test_one_sample_raises_no_flag_alone_or_among_good_ones(service):
    service.report_usage(model="gpt-4o", request=with_image(0), prompt_tokens=20)
    assert messages(service) == []

    teach(service, lambda raw: raw, SIZES)
    assert service.get_calibration("gpt-4o").error_before > 1
    assert messages(service) == []


def test_a_gap_in_media_is_not_called_an_offset(service):
    for seed in range(3):
        service.report_usage(model="gpt-4o", request=with_image(seed), prompt_tokens=20)

    assert messages(service)[-1].endswith(" fewer tokens in 3 requests with images or other media.")


def test_a_gap_is_put_down_to_what_the_request_does_not_show(service):
    teach(service, lambda raw: raw)
    for seed, more in enumerate((2000, 3000, 5000)):
        request = {"input": [{"role": "user", "content": f"Look up {seed}"}], "tools": [{"type": "web_search"}]}
        raw = service.count(model="gpt-4o", request=request).raw
        service.report_usage(model="gpt-4o", request=request, prompt_tokens=raw + more * 2)

    route = service.get_calibration("gpt-4o")
    assert messages(service)[-1].endswith(
        "4,000 to 10,000 more tokens in 3 requests with a tool that the provider runs."
    )
    assert route.close_before == pytest.approx(6 / 9, abs=1e-4)


def test_requests_of_one_size_cannot_tell_an_offset_from_a_factor(service):
    teach(service, lambda raw: raw + 2000, sizes=[1000] * 4)

    assert "about +2,000 tokens, in requests too alike in size" in messages(service)[-1]


def test_a_correction_that_does_harm_is_flagged_and_a_gap_in_some_requests_is_no_offset(service):
    hidden = iter([1500, 0, 1500, 0, 1500, 0, 1500, 0])
    teach(service, lambda raw: raw + next(hidden), sizes=[300, 700] * 4)

    worse, miscounted = messages(service)
    assert worse.startswith("Correction makes it worse")
    assert miscounted.endswith("the gateway counts about 1,500 more tokens in 4 requests.")


@pytest.mark.parametrize(
    ("odd_count", "gap"), [(lambda raw: raw * 1.4, "40% above"), (lambda raw: raw * 0.7, "30% below")]
)
def test_the_client_that_disagrees_is_named(service, odd_count, gap):
    for seed, size in enumerate(SIZES * 2):
        client = ("ada", "bob", "cyd", "dee", "odd")[seed % 5]
        teach(service, odd_count if client == "odd" else lambda raw: raw, [size], seed, client=client)

    [named] = [message for message in messages(service) if "disagrees" in message]
    assert named.startswith(f'The client "odd" disagrees with the rest: sizes are {gap}')
