/** Count one model's fragments: from the cache, else in a batch, else locally. */

import type { Cache, Entry } from "./cache.js";
import { TokensvcError } from "./errors.js";
import { estimateItem } from "./estimate.js";
import { Revision } from "./revision.js";
import { pause, within } from "./time.js";
import type { Transport } from "./transport.js";
import type { Cancellation, Count, Model } from "./types.js";

const MAX_BATCH_ITEMS = 50_000;
// The service takes 64 MiB. The rest is for the fields around the items.
const MAX_BATCH_BYTES = 63 * 2 ** 20;
// A batch gets one more timeout for each of these that it holds.
const ITEMS_PER_TIMEOUT = 5000;
const BYTES_PER_TIMEOUT = 2 ** 20;
const LAG_PAUSE_MS = 50;
const FIRST_PROBE_MS = 50;
const SLOWEST_PROBE_MS = 1000;
const PROBING_LASTS_MS = 60_000;
// Fewer tokens than this say little about how far the route has moved from its prior.
const MIN_RAW_FOR_FACTOR = 50;

export interface Surroundings {
  readonly transport: Transport;
  readonly cache: Cache;
  readonly labels: { readonly gateway: string | undefined; readonly client: string };
  readonly timeoutMs: number;
  onError(error: unknown): void;
}

/** A count that is wanted. It settles with undefined when the service does not give it in time. */
interface Wanted {
  readonly answer: Promise<number | undefined>;
  settle(tokens: number | undefined): void;
}

export class Counter {
  readonly #revision = new Revision();
  readonly #prefix: string;
  /** By cache key, oldest first. Those in the batch under way stay here until they are settled. */
  readonly #wanted = new Map<string, Wanted>();
  #sending: Promise<void> | undefined;
  #feedback: Promise<unknown> | undefined;
  /** While set, nobody waits for the service. */
  #outage: { lastMissAt: number } | undefined;
  #factor = 1;

  constructor(
    public model: Model,
    private readonly surroundings: Surroundings,
    private readonly onRevision: () => void,
  ) {
    this.#prefix = `${JSON.stringify(typeof model === "string" ? model : model.id)}\n`;
  }

