import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { clientOf, closedUrl, eventually, MODEL, relayedClient, Service, serve, words } from "./support/servers.js";
import * as vscode from "./support/vscode.js";

let service: Service;
before(async () => {
  service = await Service.start();
});
after(() => service.stop());

const user = (...content: unknown[]) => ({ role: 1, content, name: undefined });

test("every part class is converted, and bookkeeping is left out", async (t) => {
  const { tokens, relay, errors } = await relayedClient(t, service);
  const model = { id: MODEL, name: "GPT", family: "gpt", maxInputTokens: 9000, capabilities: { toolCalling: true } };
  const tree = { node: { children: [{ text: "from a tree" }] } };
  const marks = ["cache_control", "stateful_marker", "thinking", "context_management", "phase_data", "usage"].map(
    (mimeType) => vscode.LanguageModelDataPart.json(words(50), mimeType),
  );
  const minified = new (class {
    value = "hm";
    id = undefined;
  })();
  const count = await tokens.provideTokenCount(
    model,
    user(
      new vscode.LanguageModelTextPart("hello"),
      new vscode.LanguageModelThinkingPart(["one", "two"]),
      minified,
      new vscode.LanguageModelToolCallPart("c1", "read", { path: "a" }),
      new vscode.LanguageModelToolResultPart("c1", [new vscode.LanguageModelPromptTsxPart(tree), ...marks]),
      new vscode.LanguageModelDataPart(Buffer.from("..text..").subarray(2, 6), "text/plain"),
      { novel: "part" },
      null,
      ...marks,
    ),
  );
  const content = [
    { type: "text", value: "hello" },
    { type: "thinking", value: ["one", "two"] },
    { type: "thinking", value: "hm" },
    { type: "tool_call", callId: "c1", name: "read", input: { path: "a" } },
    { type: "tool_result", callId: "c1", content: [{ type: "prompt_tsx", value: tree }] },
    { type: "data", mimeType: "text/plain", data: btoa("text") },
    { type: "unknown", novel: "part" },
  ];
  const message = { role: 1, content };
  assert.deepEqual(relay.batches, [[{ message }]]);
  assert.deepEqual(relay.seen[0]?.body.model, model);
  assert.equal(count, (await service.call("POST", "/count", { model, message })).tokens);
  assert.deepEqual(errors, []);
});

test("concurrent calls share a batch, sequential ones a connection, and repeats the cache", async (t) => {
  const { tokens, relay } = await relayedClient(t, service);
  const sizes = Array.from({ length: 300 }, (_, index) => 1 + (index % 100));
  assert.deepEqual(await Promise.all(sizes.map((size) => tokens.provideTokenCount(MODEL, words(size)))), sizes);
  assert.deepEqual(
    relay.batches.map((batch) => batch.length),
    [100],
  );
  for (let size = 1; size <= 150; size++) assert.equal(await tokens.provideTokenCount(MODEL, words(size)), size);
  assert.deepEqual([relay.seen.length, relay.connections], [51, 1]);
});

test("keys are exact", async (t) => {
  const { tokens, relay } = await relayedClient(t, service);
  const message = user(new vscode.LanguageModelTextPart("a"));
  const lookalike = '{"message":{"role":1,"content":[{"type":"text","value":"a"}]}}';
  for (const text of ["a", "a ", "\ud800", "\ufffd", message, lookalike]) await tokens.provideTokenCount(MODEL, text);
  await tokens.provideTokenCount("gpt-4o-mini", "a");
  message.content.push(new vscode.LanguageModelTextPart(words(9)));
  assert.equal(await tokens.provideTokenCount(MODEL, message), 10);
  assert.equal(relay.seen.length, 8);
});

for (const bound of [{ maxCacheEntries: 2 }, { maxCacheBytes: 5000 }]) {
  test(`the least recently used count leaves first under ${Object.keys(bound)}`, async (t) => {
    const { tokens, relay } = await relayedClient(t, service, bound);
    for (const letter of "abacab") await tokens.provideTokenCount(MODEL, letter.repeat(1000));
    assert.equal(relay.batches.map(([item]) => String(item)[0]).join(""), "abcb");
  });
}

test("batches stay within the service's limits", async (t) => {
  const { tokens, relay, errors } = await relayedClient(t, service);
  await Promise.all(Array.from({ length: 50_001 }, (_, index) => tokens.provideTokenCount(MODEL, `${index}`)));
  const image = (fill: number) => user(new vscode.LanguageModelDataPart(Buffer.alloc(25e6, fill), "image/png"));
  await Promise.all([1, 2].map((fill) => tokens.provideTokenCount(MODEL, image(fill))));
  assert.deepEqual(
    relay.batches.map((batch) => batch.length),
    [50_000, 1, 1, 1],
  );
  assert.deepEqual(errors, []);
});

test("an item that the service refuses costs the others nothing", async (t) => {
  const { tokens, errors } = await relayedClient(t, service);
  const bad = { role: 9, content: [new vscode.LanguageModelTextPart(words(10))] };
  const [one, two, guess, three] = await Promise.all(
    [words(1), words(2), bad, words(3)].map((text) => tokens.provideTokenCount(MODEL, text)),
  );
  assert.deepEqual([one, two, three], [1, 2, 3]);
  assert((guess ?? 0) >= 10);
  assert.match(String(errors), /role/);
});

