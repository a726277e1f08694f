import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import type { FragmentBudgetChange, TokensvcClient } from "tokensvc";
import { clientOf, eventually, MODEL, relayedClient, Service, words } from "./support/servers.js";
import * as vscode from "./support/vscode.js";

let service: Service;
before(async () => {
  service = await Service.start();
});
after(() => service.stop());

const TEXT = words(100);
const OVERFLOW = { model: MODEL, error: "context_length_exceeded" };
const SILENT_USAGE = { model: MODEL, text: "a", prompt_tokens: 0 };
const chat = (...sizes: number[]) => ({
  messages: sizes.map((size) => vscode.LanguageModelChatMessage.User(words(size, size))),
});

/** One more large report that is a third over will move the route's slope. */
async function nearlyTeach(tokens: TokensvcClient): Promise<void> {
  for (const size of [1500, 4500]) {
    await tokens.reportUsage({ model: MODEL, request: chat(size), prompt_tokens: (size * 4) / 3 });
  }
}

test("a new revision recounts the cache in one batch", async (t) => {
  const { tokens, relay, gateway } = await relayedClient(t, service);
  await nearlyTeach(tokens);
  const texts = [100, 200, 300].map((size) => words(size));
  for (const text of texts) await tokens.provideTokenCount(MODEL, text);
  await tokens.provideTokenCount("gpt-4o-mini", TEXT);
  relay.seen = [];

  assert((await tokens.reportUsage({ model: MODEL, request: chat(9000), usage: { prompt_tokens: 12_000 } }))?.accepted);
  for (const text of texts) {
    const fresh = await service.call("POST", "/count", { model: MODEL, gateway, text });
    assert.equal(await tokens.provideTokenCount(MODEL, text), fresh.tokens);
  }
  assert((await tokens.provideTokenCount(MODEL, TEXT)) > 100);
  assert.deepEqual(relay.batches, [texts]);
});

test("another client's feedback is noticed at the next answer", async (t) => {
  const { tokens, gateway } = await relayedClient(t, service);
  await tokens.provideTokenCount(MODEL, TEXT);
  const other = clientOf(t, { url: service.url, gateway }).tokens;
  await nearlyTeach(other);
  await other.reportUsage({ model: MODEL, request: chat(9000), prompt_tokens: 12_000 });
  await tokens.provideTokenCount(MODEL, "new");
  assert((await tokens.provideTokenCount(MODEL, TEXT)) > 100);
});

test("an inflation stays with its client, and ends with the usage of a later request", async (t) => {
  const { tokens, gateway } = await relayedClient(t, service);
  const sentEarlier = Date.now() - 1;
  await tokens.provideTokenCount(MODEL, TEXT);
  void tokens.reportError(OVERFLOW);
  assert.equal(await tokens.provideTokenCount(MODEL, TEXT), 150, "even when the report was not awaited");
  assert.equal(await clientOf(t, { url: service.url, gateway }).tokens.provideTokenCount(MODEL, TEXT), 100);
  await tokens.reportUsage({ ...SILENT_USAGE, sent_at: sentEarlier });
  assert.equal(await tokens.provideTokenCount(MODEL, TEXT), 150);
  void tokens.reportUsage(SILENT_USAGE);
  assert.equal(await tokens.provideTokenCount(MODEL, TEXT), 100);
});

for (const minutesAhead of [0, 60, -60]) {
  test(`an inflation expires without a request, on a clock ${minutesAhead} minutes ahead`, async (t) => {
    const { tokens } = clientOf(t, { url: service.url });
    const now = Date.now;
    let minutes = minutesAhead;
    t.mock.method(Date, "now", () => now() + minutes * 60_000);
    await tokens.reportError(OVERFLOW);
    await tokens.provideTokenCount(MODEL, TEXT);
    minutes += 14;
    assert.equal(await tokens.provideTokenCount(MODEL, TEXT), 150);
    minutes += 2;
    // The service, whose own clock has not moved, would still say 150.
    assert.equal(await tokens.provideTokenCount(MODEL, TEXT), 100);
  });
}

