import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.prompts import cached_usage, chat, words
from tokensvc import InvalidInputError, NotFoundError, PrefixChange, TokenService

SIZES = (6000, 200, 400, 200, 400, 200, 400)


def agent_request(length, seed=0, system="Be brief.", **fields):
    request = chat(*SIZES[:length], seed=seed, **fields)
    return {**request, "messages": [{"role": "system", "content": system}, *request["messages"]]}


def report(service, request, reads=0, model="gpt-4o", **fields):
    size = service.count(model=model, request=request).raw
    return service.report_usage(model=model, request=request, usage=cached_usage(size, reads), **fields)


def turn_counts(service):
    return [conversation.turn_count for conversation in service.list_conversations().conversations]


def turns(service):
    [conversation] = service.list_conversations().conversations
    return service.get_conversation(conversation.id).turns


def tool(name, description="Does it."):
    return {"type": "function", "function": {"name": name, "description": description}}


def test_interleaved_reports_form_their_conversations_newest_first(any_database, clock):
    with TokenService(any_database, clock=clock) as service:
        for length, seed in [(1, "a"), (1, "b"), (3, "b"), (3, "a"), (1, "c"), (5, "a")]:
            clock.advance(minutes=1)
            report(service, agent_request(length, seed, system=f"It is {clock()}."))

        assert turn_counts(service) == [3, 1, 2]
        newest = service.get_conversation(service.list_conversations().conversations[0].id)
        page = service.list_conversations(limit=1, offset=2, search="GPT defau")

    assert ([each.turn_count for each in page.conversations], page.total) == ([2], 3)
    assert (newest.model, newest.gateway, newest.max_input_tokens) == ("gpt-4o", "default", 128_000)
    assert (newest.tokens, newest.updated_at) == (newest.turns[-1].prompt_tokens, clock.milliseconds)
    assert [turn.pause for turn in newest.turns] == [None, 180_000, 120_000]
    assert [turn.cache and turn.cache.change for turn in newest.turns] == [None, *[PrefixChange("system")] * 2]


def test_a_turn_is_broken_down_to_its_reported_size(service):
    request = agent_request(3, system=words(1000), tools=[tool("search", words(500))])
    raw = service.count(model="gpt-4o", request=request).raw
    service.report_usage(model="gpt-4o", request=request, prompt_tokens=raw + 3000)

    [turn] = turns(service)
    parts = turn.breakdown
    assert (turn.prompt_tokens, turn.predicted, turn.cache) == (raw + 3000, raw, None)
    assert [parts.system, parts.tools, parts.messages, parts.overhead] == pytest.approx([1000, 500, 6600, 3000], abs=40)
    assert parts.system + parts.tools + parts.messages + parts.overhead == turn.prompt_tokens


def edited(request, index):
    request["messages"][index]["content"] = "[cleared]"
    return request


@pytest.mark.parametrize(
    ("later", "evidence"),
    [
        (agent_request(7, system="Be kind."), "The prefix changed at the system text."),
        (agent_request(7, tools=[tool("secret_tool")]), "The prefix changed at tool 0."),
        (edited(agent_request(7), 1), "The prefix changed at message 1."),
        (
            edited(agent_request(7), 5),
            "The prefix changed only at message 5, yet about 6,400 tokens before it were not read. "
            "It came after a pause of 12 minutes.",
        ),
        (
            agent_request(7, reasoning_effort="high"),
            "The prefix changed at the model or its settings (reasoning_effort).",
        ),
        (agent_request(7, model="o3"), "The model changed to o3."),
        (agent_request(7), "The requests show no change in the prefix. It came after a pause of 12 minutes."),
    ],
    ids=range(7),
)
def test_a_drop_says_where_the_prefix_changed_or_else_how_long_the_pause_was(service, clock, later, evidence):
    earlier = agent_request(5)
    report(service, earlier, reads=6400)
    clock.advance(minutes=12)
    report(service, later, model=later.get("model", "gpt-4o"))

    turn = turns(service)[1]
    assert (turn.cache.drop, turn.cache.fall, turn.drop.evidence) == (True, 6400, evidence)
    assert service.list_conversations().conversations[0].cache_drops == 1


def test_a_change_accounts_for_a_drop_that_begins_at_it(service):
    report(service, chat(6000, 50, 100, 50, 6000), reads=12_000)
    report(service, edited(chat(6000, 50, 100, 50, 6000, 50, 100), 2), reads=6000)

    assert turns(service)[1].drop.evidence == "The prefix changed at message 2."


def test_a_summary_is_not_a_reread(service):
    report(service, chat(9000, 50, 9000), reads=18_000, conversation="task")
    report(service, chat(5000, seed="summary"), conversation="task")

    drop = turns(service)[1].drop
    assert (drop.reread_tokens, drop.reread_usd) == (pytest.approx(0, abs=10), pytest.approx(0, abs=1e-4))


