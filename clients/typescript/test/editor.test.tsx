/** The whole loop: the real renderer, a minimal provider, the real service and a gateway that counts higher. */

import "./support/vscode.js";
import assert from "node:assert/strict";
import { after, before, type TestContext, test } from "node:test";
import {
  AssistantMessage,
  type BasePromptElementProps,
  OutputMode,
  PromptElement,
  Raw,
  renderPrompt,
  UserMessage,
} from "@vscode/prompt-tsx";
import { BudgetExceededError } from "@vscode/prompt-tsx/dist/base/materialized.js";
import type * as vscode from "vscode";
import { activate } from "./support/provider/extension.js";
import { MODEL, Relay, Service, startGateway, words } from "./support/servers.js";
import { Cancellation, providers, settings } from "./support/vscode.js";

const LIMIT = 20_000;
const REFUSALS = {
  "with numbers": (size: number) => `prompt is too long: ${size} tokens > ${LIMIT} maximum`,
  "without numbers": () => "Your input exceeds the context window of this model.",
};

let service: Service;
before(async () => {
  service = await Service.start();
});
after(() => service.stop());

interface History extends BasePromptElementProps {
  turns: string[];
  mayPrune: boolean;
}

class Conversation extends PromptElement<History> {
  render() {
    const { turns, mayPrune } = this.props;
    if (!mayPrune) {
      // Nothing before a cache breakpoint is pruned, so running out of room starts a summary, as in Copilot Chat.
      return (
        <UserMessage>
          {turns.join("\n")}
          <cacheBreakpoint type="ephemeral" />
        </UserMessage>
      );
    }
    const messages = turns.map((turn, index) => {
      const Message = index % 2 ? AssistantMessage : UserMessage;
      return <Message priority={index}>{turn}</Message>;
    });
    return <>{messages}</>;
  }
}

/** What VS Code and Copilot Chat do with a provider. */
async function openEditor(t: TestContext, refusal: (size: number) => string, followsBudget: boolean) {
  const gateway = await startGateway(t, { factor: 1.3, hidden: 500, limit: LIMIT, refusal });
  const relay = await new Relay(service.url).start(t);
  const route = `/models/${MODEL}?gateway=${new URL(gateway.url).host}`;
  await service.call("PUT", route, { max_input_tokens: LIMIT });
  Object.assign(settings, { url: gateway.url, tokensvcUrl: relay.url, models: [MODEL] });
  const subscriptions: vscode.Disposable[] = [];
  activate({ subscriptions, secrets: { get: async () => "key" } } as unknown as vscode.ExtensionContext);
  t.after(() => subscriptions.map((each) => each.dispose()));

  const [provider, token] = [providers.at(-1) as vscode.LanguageModelChatProvider, new Cancellation()];
  const describe = async () =>
    (await provider.provideLanguageModelChatInformation({ silent: true }, token))?.[0] ?? assert.fail("no model");
  let model = describe();
  await model;
  provider.onDidChangeLanguageModelChatInformation?.(() => {
    if (followsBudget) model = describe();
  });

  async function render(turns: string[], mayPrune: boolean) {
    const current = await model;
    const count = async (text: string | vscode.LanguageModelChatMessage) =>
      provider.provideTokenCount(current, text, token);
    return renderPrompt(
      Conversation,
      { turns, mayPrune },
      { modelMaxPromptTokens: current.maxInputTokens },
      {
        mode: OutputMode.VSCode,
        tokenLength: (part) => (part.type === Raw.ChatCompletionContentPartKind.Text ? count(part.text) : 0),
        countMessageTokens: async (message) => 3 + (await count(message)),
      },
    );
  }

  async function send(messages: vscode.LanguageModelChatMessage[]) {
    await provider.provideLanguageModelChatResponse(await model, messages, { toolMode: 1 }, { report() {} }, token);
  }

  return { render, send, relay, calls: gateway.calls };
}

const turnsOf = (count: number, size: number) => Array.from({ length: count }, (_, seed) => words(size, seed));

for (const [wording, refusal] of Object.entries(REFUSALS)) {
  for (const followsBudget of [true, false]) {
    const variant = `an error ${wording}, ${followsBudget ? "following" : "ignoring"} the budget`;

    test(`one summary follows ${variant}`, async (t) => {
      const { render, send, relay, calls } = await openEditor(t, refusal, followsBudget);
      const history = turnsOf(17, 1000);

      const first = await render(history, false);
      relay.seen = [];
      assert.equal((await render(history, false)).tokenCount, first.tokenCount);
      assert.deepEqual(relay.seen, [], "a second render makes no request");
      await assert.rejects(send(first.messages), /too long|context window/);

      await assert.rejects(render(history, false), BudgetExceededError);

      const summarized = [words(1500, 99), ...history.slice(-6)];
      await send((await render(summarized, false)).messages);

      // These turns fill the window so far that a lingering inflation would start another summary.
      for (let turn = 0; turn < 7; turn++) {
        summarized.push(words(900, 100 + turn));
        const next = await render(summarized, false);
        await send(next.messages);
        assert(next.tokenCount < 1.03 * (calls.at(-1)?.size ?? 0), "counts are no higher than the gateway's");
      }
      assert.deepEqual(
        calls.map((call) => call.accepted),
        [false, ...Array(8).fill(true)],
      );
      assert((calls.at(-1)?.size ?? 0) > 0.9 * LIMIT);
    });

    test(`the next render prunes after ${variant}`, async (t) => {
      const { render, send, calls } = await openEditor(t, refusal, followsBudget);
      const history = turnsOf(8, 2000);

      const first = await render(history, true);
      assert.equal(first.messages.length, history.length);
      await assert.rejects(send(first.messages));

      const pruned = await render(history, true);
      assert(pruned.messages.length < history.length);
      await send(pruned.messages);

      const kept = history.slice(-pruned.messages.length);
      const next = await render([...kept, words(20)], true);
      assert.equal(next.messages.length, kept.length + 1, "nothing more is pruned");
      await send(next.messages);
      assert.deepEqual(
        calls.map((call) => call.accepted),
        [false, true, true],
      );
    });
  }
}