test("an answer that feedback has overtaken is asked for again", async (t) => {
  const { tokens, relay } = await relayedClient(t, service);
  relay.disturb = async () => {
    relay.disturb = () => {};
    void tokens.reportError(OVERFLOW);
    await eventually(async () => (await tokens.count({ model: MODEL, text: TEXT }))?.tokens === 150);
  };
  assert.equal(await tokens.provideTokenCount(MODEL, TEXT), 150);
  assert.equal(await tokens.provideTokenCount(MODEL, TEXT), 150);
  assert.equal(relay.batches.length, 2);
});

test("a replica that lags behind the report is asked again", async (t) => {
  const { tokens, relay } = await relayedClient(t, service);
  const answers: string[] = [];
  relay.disturb = ({ path }, answer) => {
    if (path === "/count/batch" && answers.push(answer.text) === 2) answer.text = answers[0] as string;
  };
  await tokens.provideTokenCount(MODEL, TEXT);
  await tokens.reportError(OVERFLOW);
  assert.deepEqual([await tokens.provideTokenCount(MODEL, TEXT), answers.length], [150, 3]);
});

test("a service with a new database replaces what the old one said", async (t) => {
  const { tokens, relay } = await relayedClient(t, service);
  await tokens.reportError(OVERFLOW);
  assert.equal(await tokens.provideTokenCount(MODEL, TEXT), 150);
  const other = await Service.start();
  t.after(other.stop);
  relay.target = other.url;
  assert.equal(await tokens.provideTokenCount(MODEL, words(10)), 10);
  assert.equal(await tokens.provideTokenCount(MODEL, TEXT), 100);
});

test("a usage report whose answer is lost leaves no stale count, and counts once", async (t) => {
  const { tokens, relay, gateway } = await relayedClient(t, service);
  await nearlyTeach(tokens);
  assert.equal(await tokens.provideTokenCount(MODEL, TEXT), 100);
  relay.disturb = (_, answer) => {
    relay.disturb = () => {};
    answer.status = 502;
  };
  assert.equal(await tokens.reportUsage({ model: MODEL, request: chat(9000), prompt_tokens: 12_000 }), undefined);
  assert((await tokens.provideTokenCount(MODEL, TEXT)) > 100);
  await new Promise((resolve) => {
    relay.disturb = ({ path }) => path === "/feedback/usage" && resolve(undefined);
  });
  const route = await service.call<{ samples: number }>("GET", `/calibrations/${MODEL}?gateway=${gateway}`);
  assert.equal(route.samples, 3);
});

test("an SDK's error is read without its request or headers", async (t) => {
  const { tokens, relay } = await relayedClient(t, service);
  const cause = Object.assign(new Error("Bad request"), {
    responseBody: '{"error": {"message": "prompt is too long: 900 tokens > 800 maximum"}}',
    headers: { authorization: "secret" },
    config: { apiKey: "secret" },
  });
  const error = Object.assign(new Error("The call failed", { cause }), { statusCode: 400 });
  cause.cause = error;
  const receipt = await tokens.reportError({ model: MODEL, error });
  assert.deepEqual([receipt?.kind, receipt?.limit, relay.seen[0]?.body.status], ["context_overflow", 800, 400]);
  assert.doesNotMatch(JSON.stringify(relay.seen), /secret/);
});

