/** One gateway's model: its budget, and its calls, which teach the service and survive an overflow. */

import { randomUUID } from "node:crypto";
import type { Model as CountedModel, TokensvcClient } from "tokensvc";
import * as vscode from "vscode";
import type { Ask, Emit, Usage } from "./api.js";
import type { Gateway } from "./gateway.js";
import type { ListedModel } from "./listing.js";
import type { Service } from "./service.js";
import type { Status } from "./status.js";

// For a model of which nothing is known: about the least that an agent's first request fits in.
const UNKNOWN_BUDGET = 24_000;
const MAX_RESERVED_OUTPUT = 8192;
// Local counts know nothing of what a gateway adds.
const SHARE_WITHOUT_SERVICE = 0.9;
const PLAIN_TEXT = "Count these plain words. ".repeat(200);
const CANCELLED = { isCancellationRequested: true, onCancellationRequested: () => ({ dispose() {} }) };

export interface Surroundings {
  gateway: Gateway;
  tokens: TokensvcClient;
  service: Service;
  status: Status;
  memory: vscode.Memento;
}

interface Sent {
  request: object;
  usage: Usage | undefined;
}

export class Model {
  readonly id: string;
  // Stored edits apply only to the history that they were made for, so all chats can share one conversation.
  readonly #conversation = randomUUID();
  /** Its first use waits for this, if its window was not yet known. */
  loading: Promise<void> | undefined;
  #wasRefused = false;
  #lastSent: Sent | undefined;

  constructor(
    public listed: ListedModel,
    private readonly around: Surroundings,
  ) {
    this.id = `${around.gateway.settings.name}/${listed.id}`;
  }

