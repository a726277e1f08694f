"""The packed extension in real VS Code, with real Copilot Chat.

`.ci/editor` runs this, and `make test` does not collect it.
The tests share one editor and run in order. $SCREENSHOTS names a folder to leave pictures in.
"""

import os
import signal
import sys
import time
from contextlib import suppress
from itertools import groupby, pairwise
from pathlib import Path

import httpx
import psutil
import pytest
from playwright.sync_api import expect

from tests.api.page.browser import chromium
from tests.prompts import words
from tests.proxy.upstream import Upstream
from tests.servers import eventually
from tests.vscode.editor import is_listening, open_editor
from tests.vscode.stand_in import REFUSALS, StandIn

SERVICE = "http://127.0.0.1:8787"
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
ASK = """
const [model] = await vscode.lm.selectChatModels({vendor: "tokensvc", id: args.model});
const { LanguageModelChatMessage: Message } = vscode;
const image = vscode.LanguageModelDataPart.image(Buffer.from(args.pixel, "base64"), "image/png");
const children = [{type: 2, text: "Rendered"}, {type: 2, text: "lines", lineBreakBefore: true}];
const rendered = new vscode.LanguageModelPromptTsxPart({node: {type: 1, children}});
const messages = [
  Message.User([new vscode.LanguageModelTextPart("Look."), image]),
  Message.Assistant([new vscode.LanguageModelToolCallPart("call_1", "look", {})]),
  Message.User([new vscode.LanguageModelToolResultPart("call_1", [rendered, image])]),
];
const ask = async () => {
  const parts = [];
  const reply = await model.sendRequest(messages, {tools: [{name: "look", description: "Looks."}]});
  for await (const part of reply.stream) parts.push(part);
  return parts;
};
const parts = await ask();
messages.push(Message.Assistant(parts), Message.User("Again."));
await ask();
return parts.map((part) => part.input ?? part.mimeType ?? part.value);
"""


@pytest.fixture(scope="module")
def gateway():
    with StandIn() as gateway:
        yield gateway
        gateway.shutdown()


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workspace")
    for number in range(12):
        (folder / f"{number}.txt").write_text("\n".join(words(20, f"{number} {line}") for line in range(330)))
    return folder


@pytest.fixture(scope="module")
def editor_alone(gateway, workspace):
    """No service is running, configured or installed."""
    gateways = [{"name": wording, "url": f"{gateway.url}/{wording}/v1"} for wording in REFUSALS]
    with chromium() as browser, open_editor(browser, workspace, {"tokensvc.gateways": gateways}) as editor:
        eventually(editor.models, 120)
        yield editor
    # A service outlives the window that started it, and is then no child of this process.
    listening = (each for each in psutil.net_connections("tcp") if each.status == psutil.CONN_LISTEN)
    for pid in {each.pid for each in listening if each.laddr.port == 8787} - {None, os.getpid()}:
        with suppress(psutil.NoSuchProcess):
            psutil.Process(pid).kill()


@pytest.fixture(scope="module")
def editor(editor_alone):
    """The extension has to start the service."""
    configure(editor_alone, "command", str(Path(sys.executable).with_name("tokensvc")))
    eventually(lambda: editor_alone.models().get("numbers/gpt-4o", 0) > 100_000, 120)
    return editor_alone


def configure(editor, name, value):
    code = "await vscode.workspace.getConfiguration('tokensvc').update(args.name, args.value, true)"
    editor.run(code, name=name, value=value)


def services():
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            found += [process] if process.cmdline()[2:3] == ["serve"] else []
    return found


def samples():
    return httpx.get(f"{SERVICE}/calibrations/gpt-4o?gateway=numbers", trust_env=False).json()["samples"]


def photograph(editor, name):
    if folder := os.environ.get("SCREENSHOTS"):
        editor.page.screenshot(path=f"{folder}/{name}.png")


def test_without_the_service_it_says_once_how_to_install_it_and_chat_works(editor_alone):
    editor = editor_alone
    editor.command("notifications.showList")
    notes = editor.page.locator(".notifications-center .notification-list-item", has_text="is not installed")
    expect(notes).to_have_count(1, timeout=30_000)
    expect(editor.page.locator(".notifications-center .notification-list-item.expanded")).to_contain_text("pip install")
    photograph(editor, "not-installed")
    editor.command("notifications.clearAll")

    configure(editor, "command", "no-such-program")

    assert editor.turn("Hello", "numbers/house-model") is None
    assert (editor.models()["numbers/gpt-4o"], editor.models()["numbers/house-model"]) == (24_000, 25_200)
    editor.command("notifications.showList")
    expect(editor.page.locator(".notifications-center")).to_be_visible()
    expect(notes).to_have_count(0)
    editor.command("notifications.hideList")


