/** Each model's `fragment_budget`, and who wants to hear when it changes. */

import type { Disposable, FragmentBudgetChange } from "./types.js";

type Listener = (change: FragmentBudgetChange) => unknown;

interface Known {
  budget: number | undefined;
  /** The place of its request among all requests, so that an overtaken answer is dropped. */
  turn: number;
}

export class Budgets {
  readonly #known = new Map<string, Known>();
  readonly #listeners = new Set<{ listener: Listener }>();
  #turns = 0;

  constructor(
    private readonly ask: (model: string) => Promise<number | undefined>,
    private readonly onError: (error: unknown) => void,
  ) {}

  /** What this gives is what the editor declares, so a later answer that differs is a change. */
  current(model: string): number | undefined {
    if (!this.#known.has(model)) this.#known.set(model, { budget: undefined, turn: 0 });
    return this.#known.get(model)?.budget;
  }

  listen(listener: Listener): Disposable {
    const subscription = { listener };
    this.#listeners.add(subscription);
    return { dispose: () => void this.#listeners.delete(subscription) };
  }

  /** After feedback, which may have moved the budget. With nobody listening there is no need to know. */
  async review(model: string): Promise<void> {
    if (this.#listeners.size === 0) return;
    this.current(model);
    await this.refresh(model);
  }

  async refresh(model: string): Promise<void> {
    const turn = ++this.#turns;
    let budget: number | undefined;
    try {
      budget = await this.ask(model);
    } catch (error) {
      return this.onError(error);
    }
    const before = this.#known.get(model);
    if (before && before.turn > turn) return;
    this.#known.set(model, { budget, turn });
    if (!before || before.budget === budget) return;
    for (const { listener } of [...this.#listeners]) {
      (async () => listener({ model, fragmentBudget: budget }))().catch(this.onError);
    }
  }
}