  async count(item: string, cancellation?: Cancellation): Promise<number> {
    const key = this.#prefix + item;
    if (this.#feedback && !this.#outage) await unlessCancelled(this.#feedback, cancellation);
    const entry = this.surroundings.cache.get(key);
    if (entry?.generation === this.#revision.generation) return tokensOf(entry);
    if (this.#outage) this.#outage.lastMissAt = performance.now();
    else if (!cancellation?.isCancellationRequested) {
      const tokens = await unlessCancelled(this.#want(key), cancellation);
      if (tokens !== undefined) return tokens;
    }
    // An older count is nearer than any guess. Its inflation is left out, as one that lingers causes needless summaries.
    return entry?.estimate ?? Math.ceil(estimateItem(item) * this.#factor);
  }

  /** Counts wait for a report under way, so that they are right even if its caller did not wait. */
  holdFor(report: Promise<unknown>): void {
    const held = Promise.allSettled([this.#feedback, within(this.surroundings.timeoutMs, report)]).then(() => {
      if (this.#feedback === held) this.#feedback = undefined;
    });
    this.#feedback = held;
  }

  /** Whether an answer with this revision is current. A new revision has the cache recounted. */
  observe(revision: number, askedAt: number): boolean {
    const standing = this.#revision.observe(revision, askedAt);
    if (standing === "changed") {
      this.#recount();
      this.onRevision();
    }
    return standing !== "outdated";
  }

  doubt(): void {
    this.#revision.doubt();
  }

  /** Resolves when no count is wanted any more. */
  async idle(): Promise<void> {
    await this.#sending;
  }

  #recount(): void {
    if (this.#outage) return;
    for (const [key, entry] of this.surroundings.cache.entries()) {
      if (entry.generation !== this.#revision.generation && key.startsWith(this.#prefix)) void this.#want(key);
    }
  }

  #want(key: string): Promise<number | undefined> {
    let wanted = this.#wanted.get(key);
    if (!wanted) {
      let settle: Wanted["settle"] = () => {};
      const answer = new Promise<number | undefined>((resolve) => {
        settle = resolve;
      });
      wanted = { answer, settle };
      this.#wanted.set(key, wanted);
      this.#sending ??= this.#sendAll();
    }
    return wanted.answer;
  }

  #settle(key: string, tokens: number | undefined): void {
    this.#wanted.get(key)?.settle(tokens);
    this.#wanted.delete(key);
  }

  /** One batch at a time: calls that come meanwhile make up the next. */
  async #sendAll(): Promise<void> {
    do {
      await new Promise(setImmediate);
      const { keys, bytes } = this.#nextBatch();
      const allowed = this.surroundings.timeoutMs * (1 + keys.length / ITEMS_PER_TIMEOUT + bytes / BYTES_PER_TIMEOUT);
      try {
        const sent = this.#send(keys).then(() => true);
        if (!(await within(allowed, sent))) throw new TokensvcError(`no count within ${Math.round(allowed)} ms`);
      } catch (error) {
        this.#beginOutage(error);
      }
    } while (this.#wanted.size > 0);
    this.#sending = undefined;
  }

  #nextBatch(): { keys: string[]; bytes: number } {
    const keys = [];
    let bytes = 0;
    for (const key of this.#wanted.keys()) {
      const size = Buffer.byteLength(key);
      if (keys.length === MAX_BATCH_ITEMS || bytes + size > MAX_BATCH_BYTES) {
        if (keys.length > 0) break;
        this.#settle(key, undefined);
      } else {
        keys.push(key);
        bytes += size;
      }
    }
    return { keys, bytes };
  }

  /** Goes on after its callers have stopped waiting, so that a late answer still fills the cache. */
  async #send(keys: string[]): Promise<void> {
    if (keys.length === 0) return;
    const askedAt = performance.now();
    let results: Count[];
    try {
      results = await this.#request(keys.map((key) => key.slice(this.#prefix.length)));
    } catch (error) {
      if (!blamesAnItem(error)) throw error;
      // One item that the service refuses must not cost the others their counts.
      if (keys.length > 1) {
        await this.#send(keys.slice(0, keys.length >> 1));
        return this.#send(keys.slice(keys.length >> 1));
      }
      this.surroundings.onError(error);
      return this.#settle(keys[0] as string, undefined);
    }
    if (this.observe((results[0] as Count).revision, askedAt)) return this.#store(keys, results);
    await pause(LAG_PAUSE_MS);
    return this.#send(keys.filter((key) => this.#wanted.has(key)));
  }

  async #request(items: string[], giveUpMs?: number): Promise<Count[]> {
    const { transport, labels } = this.surroundings;
    const body = `${JSON.stringify({ model: this.model, ...labels }).slice(0, -1)},"items":[${items.join(",")}]}`;
    const { results } = await transport.send<{ results?: Count[] }>("POST", "/count/batch", body, giveUpMs);
    if (!Array.isArray(results) || results.length !== items.length || !results.every(isCount)) {
      throw new TokensvcError("the answer to a batch holds no counts");
    }
    return results;
  }

  #store(keys: string[], results: Count[]): void {
    const { cache, transport } = this.surroundings;
    for (const [index, { tokens, estimate, raw, inflation_expires_at }] of results.entries()) {
      const key = keys[index] as string;
      const inflatedUntil = inflation_expires_at ? inflation_expires_at - transport.skew : Infinity;
      cache.set(key, { tokens, estimate, inflatedUntil, generation: this.#revision.generation });
      this.#settle(key, tokens);
      if (raw >= MIN_RAW_FOR_FACTOR) this.#factor = Math.max(1, estimate / raw);
    }
  }

  #beginOutage(error: unknown): void {
    for (const key of this.#wanted.keys()) this.#settle(key, undefined);
    this.#outage = { lastMissAt: performance.now() };
    this.surroundings.onError(error);
    void this.#probe(this.#outage);
  }

  /** End the outage once a count comes in time. An idle editor stops asking, and its next count tries for itself. */
  async #probe(outage: { lastMissAt: number }): Promise<void> {
    const { transport, timeoutMs } = this.surroundings;
    let delay = FIRST_PROBE_MS;
    while (!transport.isClosed && performance.now() < outage.lastMissAt + PROBING_LASTS_MS) {
      await pause(delay);
      delay = Math.min(2 * delay, SLOWEST_PROBE_MS);
      const askedAt = performance.now();
      const [count] = await this.#request(['""'], timeoutMs).catch(() => {
        this.doubt();
        return [];
      });
      if (count) {
        this.#outage = undefined;
        this.observe(count.revision, askedAt);
        return;
      }
    }
    if (!transport.isClosed) this.#outage = undefined;
  }
}

function tokensOf(entry: Entry): number {
  return Date.now() < entry.inflatedUntil ? entry.tokens : entry.estimate;
}

function isCount(result: Count | null): boolean {
  return [result?.tokens, result?.estimate, result?.revision].every(Number.isSafeInteger);
}

function blamesAnItem(error: unknown): boolean {
  return error instanceof TokensvcError && (error.status === 413 || /^(items\[|body$)/.test(error.field ?? ""));
}

async function unlessCancelled<T>(work: Promise<T>, cancellation: Cancellation | undefined): Promise<T | undefined> {
  if (cancellation?.isCancellationRequested) return undefined;
  let listening: { dispose(): void } | undefined;
  const result = await new Promise<T | undefined>((resolve) => {
    listening = cancellation?.onCancellationRequested?.(() => resolve(undefined));
    void work.then(resolve);
  });
  listening?.dispose();
  return result;
}