def test_another_program_on_the_services_port_is_sent_no_prompt(editor_alone):
    with Upstream(8787) as other:
        other.script = lambda handler, _: handler.reply(200, b"Hello, world", [("connection", "close")])
        eventually(lambda: len(other.seen) > 1, 30)

        assert editor_alone.turn("Hello again", "numbers/house-model") is None

        assert {seen.path for seen in other.seen} == {"/healthz"}


def test_it_lists_each_gateways_chat_models_with_room_for_the_reply(editor):
    models = editor.models()

    assert set(models) == {f"{gateway}/{model}" for gateway in REFUSALS for model in ("gpt-4o", "house-model")}
    assert 118_000 < models["numbers/gpt-4o"] < 128_000 - 8192
    assert 20_000 < models["numbers/house-model"] < 28_000


@pytest.mark.parametrize("wording", REFUSALS)
def test_twelve_turns_survive_a_lower_limit(editor, gateway, workspace, wording):
    editor.command("workbench.action.chat.newChat")
    gateway.calls.clear()

    failures = [editor.turn(f"Read {workspace}/{number}.txt please", f"{wording}/gpt-4o") for number in range(12)]

    calls = [(call.kind, call.size) for call in gateway.calls if call.kind != "other"]
    kinds = [kind for kind, _ in calls]
    assert failures == [None] * 12, calls
    assert kinds.count("refused") == 1, calls
    assert "summary" in kinds
    # A summary follows a summary when not even one whole turn, of two calls, lies between them.
    between = [len(list(run)) for is_summary, run in groupby(kinds, "summary".__eq__) if not is_summary][1:-1]
    assert ("summary", "summary") not in pairwise(kinds), calls
    assert min(between, default=3) > 2, calls
    route = httpx.get(f"{SERVICE}/calibrations/gpt-4o?gateway={wording}", trust_env=False).json()
    assert route["factor"] == pytest.approx(1.3, abs=0.03)


def test_the_status_item_splits_the_window_and_a_cache_drop_warns_once(editor, gateway):
    page = editor.page
    editor.command("workbench.action.chat.newChat")
    for query in ("Hello", "Hello again"):
        assert editor.turn(query, "numbers/gpt-4o") is None
    editor.command("notifications.clearAll")
    gateway.cache = []
    for query in ("And again", "Once more"):
        assert editor.turn(query, "numbers/gpt-4o") is None

    expect(page.locator(".notification-toast", has_text="Prompt cache dropped")).to_have_count(1, timeout=30_000)
    photograph(editor, "warning")
    editor.command("notifications.clearAll")
    page.locator(".statusbar-item", has_text="% of 60k").hover()
    for text in ("Instructions", "Tools", "History", "Learned factor", "×1.3", "Read from the cache"):
        expect(page.locator(".workbench-hover")).to_contain_text(text, timeout=30_000)
    photograph(editor, "status")


def test_chat_carries_images_tool_results_reasoning_and_usage(editor, gateway):
    parts = editor.run(ASK, model="numbers/house-model", pixel=PIXEL)

    assert parts == ["Thinking.", "Do", "ne.", "usage"]
    question, _, result, picture, reply, _ = gateway.calls[-1].body["messages"]
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}"}}
    assert (question["content"][1], result["content"], picture["content"]) == (image, "Rendered\nlines", [image])
    assert reply == {"role": "assistant", "content": "Done.", "reasoning_content": "Thinking."}


def test_parallel_calls_with_one_index_stay_apart(editor):
    inputs = editor.run("""
        const [model] = await vscode.lm.selectChatModels({vendor: "tokensvc", id: "numbers/house-model"});
        const reply = await model.sendRequest([vscode.LanguageModelChatMessage.User("Look twice.")]);
        return (await Array.fromAsync(reply.stream)).flatMap((part) => part.input ?? []);
    """)

    assert inputs == [{"at": "a"}, {"at": "b"}]


def test_a_cancelled_call_is_cancelled_at_the_gateway(editor, gateway):
    editor.run("""
        const [model] = await vscode.lm.selectChatModels({vendor: "tokensvc", id: "numbers/house-model"});
        const source = new vscode.CancellationTokenSource();
        const message = vscode.LanguageModelChatMessage.User("Go on for ever.");
        const reply = await model.sendRequest([message], {}, source.token);
        for await (const _ of reply.text) return source.cancel();
    """)

    eventually(lambda: gateway.calls[-1].was_cancelled)