def test_what_the_turn_before_wrote_to_the_cache_is_reread_too(service):
    for request, reads, writes in ((chat(5000, 50, 9000), 5000, 9000), (chat(5000, 50, 9000, 50, 50), 0, 14_100)):
        usage = {"input_tokens": 50, "cache_read_input_tokens": reads, "cache_creation_input_tokens": writes}
        service.report_usage(model="claude-sonnet-4-5", request=request, usage=usage)

    assert turns(service)[1].drop.reread_tokens == 14_000


def test_geminis_missing_cache_figure_is_a_zero(service):
    for length, cached in ((3, {"cachedContentTokenCount": 6000}), (5, {})):
        usage = {"usageMetadata": {"promptTokenCount": 7000 + length, **cached}}
        service.report_usage(model="gemini-2.5-pro", request=agent_request(length), usage=usage)

    assert (turns(service)[1].cache_read_tokens, turns(service)[1].cache.drop) == (0, True)


def test_a_late_report_is_no_cut_and_no_drop(service, clock):
    for length, reads in ((3, 6000), (1, 0), (5, 6500)):
        report(service, agent_request(length), reads, conversation="task", sent_at=clock.milliseconds - 9000 + length)

    first, late, last = turns(service)
    assert (late.shortened, late.cache, last.cache.previous, last.pause) == (False, None, first.cache_read_tokens, 2)


def test_tools_that_join_in_mid_history_are_part_of_the_prefix(service):
    for name in ("search", "fetch"):
        loaded = {"type": "additional_tools", "role": "developer", "tools": [{"type": "function", "name": name}]}
        report(service, {"input": [{"role": "user", "content": "Hi"}, loaded]}, conversation="task")

    assert turns(service)[1].cache.change == PrefixChange("message", 1)


def test_a_prompt_that_shrank_unseen_is_not_put_down_to_the_pause(service):
    service.report_usage(model="gpt-4o", request=agent_request(3), usage=cached_usage(9000, 8000))
    service.report_usage(model="gpt-4o", request=agent_request(5), usage=cached_usage(7500, 0))

    drop = turns(service)[1].drop
    assert "yet the gateway counted 1,500 fewer tokens" in drop.evidence
    assert drop.reread_tokens == 7500


@pytest.mark.parametrize(
    ("model", "gateway", "lifetime", "usd", "priced_by"),
    [
        ("claude-sonnet-4-5", "office", "5m", 0.006 * (3.75 - 0.3), "Anthropic"),
        ("claude-sonnet-4-5", "office", "1h", 0.006 * (6 - 0.3), "Anthropic"),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "office", "5m", 0.006 * (3.75 - 0.3), "Anthropic"),
        ("claude-sonnet-4-5", "127.0.0.1:4000", "5m", 0.006 * (3.75 - 0.3), "Anthropic"),
        ("gpt-4o", "ollama", "5m", None, None),
        ("house-model", "office", "5m", None, None),
    ],
)
def test_a_reread_is_priced_where_the_price_is_known(service, model, gateway, lifetime, usd, priced_by):
    for length, reads, writes in ((3, 6000, 0), (5, 0, 7000)):
        usage = {"input_tokens": 300, "cache_read_input_tokens": reads, "cache_creation_input_tokens": writes}
        usage["cache_creation"] = {f"ephemeral_{lifetime}_input_tokens": writes}
        service.report_usage(model=model, gateway=gateway, request=agent_request(length), usage=usage)

    drop = turns(service)[1].drop
    assert (drop.reread_tokens, drop.reread_usd, drop.priced_by) == (6000, pytest.approx(usd), priced_by)


def test_a_refusal_and_the_cut_after_it_are_marked(service):
    report(service, agent_request(5), reads=6400)
    service.report_error(
        model="gpt-4o", request=agent_request(7), error="prompt is too long: 7900 tokens > 7500 maximum"
    )
    service.report_error(model="gpt-4o", request=agent_request(7), error="Rate limit reached", status=429)
    cut = agent_request(7)
    cut["messages"][1:4] = [{"role": "user", "content": "A summary."}]
    report(service, cut)

    _, refused, after = turns(service)
    assert (refused.refused, refused.prompt_tokens, refused.max_input_tokens, refused.cache) == (True, 7900, 7500, None)
    assert (after.shortened, after.cache.previous, after.cache.change) == (True, 6400, PrefixChange("message", 1))
    assert after.drop.reread_tokens == pytest.approx(600, abs=30)


def test_look_alikes_stay_apart(service):
    def request(*texts):
        roles = ("user", "assistant") * 2
        return {"messages": [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]}

    for texts in (["hi"], ["hi"], ["hi", "Hello", "one"], ["hi", "Hey", "two"], ["other", "Hello", "one"]):
        report(service, request(*texts))
    for route in ({"model": "gpt-4o"}, {"model": "o3"}, {"gateway": "office"}):
        report(service, agent_request(3), **route)

    assert sorted(turn_counts(service)) == [1, 1, 1, 1, 2, 2]


