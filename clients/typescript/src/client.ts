import { randomUUID } from "node:crypto";
import { Budgets, type Limits } from "./budgets.js";
import { Cache } from "./cache.js";
import { Counter, type Surroundings } from "./counter.js";
import { TokensvcError } from "./errors.js";
import { estimateItem } from "./estimate.js";
import { pause, within } from "./time.js";
import { Transport } from "./transport.js";
import type * as api from "./types.js";
import { errorOf, fieldsOf, itemOf, statusOf } from "./wire.js";

const DEFAULT_URL = "http://127.0.0.1:8787";
// Calls other than counts measure whole requests or wait for the disk, and come once a turn.
const TIMEOUTS_PER_CALL = 5;
// A lost usage report would leave an inflation in place. Errors get no retry: a late one would start a needless one.
const USAGE_RETRIES_MS = [1000, 4000, 15_000];
const MAX_RETRYING_REPORTS = 16;
const CACHE_EVENTS = new Set(["assistant.turn_start", "assistant.turn_end", "assistant.usage"]);

/** No method throws or rejects. When the service gives no answer, a fragment is estimated and the rest give undefined. */
export class TokensvcClient {
  readonly #surroundings: Surroundings;
  readonly #counters = new Map<string, Counter>();
  readonly #budgets: Budgets;
  #events: Promise<unknown> = Promise.resolve();
  #retrying = 0;

