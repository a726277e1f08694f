/** Which of the service's answers for one route are current. */

// A worker or replica learns of feedback this much later than the one that took it, at most.
const REPLICA_LAG_MS = 1000;

export class Revision {
  /** Counts from any other generation are stale. */
  generation = 0;
  #number: number | undefined;
  #since = 0;

  /** Take in the revision of an answer to a request that left at `askedAt`, by `performance.now()`. */
  observe(number: number, askedAt: number): "current" | "changed" | "outdated" {
    if (number === this.#number) return "current";
    if (this.#number === undefined && askedAt < this.#since) return "outdated";
    // A lower number is an overtaken answer or a lagging replica at first, and after that a new database.
    if (this.#number !== undefined && number < this.#number && askedAt < this.#since + REPLICA_LAG_MS) {
      return "outdated";
    }
    const isFirst = this.#number === undefined && this.generation === 0;
    this.#number = number;
    this.#since = performance.now();
    if (isFirst) return "current";
    this.generation++;
    return "changed";
  }

  /** Contact was lost, so the same number may now mean other counts. The next answer starts a generation. */
  doubt(): void {
    this.#number = undefined;
    this.#since = performance.now();
    this.generation++;
  }
}