def test_one_document_under_two_prompts_is_two_conversations(service, clock):
    for system in ("Translate it.", "Sum it up.", "Sum it up."):
        clock.advance(minutes=1)
        report(service, agent_request(1, system=system))

    assert sorted(turn_counts(service)) == [1, 2]


@pytest.mark.parametrize("field", [[{"role": "user", "content": "quetzal"}], {"title": "quetzal"}, False])
def test_what_is_no_name_is_not_stored_and_joins_nothing(service, database, field):
    for seed in range(2):
        report(service, chat(50, seed=seed), conversation=field)

    assert turn_counts(service) == [1, 1]
    assert not any(b"quetzal" in path.read_bytes() for path in database.parent.iterdir())


def test_a_report_is_one_turn_however_often_it_comes(service):
    for _ in range(2):
        report(service, agent_request(3), id="call-1")
        report(service, agent_request(3), id="call-1")
        service.delete_calibration("gpt-4o")

    assert turn_counts(service) == [1]


@pytest.mark.parametrize("name", ["task 7", 7, "team/7", "..", "x" * 300, "\ud800", {"id": "conv_7"}], ids=range(7))
def test_any_name_gathers_its_reports_and_gives_an_id_that_a_url_can_hold(server, gateway, name):
    for seed in range(2):
        body = {"model": "gpt-4o", "gateway": gateway, "text": words(50, seed), "prompt_tokens": 57}
        server.http.post("/feedback/usage", content=json.dumps({**body, "conversation": name})).raise_for_status()

    [found] = server.http.get("/conversations", params={"gateway": gateway}).json()["conversations"]
    assert len(server.http.get(f"/conversations/{found['id']}").json()["turns"]) == found["turn_count"] == 2
    assert server.http.delete(f"/conversations/{found['id']}").status_code == 204
    assert server.http.get(f"/conversations/{found['id']}").status_code == 404


def test_reports_without_their_requests_claim_no_cause(service):
    for size, reads in ((9000, 8000), (5000, 0)):
        service.report_usage(model="gpt-4o", raw=size, usage=cached_usage(size, reads), conversation="sizes")
    service.report_usage(model="gpt-4o", raw=100, prompt_tokens=100)

    turn = turns(service)[1]
    assert (turn.breakdown, turn.shortened) == (None, True)
    assert turn.drop.evidence.startswith("The requests could not be compared.")


def test_an_sdks_object_in_a_request_costs_no_turn(service):
    report(service, agent_request(1, timeout=object()))

    assert turn_counts(service) == [1]


def test_replicas_that_report_at_once_lose_no_turn(any_database):
    with TokenService(any_database) as one, TokenService(any_database) as other, ThreadPoolExecutor(4) as pool:

        def send(number):
            service, model = (one, "gpt-4o") if number % 2 else (other, "o3")
            report(service, chat(20, seed=number), model=model, conversation="shared")

        list(pool.map(send, range(24)))
        assert [turn.number for turn in one.get_conversation("shared").turns] == list(range(1, 25))


def test_conversations_hold_no_text_and_expire(service, database, clock):
    request = agent_request(3, system="Quetzal rules.", tools=[tool("quetzal_search")], prompt_cache_key="quetzal")
    request["messages"][-1]["content"] = "Where is the quetzal?"
    for name in ("idle", "busy"):
        report(service, request, conversation=name)
    assert not any(b"uetzal" in path.read_bytes() for path in database.parent.iterdir())

    clock.advance(days=20)
    report(service, request, conversation="busy")
    clock.advance(days=11)
    with pytest.raises(NotFoundError, match="no report in the last 30 days"):
        service.get_conversation("idle")
    service.prune()
    report(service, request, conversation="idle")

    assert [turn.number for turn in service.get_conversation("busy").turns] == [2]
    assert [turn.number for turn in service.get_conversation("idle").turns] == [1]


@pytest.mark.parametrize("path", ["/conversations", "/calibrations"])
@pytest.mark.parametrize("query", ["limit=0", "limit=1001", "offset=-1", "offset=x", "search=%00"])
def test_a_bad_page_is_named(server, path, query):
    reply = server.http.get(f"{path}?{query}")

    assert (reply.status_code, reply.json()["field"]) == (400, query.partition("=")[0])


def test_a_search_is_text_and_no_pattern(service):
    for name in ("50%", "500"):
        report(service, chat(5), conversation=name)

    assert [each.id for each in service.list_conversations(search="0%").conversations] == ["50%"]
    with pytest.raises(InvalidInputError, match="gateway"):
        service.list_conversations("")