  /** Its last budget, until `refreshBudget` has a newer one. */
  get information(): vscode.LanguageModelChatInformation {
    const { id, name, takesImages, takesTools = true } = this.listed;
    const { maxInputTokens: cap, maxOutputTokens } = this.#limits;
    const last = this.around.memory.get<number>(this.#memoryKey);
    const budget = last ?? (cap ? Math.floor(SHARE_WITHOUT_SERVICE * cap) : UNKNOWN_BUDGET);
    return {
      id: this.id,
      name,
      family: id,
      version: "1",
      detail: this.around.gateway.settings.name,
      maxInputTokens: Math.min(budget, cap ?? Infinity),
      maxOutputTokens,
      capabilities: { toolCalling: takesTools, imageInput: takesImages },
    };
  }

  load(): Promise<void> {
    return this.around.gateway.load(this.listed.id);
  }

  async refreshBudget(): Promise<void> {
    if (!this.around.service.isUp) return;
    await this.remember(await this.around.tokens.fragmentBudget({ id: this.listed.id, ...this.#limits }));
  }

  async remember(budget: number | undefined): Promise<void> {
    if (budget) await this.around.memory.update(this.#memoryKey, budget);
  }

  count(declared: number, text: string | vscode.LanguageModelChatRequestMessage, token: vscode.CancellationToken) {
    // A cancelled count comes from the cache or a local estimate, at once.
    const cancellation = this.around.service.isUp ? token : CANCELLED;
    return this.around.tokens.provideTokenCount({ id: this.listed.id, maxInputTokens: declared }, text, cancellation);
  }

  async respond(declared: number, ask: Omit<Ask, "model">, emit: Emit, signal: AbortSignal): Promise<void> {
    const { gateway, tokens, service } = this.around;
    const [model, format] = [{ id: this.listed.id, maxInputTokens: declared }, gateway.api.format];
    const whole = { ...ask.options, ...gateway.api.requestFor({ ...ask, model: model.id }) };
    const client = await gateway.client();
    // Also given for the retry, so that its success leaves the inflation in place, and Copilot summarizes next.
    const sent_at = Date.now();
    let hasEmitted = false;

    const send = async (request: object, mayRetry: boolean): Promise<Sent> => {
      try {
        const noting: Emit = (...parts) => {
          hasEmitted ||= parts.length > 0;
          emit(...parts);
        };
        return { request, usage: await gateway.api.stream(client, request, noting, signal) };
      } catch (error) {
        if (signal.aborted || !service.isUp) throw error;
        const receipt = await tokens.reportError({ model, request, format, error });
        if (receipt?.kind !== "context_overflow" && receipt?.kind !== "payload_too_large") throw error;
        this.#wasRefused = true;
        const shorter = mayRetry && !hasEmitted && (await this.#planned(model, whole));
        if (!shorter || JSON.stringify(shorter) === JSON.stringify(request)) throw error;
        return send(shorter, false);
      }
    };

    // The editor takes a while to follow a lower limit, and its requests until then would be refused too, or cut.
    const isAtRisk = this.#wasRefused || this.listed.truncates;
    const planned = isAtRisk && service.isUp ? await this.#planned(model, whole, 1) : undefined;
    const sent = await send(planned ?? whole, true);
    if (sent.usage) emit(usagePart(sent.usage));
    if (!signal.aborted) void this.#learnFrom(sent, model, sent_at, ask.tools.length > 0);
  }

  /** The request as the service would shorten it, if it would. */
  async #planned(
    model: Exclude<CountedModel, string>,
    request: object,
    threshold?: number,
  ): Promise<object | undefined> {
    const { gateway, tokens, status } = this.around;
    const fields = {
      model: { ...model, ...this.#limits },
      request,
      format: gateway.api.format,
      threshold,
      max_prompt_tokens: this.#limits.maxInputTokens,
    };
    const plan = await tokens.planContext(this.#conversation, fields);
    if (plan && plan.action !== "none") status.noteShortened();
    return plan?.request;
  }

  /** After the turn, which does not wait for this. */
  async #learnFrom(sent: Sent, model: CountedModel, sent_at: number, hasTools: boolean): Promise<void> {
    const { gateway, tokens, service, status } = this.around;
    const { request, usage } = sent;
    const { format, lengthOf } = gateway.api;
    const before = this.#lastSent;
    // Copilot also asks for titles and the like, with no tools. Those are no part of the conversation.
    const isSideCall = !hasTools && before !== undefined && "tools" in before.request;
    if (!isSideCall) this.#lastSent = sent;
    if (usage && service.isUp) await tokens.reportUsage({ model, request, format, usage: usage.reported, sent_at });
    if (isSideCall) return;

    const count = service.isUp ? await tokens.count({ model: this.listed.id, request, format }) : undefined;
    const limit = Math.min(count?.max_input_tokens ?? Infinity, this.listed.maxInput ?? this.listed.window ?? Infinity);
    const known = Number.isFinite(limit) ? limit : this.information.maxInputTokens;
    // A request's own factor also holds what the gateway adds. A plain text's is the slope alone.
    const factor = count && (await tokens.count({ model: this.listed.id, text: PLAIN_TEXT }))?.factor;
    status.show({ model: this.listed.name, limit: known, usage, count, factor });
    // A shorter history is a new chat or a summary, where the cache is bound to start again.
    if (!count || !before?.usage || !usage || lengthOf(request) <= lengthOf(before.request)) return;
    const reads = { previous: before.usage.reported, current: usage.reported };
    const check = await tokens.checkCacheDrop({ ...reads, previous_request: before.request, request, format });
    if (!check?.drop) return;
    await status.warnOfCacheDrop(`${check.message}${check.change ? "" : " Nothing earlier in the request changed."}`);
  }

  /** The model's own, as its gateway lists them. */
  get #limits(): { maxInputTokens?: number; maxOutputTokens: number } {
    const { window, maxInput, maxOutput } = this.listed;
    const maxOutputTokens = Math.floor(Math.min(maxOutput ?? Infinity, MAX_RESERVED_OUTPUT, (window ?? Infinity) / 8));
    const cap = Math.min(maxInput ?? Infinity, (window ?? Infinity) - maxOutputTokens);
    return { maxOutputTokens, ...(Number.isFinite(cap) && { maxInputTokens: cap }) };
  }

  get #memoryKey(): string {
    return `budget ${this.around.gateway.settings.url} ${this.listed.id} ${this.#limits.maxInputTokens ?? ""}`.trimEnd();
  }
}

/** Copilot Chat reads the real size of the conversation from this part. */
function usagePart({ prompt, completion, cached }: Usage): vscode.LanguageModelDataPart {
  const sizes = { prompt_tokens: prompt, completion_tokens: completion, total_tokens: prompt + completion };
  return vscode.LanguageModelDataPart.json(
    { ...sizes, prompt_tokens_details: { cached_tokens: cached ?? 0 } },
    "usage",
  );
}
