/** The service's counts by exact content, least recently used out first. */

export interface Entry {
  readonly tokens: number;
  /** The count without any inflation. */
  readonly estimate: number;
  /** When `tokens` gives way to `estimate`, by this machine's clock. */
  readonly inflatedUntil: number;
  /** The entry is current while this is its route's generation. */
  readonly generation: number;
}

const BYTES_PER_CHARACTER = 2;

export class Cache {
  readonly #entries = new Map<string, Entry>();
  #bytes = 0;

  constructor(
    private readonly mostEntries: number,
    private readonly mostBytes: number,
  ) {}

  get(key: string): Entry | undefined {
    const entry = this.#entries.get(key);
    if (entry) {
      this.#entries.delete(key);
      this.#entries.set(key, entry);
    }
    return entry;
  }

  /** Replacing an entry is no use of it, so a recount leaves the order alone. */
  set(key: string, entry: Entry): void {
    const bytes = key.length * BYTES_PER_CHARACTER;
    if (bytes > this.mostBytes) return;
    if (!this.#entries.has(key)) this.#bytes += bytes;
    this.#entries.set(key, entry);
    for (const oldest of this.#entries.keys()) {
      if (this.#entries.size <= this.mostEntries && this.#bytes <= this.mostBytes) break;
      this.#entries.delete(oldest);
      this.#bytes -= oldest.length * BYTES_PER_CHARACTER;
    }
  }

  entries(): Iterable<[string, Entry]> {
    return this.#entries;
  }
}