def test_a_responses_gateway_is_added_with_its_key_kept_secret(editor, gateway):
    editor.run("void vscode.commands.executeCommand('tokensvc.addGateway')")
    box = editor.page.locator(".quick-input-widget")
    for prompt, answer in (("base URL", f"{gateway.url}/v1"), ("A name", "new"), ("Its API", "Resp"), ("key", "dummy")):
        expect(box).to_contain_text(prompt, timeout=30_000)
        box.locator("input:not([type=checkbox])").fill(answer)
        editor.page.wait_for_timeout(500)  # the box validates and filters after a pause
        editor.page.keyboard.press("Enter")
    eventually(lambda: "new/gpt-4o" in editor.models(), 60)

    parts = editor.run(ASK, model="new/gpt-4o", pixel=PIXEL)

    assert parts == ["Thinking.", "", "Do", "ne.", {"again": True}, "usage"]
    call = gateway.calls[-1]
    assert (call.path, call.key, call.body["include"]) == (
        "/v1/responses",
        "Bearer dummy",
        ["reasoning.encrypted_content"],
    )
    assert [part["type"] for part in call.body["input"][2]["output"]] == ["input_text", "input_image"]
    assert call.body["input"][3] == {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
    assert "dummy" not in editor.run("return JSON.stringify(vscode.workspace.getConfiguration('tokensvc'))")


def test_local_servers_give_their_served_windows_and_features(editor, gateway):
    before = editor.run("return vscode.workspace.getConfiguration('tokensvc').get('gateways')")
    local = [
        {"name": name, "url": f"{gateway.url}/{name}/v1"} for name in ("ollama", "llama", "studio", "sglang", "copilot")
    ]
    own = {"name": "own", "url": f"{gateway.url}/own/v1", "contextWindow": 8192}
    configure(editor, "gateways", [*before, *local, own])
    budgets = eventually(lambda: "own/house-model" in (models := editor.models()) and models, 60)
    features = editor.run(
        "const models = await vscode.lm.selectChatModels({vendor: 'tokensvc'});"
        "const features = ({capabilities: c}) => [c.supportsToolCalling, c.supportsImageToText];"
        "return Object.fromEntries(models.map((each) => [each.id, features(each)]));"
    )

    assert 2500 < budgets["ollama/qwen3:8b"] <= 4096 - 512
    for id in ("ollama/tuned:latest", "llama/local.gguf", "studio/local", "sglang/local", "own/house-model"):
        assert 5000 < budgets[id] <= 8192 - 1024, id
    assert budgets["ollama/qwen3-coder:480b-cloud"] > 200_000
    assert [features[id] for id in ("ollama/qwen3:8b", "ollama/tuned:latest", "copilot/plain", "own/gpt-4o")] == [
        [True, False],
        [False, True],
        [True, False],
        [True, True],
    ]
    assert not gateway.loaded
    gateway.removed.append("tuned:latest")

    editor.run(
        "const [model] = await vscode.lm.selectChatModels({vendor: 'tokensvc', id: 'ollama/qwen3:8b'});"
        "const modelOptions = {temperature: 0.25, model: 'another', _note: 1};"
        "const reply = await model.sendRequest([vscode.LanguageModelChatMessage.User('Hello')], {modelOptions});"
        "for await (const _ of reply.stream);"
    )

    sent = gateway.calls[-1].body
    assert (sent["temperature"], sent["model"], "_note" in sent) == (0.25, "qwen3:8b", False)
    assert gateway.loaded == ["qwen3:8b"]
    eventually(lambda: 10_000 < editor.models()["ollama/qwen3:8b"] <= 16_384 - 2048, 30)
    assert "ollama/tuned:latest" not in editor.models()
    configure(editor, "gateways", before)
    eventually(lambda: "own/house-model" not in editor.models(), 30)


def test_chat_goes_on_with_its_last_budgets_while_the_service_hangs(editor):
    budgets = editor.models()
    [service] = services()
    service.send_signal(signal.SIGSTOP)
    time.sleep(5)  # for the extension's next check to run out
    editor.command("workbench.action.chat.newChat")

    assert editor.turn("Hello", "numbers/gpt-4o") is None

    assert editor.models() == budgets
    editor.page.mouse.move(0, 0)
    editor.page.locator(".statusbar-item", has_text="% of").hover()
    expect(editor.page.locator(".workbench-hover")).to_contain_text("not answering", timeout=30_000)
    service.send_signal(signal.SIGCONT)


# Last, because the service that it leaves may be the second window's, which `services` cannot find.
def test_two_windows_share_one_service_and_start_one_when_it_ends(editor, tmp_path_factory):
    [service], before = services(), samples()
    with editor.new_window(tmp_path_factory.mktemp("second")) as second:
        eventually(lambda: 0 < second.models().get("numbers/gpt-4o", 0) < 60_000, 60)

        assert second.turn("Hello from the second window", "numbers/gpt-4o") is None

        eventually(lambda: samples() > before, 30)
        assert services() == [service]
        service.kill()
        eventually(lambda: not is_listening(8787))
        eventually(lambda: is_listening(8787) and len(services()) == 1, 120)
    assert samples() > before
