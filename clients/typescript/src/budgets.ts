/** Each model's `fragment_budget`, and who wants to hear when it changes. */

import type { Disposable, FragmentBudgetChange, Model } from "./types.js";

// An editor lists its models again at each change. Too high a budget gets a prompt refused, so a fall counts sooner.
const MIN_FALL = 0.02;
const MIN_RISE = 0.05;

type Listener = (change: FragmentBudgetChange) => unknown;

/** The model's own, as its provider states them. */
export interface Limits {
  max_input_tokens?: number | undefined;
  max_output_tokens?: number | undefined;
}

class Known {
  budget: number | undefined;
  /** What the editor last heard, once it has. */
  declared: { budget: number | undefined } | undefined;
  /** The place of its request among all requests, so that an overtaken answer is dropped. */
  turn = 0;
  readonly limits: Limits = {};
  readonly given = new Set<number | undefined>();
}

export class Budgets {
  readonly #known = new Map<string, Known>();
  readonly #listeners = new Set<{ listener: Listener }>();
  #turns = 0;

  constructor(
    private readonly ask: (model: string, limits: Limits) => Promise<number | undefined>,
    private readonly onError: (error: unknown) => void,
  ) {}

  /** A budget that was given earlier comes back as `maxInputTokens`. Taken for a cap, it would shrink each time. */
  noteLimits(model: Model): void {
    if (typeof model === "string") return;
    const { limits, given } = this.#of(model.id);
    if (!given.has(model.maxInputTokens)) limits.max_input_tokens = model.maxInputTokens;
    limits.max_output_tokens = model.maxOutputTokens ?? limits.max_output_tokens;
  }

  /** What this gives is what the editor declares, so later answers are compared with it. */
  declare(model: string): number | undefined {
    const known = this.#of(model);
    known.declared = { budget: known.budget };
    if (known.budget !== undefined) known.given.add(known.budget);
    return known.budget;
  }

  listen(listener: Listener): Disposable {
    const subscription = { listener };
    this.#listeners.add(subscription);
    return { dispose: () => void this.#listeners.delete(subscription) };
  }

  /** After feedback, which may have moved the budget. With nobody listening there is no need to know. */
  async review(model: string): Promise<void> {
    if (this.#listeners.size === 0) return;
    this.#of(model).declared ??= { budget: undefined };
    await this.refresh(model);
  }

  async refresh(model: string): Promise<void> {
    const [known, turn] = [this.#of(model), ++this.#turns];
    let budget: number | undefined;
    try {
      budget = await this.ask(model, known.limits);
    } catch (error) {
      return this.onError(error);
    }
    if (known.turn > turn) return;
    Object.assign(known, { budget, turn });
    if (!known.declared || !matters(known.declared.budget, budget)) return;
    const change = { model, fragmentBudget: this.declare(model) };
    for (const { listener } of [...this.#listeners]) (async () => listener(change))().catch(this.onError);
  }

  #of(model: string): Known {
    const known = this.#known.get(model) ?? new Known();
    this.#known.set(model, known);
    return known;
  }
}

function matters(before: number | undefined, after: number | undefined): boolean {
  if (before === undefined || after === undefined) return before !== after;
  return after < (1 - MIN_FALL) * before || after > (1 + MIN_RISE) * before;
}