test("the budget's event fires when it changes, and only then", async (t) => {
  const { tokens, gateway, errors } = await relayedClient(t, service);
  const [model, changes] = ["openai/gpt-4o", [] as FragmentBudgetChange[]];
  tokens.onDidChangeFragmentBudget(() => assert.fail("a faulty listener"));
  const listening = tokens.onDidChangeFragmentBudget((change) => changes.push(change));
  assert(((await tokens.fragmentBudget(model)) ?? 0) > 100_000);
  await tokens.reportError({ model, error: "Rate limit reached", status: 429 });
  assert.equal(changes.length, 0);

  await tokens.reportError({ model, error: "prompt is too long: 70000 tokens > 64000 maximum" });
  const { fragment_budget } = await service.call<Record<string, number>>("GET", `/models/${model}?gateway=${gateway}`);
  assert.deepEqual(changes, [{ model, fragmentBudget: fragment_budget }]);
  assert.match(String(errors), /a faulty listener/);

  listening.dispose();
  await tokens.reportError({ model, error: "prompt is too long: 40000 tokens > 32000 maximum" });
  assert.equal(changes.length, 1);
  assert.equal(await tokens.fragmentBudget("a model that nobody knows"), undefined);
});

test("the budget leaves room for the reply, keeps to the model's own cap, and does not ratchet down", async (t) => {
  const { tokens } = clientOf(t, { url: service.url });
  const near = (budget: number | undefined, room: number) => assert(budget && 0.98 * room < budget && budget < room);
  near(await tokens.fragmentBudget({ id: "gpt-4o", maxOutputTokens: 16_000 }), 112_000);

  const capped = { id: "gpt-4.1", maxInputTokens: 64_000, maxOutputTokens: 4096 };
  const budget = (await tokens.fragmentBudget(capped)) ?? 0;
  near(budget, 64_000);
  assert.equal(await tokens.fragmentBudget({ ...capped, maxInputTokens: budget }), budget);
  assert.equal(await tokens.fragmentBudget(capped.id), budget);
  near(await tokens.fragmentBudget({ ...capped, maxInputTokens: 32_000 }), 32_000);
});

test("the budget's event waits until small changes add up", async (t) => {
  const { tokens } = clientOf(t, { url: service.url });
  const changes: FragmentBudgetChange[] = [];
  tokens.onDidChangeFragmentBudget((change) => changes.push(change));
  await tokens.fragmentBudget(MODEL);

  for (const limit of [127_990, 127_000, 126_000, 125_000, 124_900]) {
    await tokens.reportError({ model: MODEL, error: `prompt is too long: 130000 tokens > ${limit} maximum` });
    assert.equal(changes.length, limit > 125_000 ? 0 : 1);
  }
});

test("the checks", async (t) => {
  const { tokens, gateway: conversation, errors } = clientOf(t, { url: service.url });
  const request = chat(1000, 1100);
  assert.equal((await tokens.count({ model: MODEL, request }))?.fits, true);
  assert.equal((await tokens.checkSummarize({ model: MODEL, usage: { prompt_tokens: 120_000 } }))?.summarize, true);
  const drop = await tokens.checkCacheDrop({ previous: 9000, current: 0, previous_request: chat(1000, 5), request });
  assert.deepEqual([drop?.drop, drop?.change?.index], [true, 1]);

  const messages = Array.from({ length: 9 }, (_, at) => ({ role: at % 2 ? "assistant" : "user", content: words(300) }));
  const plan = await tokens.planContext(conversation, { model: MODEL, messages, max_prompt_tokens: 2000 });
  assert.equal(plan?.action, "truncate");
  assert.deepEqual(await tokens.rollbackContext(conversation, { timestamp: 0 }), { undone: 1, kept: 0 });
  await tokens.deleteConversation(conversation);
  assert.deepEqual(errors, []);
});

test("reports form a conversation, which is listed under the client's gateway", async (t) => {
  const { tokens, gateway: conversation, errors } = clientOf(t, { url: service.url });
  for (const cached_tokens of [9000, 0]) {
    const usage = { prompt_tokens: 10_000, prompt_tokens_details: { cached_tokens } };
    await tokens.reportUsage({ model: MODEL, request: chat(10_000), usage, conversation });
  }

  const list = await tokens.listConversations({ limit: 5 });
  assert.deepEqual(
    list?.conversations.map((each) => [each.id, each.turn_count]),
    [[conversation, 2]],
  );
  assert.equal((await tokens.getConversation(conversation))?.turns[1]?.drop?.reread_tokens, 9000);
  assert.deepEqual(errors, []);
});