  constructor(options: api.Options = {}) {
    const { env } = process;
    const transport = new Transport(
      options.url || env.TOKENSVC_URL || DEFAULT_URL,
      options.token ?? env.TOKENSVC_TOKEN,
    );
    const onError = (error: unknown) => {
      if (transport.isClosed) return;
      (async () => options.onError?.(error instanceof Error ? error : new Error(String(error))))().catch(() => {});
    };
    this.#surroundings = {
      transport,
      cache: new Cache(setting(options, "maxCacheEntries", 20_000), setting(options, "maxCacheBytes", 32 * 2 ** 20)),
      labels: { gateway: options.gateway || undefined, client: options.client || randomUUID() },
      timeoutMs: setting(options, "timeoutMs", 1000),
      onError,
    };
    this.#budgets = new Budgets((model, limits) => this.#askBudget(model, limits), onError);
  }

  /** `LanguageModelChatProvider.provideTokenCount`. It is bound, so it can be handed over as it is. */
  readonly provideTokenCount = async (
    model: api.Model,
    text: string | api.Message,
    cancellation?: api.Cancellation,
  ): Promise<number> => {
    let item = '""';
    try {
      item = itemOf(text);
      return item === '""' ? 0 : await this.#counter(model).count(item, cancellation);
    } catch (error) {
      this.#surroundings.onError(error);
      return estimateItem(item);
    }
  };

  /** What to declare as `maxInputTokens`, given the model's own cap and reply. Undefined when no limit is known. */
  async fragmentBudget(model: api.Model): Promise<number | undefined> {
    await this.#call(async () => {
      const id = idOf(model);
      this.#budgets.noteLimits(model);
      await this.#budgets.refresh(id);
      return true;
    });
    return this.#budgets.declare(typeof model === "string" ? model : model?.id);
  }

  onDidChangeFragmentBudget(listener: (change: api.FragmentBudgetChange) => unknown): api.Disposable {
    return this.#budgets.listen(listener);
  }

  /** Report a request that succeeded. When this resolves, counts and budgets reflect it. */
  reportUsage(fields: api.UsageFields): Promise<api.UsageReceipt | undefined> {
    return this.#call(() => {
      const sent_at = (fields.sent_at ?? Date.now()) + this.#surroundings.transport.skew;
      const body = this.#body({ ...fields, sent_at, id: fields.id ?? randomUUID() });
      const send = () => this.#report<api.UsageReceipt>("/feedback/usage", fields.model, body);
      return send().catch((error) => {
        if (mayPass(error)) void this.#retry(send);
        throw error;
      });
    });
  }

  /** Report any request that failed; the service picks out overflows. When this resolves, counts reflect it. */
  reportError(fields: api.ErrorFields): Promise<api.ErrorReceipt | undefined> {
    return this.#call(() => {
      const status = fields.status ?? statusOf(fields.error);
      const body = this.#body({ ...fields, error: errorOf(fields.error), status, id: fields.id ?? randomUUID() });
      return this.#report<api.ErrorReceipt>("/feedback/error", fields.model, body);
    });
  }

  /** Count a whole request, with its overhead and margin. This is not cached. */
  count(fields: api.CountFields): Promise<api.Count | undefined> {
    return this.#call(async () => {
      const [counter, askedAt] = [this.#counter(fields.model), performance.now()];
      const count = await this.#post<api.Count>("/count", fields);
      counter.observe(revisionOf(count), askedAt);
      return count;
    });
  }

  checkSummarize(fields: api.SummarizeFields): Promise<api.SummaryCheck | undefined> {
    return this.#call(() => this.#post("/checks/summarize", fields));
  }

  checkCacheDrop(fields: api.CacheDropFields): Promise<api.CacheCheck | undefined> {
    return this.#call(() => this.#post("/checks/cache-drop", fields));
  }

  planContext(conversation: string, fields: api.ContextFields): Promise<api.ContextPlan | undefined> {
    return this.#call(() => this.#post(`${pathOf(conversation)}/context`, fields));
  }

  rollbackContext(conversation: string, fields: { timestamp: number }): Promise<api.Rollback | undefined> {
    return this.#call(() => this.#post(`${pathOf(conversation)}/rollback`, fields));
  }

  /** Pass on every Copilot SDK event. Only turns and usage are sent, in the order of the calls. */
  async observeEvents(
    conversation: string,
    fields: { events: readonly api.SessionEvent[]; threshold?: number },
  ): Promise<api.CacheNotice[]> {
    const reply = await this.#call(async () => {
      const events = fields.events.filter((event) => CACHE_EVENTS.has(event.type));
      if (events.length === 0) return { notices: [] };
      const sent = this.#events.then(() =>
        this.#post<{ notices: api.CacheNotice[] }>(`${pathOf(conversation)}/events`, { ...fields, events }),
      );
      this.#events = sent.catch(() => {});
      return sent;
    });
    return reply?.notices ?? [];
  }

  listConversations(fields: api.ConversationPage = {}): Promise<api.ConversationList | undefined> {
    return this.#call(() => {
      const given = Object.entries({ gateway: this.#surroundings.labels.gateway, ...fields }).filter(
        ([, value]) => value !== undefined,
      );
      const query = new URLSearchParams(given.map(([name, value]): [string, string] => [name, String(value)]));
      return this.#surroundings.transport.send<api.ConversationList>("GET", `/conversations?${query}`);
    });
  }

  getConversation(conversation: string): Promise<api.ConversationDetail | undefined> {
    return this.#call(() => this.#surroundings.transport.send<api.ConversationDetail>("GET", pathOf(conversation)));
  }

  async deleteConversation(conversation: string): Promise<void> {
    await this.#call(() => this.#surroundings.transport.send("DELETE", pathOf(conversation)));
  }

  /** Close the connections. Reports still under way are lost, and later counts are local. */
  dispose(): void {
    this.#surroundings.transport.close();
  }

  #counter(model: api.Model): Counter {
    const id = idOf(model);
    let counter = this.#counters.get(id);
    if (!counter) {
      counter = new Counter(model, this.#surroundings, () => void this.#budgets.review(id));
      this.#counters.set(id, counter);
    }
    counter.model = model;
    return counter;
  }

  async #call<Reply>(work: () => Promise<Reply>): Promise<Reply | undefined> {
    const allowed = TIMEOUTS_PER_CALL * this.#surroundings.timeoutMs;
    try {
      const reply = await within(allowed, work());
      if (reply === undefined) throw new TokensvcError(`no answer within ${allowed} ms`);
      return reply;
    } catch (error) {
      this.#surroundings.onError(error);
      return undefined;
    }
  }

  #body(fields: object): string {
    return JSON.stringify({ ...fieldsOf(fields), ...this.#surroundings.labels });
  }

  #post<Reply>(path: string, fields: object): Promise<Reply> {
    return this.#surroundings.transport.send("POST", path, this.#body(fields));
  }

  async #report<Receipt extends { revision: number }>(path: string, model: api.Model, body: string): Promise<Receipt> {
    const [counter, askedAt] = [this.#counter(model), performance.now()];
    const answered = this.#surroundings.transport.send<Receipt>("POST", path, body).then(
      (receipt) => {
        counter.observe(revisionOf(receipt), askedAt);
        return receipt;
      },
      (error) => {
        // The report may have been taken although its answer was lost.
        if (mayPass(error)) counter.doubt();
        throw error;
      },
    );
    counter.holdFor(answered);
    const receipt = await answered;
    await Promise.all([counter.idle(), this.#budgets.review(idOf(model))]);
    return receipt;
  }

  async #retry(send: () => Promise<unknown>): Promise<void> {
    if (this.#retrying >= MAX_RETRYING_REPORTS) return;
    this.#retrying++;
    for (const delay of USAGE_RETRIES_MS) {
      await pause(delay);
      if (!(await send().then(() => false, mayPass))) break;
    }
    this.#retrying--;
  }

  async #askBudget(model: string, limits: Limits): Promise<number | undefined> {
    const { transport, labels } = this.#surroundings;
    const query = new URLSearchParams({ client: labels.client, ...(labels.gateway && { gateway: labels.gateway }) });
    for (const [name, tokens] of Object.entries(limits)) if (tokens >= 1) query.set(name, String(Math.floor(tokens)));
    const askedAt = performance.now();
    const path = `/models/${encodeURIComponent(model)}?${query}`;
    const info = await transport.send<{ fragment_budget: number | null; revision: number }>("GET", path);
    this.#counters.get(model)?.observe(revisionOf(info), askedAt);
    return info.fragment_budget ?? undefined;
  }
}

function setting(options: api.Options, name: "timeoutMs" | "maxCacheEntries" | "maxCacheBytes", usual: number): number {
  const value = options[name] ?? usual;
  if (!(value > 0)) throw new RangeError(`${name}: must be a number above 0`);
  return value;
}

function idOf(model: api.Model): string {
  const id = typeof model === "string" ? model : model?.id;
  if (typeof id !== "string") throw new TypeError("model: must be an id, or an object that has one");
  return id;
}

function pathOf(conversation: string): string {
  return `/conversations/${encodeURIComponent(conversation)}`;
}

function revisionOf(reply: { revision: number }): number {
  if (!Number.isSafeInteger(reply.revision)) throw new TokensvcError("the answer holds no revision");
  return reply.revision;
}

/** Whether the same call could succeed later. */
function mayPass(error: unknown): boolean {
  return error instanceof TokensvcError && (error.status ?? 500) >= 500;
}