test("nothing that an editor passes makes it throw", async (t) => {
  const { tokens } = clientOf(t, { url: service.url, onError: () => assert.fail("a faulty handler") });
  const cycle: Record<string, unknown> = { big: 1n, text: words(100) };
  cycle.self = cycle;
  assert((await tokens.provideTokenCount(MODEL, user(new vscode.LanguageModelToolCallPart("c", "f", cycle)))) > 100);
  for (const odd of [undefined, null, 3, [], {}, cycle, user(cycle, 4, [], Object.create(null))] as never[]) {
    assert(Number.isInteger(await tokens.provideTokenCount(MODEL, odd)));
    assert((await tokens.provideTokenCount(odd, "text")) > 0);
    assert.equal(await tokens.reportUsage(odd), undefined);
    assert.equal(await tokens.reportError(odd), undefined);
    assert.equal(await tokens.fragmentBudget(odd), undefined);
  }
});

test("a cancelled call is answered at once, and leaves the others their count", async (t) => {
  const { tokens, relay } = await relayedClient(t, service);
  const cancellation = new vscode.Cancellation();
  let cancelled: Promise<number> | undefined;
  relay.disturb = async () => {
    cancellation.cancel();
    await cancelled;
  };
  cancelled = tokens.provideTokenCount(MODEL, words(40), cancellation);
  assert.equal(await tokens.provideTokenCount(MODEL, words(40)), 40);
  assert((await cancelled) > 40);
  assert((await tokens.provideTokenCount(MODEL, words(50), cancellation)) > 50);
  assert.deepEqual([relay.seen.length, cancellation.listeners.size], [1, 0]);
});

test("without the service, estimates are cautious and the rest is undefined", async (t) => {
  const { tokens, errors } = clientOf(t, { url: await closedUrl() });
  const samples = [
    "The quick brown fox jumps over the lazy dog, twice; then it rests.",
    "for (let i = 0; i < items.length; i++) {\n    total += items[i].price;\n}\n",
    JSON.stringify({ id: 9_481_734, tags: ["a", "b"], at: "2026-03-04T10:00:00Z" }),
    "今日は天気がとても良いので、散歩に行きましょう。",
    "Съешь ещё этих мягких французских булок",
    "🦀🧵🪐👩‍👩‍👧",
    "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08",
  ];
  for (const text of samples) {
    const real = (await service.call("POST", "/count", { model: MODEL, text })).tokens;
    const guess = await tokens.provideTokenCount(MODEL, text);
    assert(real <= guess && guess <= 4 * real, `${guess} for ${real}: ${text}`);
  }
  const image = new vscode.LanguageModelDataPart(Buffer.alloc(900_000), "image/png");
  assert.equal(await tokens.provideTokenCount(MODEL, user(image)), 1600);
  assert.equal(errors.length, 1, "an outage is told once");
  assert.equal(await tokens.reportUsage({ model: MODEL, text: "a", prompt_tokens: 9 }), undefined);
  assert.equal(await tokens.checkSummarize({ model: MODEL }), undefined);
  assert.deepEqual(await tokens.observeEvents("c", { events: [{ type: "assistant.turn_start" }] }), []);
});

test("a stuck service is waited for once, and estimates do not outlive the outage", async (t) => {
  const { tokens, relay } = await relayedClient(t, service, { timeoutMs: 300 });
  await eventually(async () => (await tokens.provideTokenCount(MODEL, words(7))) === 7);
  relay.disturb = () => new Promise(() => {});
  assert((await tokens.provideTokenCount(MODEL, words(100))) > 100);

  let hasYielded = false;
  setImmediate(() => {
    hasYielded = true;
  });
  for (let size = 20; size < 500; size++) assert((await tokens.provideTokenCount(MODEL, words(size))) > size);
  assert.equal(await tokens.provideTokenCount(MODEL, words(7)), 7);
  assert(!hasYielded, "no later call waited for anything");

  relay.disturb = () => {};
  await eventually(async () => (await tokens.provideTokenCount(MODEL, words(100))) === 100);
});

for (const answer of ["<html>", "{}", '{"results":[{"tokens":null}]}', '{"results":[null]}']) {
  test(`the answer ${answer} is no count`, async (t) => {
    const { tokens, errors } = clientOf(t, await serve(t, (_, response) => response.end(answer)));
    assert((await tokens.provideTokenCount(MODEL, words(10))) > 10);
    assert.equal(await tokens.reportUsage({ model: MODEL, text: "a", prompt_tokens: 9 }), undefined);
    assert.equal(errors.length, 2);
  });
}

test("the access token is sent", async (t) => {
  const token = "sécret€";
  const locked = await Service.start("--token", token);
  t.after(locked.stop);
  const [allowed, refused] = [clientOf(t, { url: locked.url, token }), clientOf(t, { url: locked.url })];
  assert.equal(await allowed.tokens.provideTokenCount(MODEL, words(10)), 10);
  assert(await allowed.tokens.fragmentBudget(MODEL));
  assert((await refused.tokens.provideTokenCount(MODEL, words(10))) > 10);
  assert.match(String(refused.errors), /401.*a token is required/);
});
