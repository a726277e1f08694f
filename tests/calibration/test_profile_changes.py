"""A route never applies slopes that were learned with another tokenizer or family."""

import json

import pytest

from tests.prompts import chat, teach
from tests.tokenizers import write_tokenizer
from tokensvc import InvalidInputError, TokenService

REQUEST = chat(3000, seed=7)
EDITOR_MODEL = {"id": "house-blend", "family": "gpt-4", "maxInputTokens": 7000}


def is_unlearned(service, model):
    count = service.count(model=model, request=REQUEST)
    return count.estimate == count.raw


@pytest.fixture
def fetched(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENSVC_TOKENIZERS", str(tmp_path / "fetched"))
    return tmp_path / "fetched"


def drop_the_merge(file):
    document = json.loads(file.read_text())
    document["model"]["merges"] = []
    file.write_text(json.dumps(document))


@pytest.mark.parametrize("override", [{"context_window": 90_000}, {"max_input_tokens": 90_000}, {}])
def test_a_tokenizer_that_an_override_picks_up_starts_afresh(database, fetched, override):
    with TokenService(database) as service:
        teach(service, lambda raw: 1.5 * raw, model="gemma-3")
        revision = service.get_model("gemma-3").revision
        write_tokenizer(fetched / "gemma3")

        info = service.override_model("gemma-3", **override)

        assert (info.tokenizer, info.revision > revision) == ("gemma3", True)
        assert is_unlearned(service, "gemma-3")
    with TokenService(database) as service:
        assert is_unlearned(service, "gemma-3")


def test_a_limit_alone_keeps_what_was_learned(service):
    teach(service, lambda raw: 1.5 * raw)
    before = service.count(model="gpt-4o", request=REQUEST).estimate

    service.override_model("gpt-4o", context_window=90_000)

    assert service.count(model="gpt-4o", request=REQUEST).estimate == before


@pytest.mark.parametrize(("change", "starts_afresh"), [(drop_the_merge, True), (lambda file: file.touch(), False)])
def test_a_tokenizer_file_is_known_by_its_content(database, fetched, change, starts_afresh):
    file = write_tokenizer(fetched / "gemma3")
    with TokenService(database) as service:
        teach(service, lambda raw: 1.3 * raw, model="gemma-3")
    change(file)

    with TokenService(database) as service:
        assert is_unlearned(service, "gemma-3") == starts_afresh


@pytest.mark.parametrize("choice", ["gpt-4", "openai/gpt-4-turbo"])
def test_a_family_override_counts_like_that_family_until_it_is_removed(database, choice):
    with TokenService(database) as service:
        teach(service, lambda raw: 1.5 * raw, model="house-blend")
        info = service.override_model("house-blend", family=choice)
        assert (info.family, info.tokenizer, info.context_window, info.warnings) == ("gpt-4", "cl100k_base", None, [])

    with TokenService(database) as service:
        counts = [service.count(model=model, request=REQUEST).estimate for model in ("house-blend", "gpt-4")]
        assert counts[0] == counts[1]
        assert service.override_model("house-blend", family=None).family == "unknown"


def test_a_refit_passes_over_reports_of_another_family(database, tmp_path):
    with TokenService(database) as service:
        teach(service, lambda raw: 1.5 * raw, model="gpt-4o")
        service.override_model("gpt-4o", family="gpt-oss")
    (tmp_path / "priors.json").write_text('{"gpt-oss": {"weights": {"requests": 1}}}')

    with TokenService(database, priors=tmp_path / "priors.json") as service:
        assert is_unlearned(service, "gpt-4o")


@pytest.mark.parametrize("choice", ["no-such-family", "", 4])
def test_an_unknown_family_is_refused(service, choice):
    with pytest.raises(InvalidInputError) as raised:
        service.override_model("house-blend", family=choice)
    assert raised.value.field == "family"


def test_an_editors_family_serves_an_unknown_id(service):
    count = service.count(model=EDITOR_MODEL, text="Hello")

    assert (count.tokenizer, count.max_input_tokens, count.warnings) == ("cl100k_base", 7000, [])
    assert service.count_batch(model=EDITOR_MODEL, items=["Hello"]).results == [count]
    plan = service.plan_context("chat", model=EDITOR_MODEL, request=REQUEST)
    assert plan.tokens == service.count(model=EDITOR_MODEL, request=REQUEST).tokens


def test_feedback_makes_an_editors_family_last(database):
    with TokenService(database) as service:
        teach(service, lambda raw: 1.2 * raw, model=EDITOR_MODEL)

    with TokenService(database) as service:
        for model in (EDITOR_MODEL, "house-blend"):
            count = service.count(model=model, request=REQUEST)
            assert (count.tokenizer, count.factor) == ("cl100k_base", pytest.approx(1.2, rel=0.03))
        assert is_unlearned(service, {**EDITOR_MODEL, "family": "gpt-4o"})


@pytest.mark.parametrize("model", [{"id": "gpt-4o"}, {"family": "house"}, {"family": None}, {"family": 4}])
def test_an_editors_family_is_passed_over_for_a_known_id_or_if_unknown(service, model):
    assert service.count(model=EDITOR_MODEL | model, text="Hello").tokenizer == "o200k_base"


def test_an_override_and_earlier_learning_come_before_an_editors_family(service):
    service.override_model("house-blend", "a", family="gpt-4o")
    teach(service, lambda raw: 1.2 * raw, model="house-blend", gateway="b")

    assert service.count(model=EDITOR_MODEL, gateway="a", text="Hello").tokenizer == "o200k_base"
    assert service.count(model=EDITOR_MODEL, gateway="b", request=REQUEST).basis == "learned"


def test_a_refit_judges_reports_by_the_overridden_window(database, tmp_path):
    with TokenService(database) as service:
        service.override_model("gpt-4", context_window=128_000)
        teach(service, lambda raw: raw + 25_000, [500] * 55, model="gpt-4")
    (tmp_path / "priors.json").write_text('{"openai": {"weights": {"requests": 1}}}')

    with TokenService(database, priors=tmp_path / "priors.json") as service:
        assert service.get_calibration("gpt-4").offset == pytest.approx(25_000, abs=5)
        assert service.get_calibration("gpt-4").scored == 55
