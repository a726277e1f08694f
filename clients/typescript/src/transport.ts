/** JSON over connections that are kept alive. */

import http from "node:http";
import https from "node:https";
import { TokensvcError } from "./errors.js";
import { isObject } from "./wire.js";

const GIVE_UP_MS = 30_000;
const MAX_CONNECTIONS = 16;
// The Date header has whole seconds and may be a second old, so a smaller difference is no sign of another clock.
const MIN_SKEW_MS = 3000;

interface Answer {
  status: number;
  text: string;
}

export class Transport {
  /** The service's clock less this machine's. */
  skew = 0;
  readonly #url: URL;
  readonly #protocol: typeof http | typeof https;
  readonly #agent: http.Agent;
  readonly #headers: Record<string, string>;
  #isClosed = false;

  constructor(url: string, token: string | undefined) {
    if (!/^https?:\/\//i.test(url) || !URL.canParse(url)) throw new TypeError("url: must be an http or https URL");
    this.#url = new URL(url);
    this.#protocol = this.#url.protocol === "https:" ? https : http;
    this.#agent = new this.#protocol.Agent({ keepAlive: true, maxSockets: MAX_CONNECTIONS });
    // A header's value is bytes, and the service compares them with the token's UTF-8.
    const authorization = token && { authorization: Buffer.from(`Bearer ${token}`).toString("latin1") };
    this.#headers = { "content-type": "application/json", ...authorization };
  }

  get isClosed(): boolean {
    return this.#isClosed;
  }

  /** A request does not keep the process alive. Whoever waits for it does, by waiting `within` a time. */
  async send<Reply>(method: string, path: string, body?: string, giveUpMs = GIVE_UP_MS): Promise<Reply> {
    const { status, text } = await this.#exchange(method, path, body, giveUpMs);
    let reply: unknown;
    try {
      reply = status === 204 ? {} : JSON.parse(text);
    } catch {
      // Said below, with the status.
    }
    if (isObject(reply) && status < 300) return reply as Reply;
    const { detail = "not a reply of tokensvc", field } = isObject(reply) ? reply : {};
    const message = `tokensvc answered ${status}: ${detail}`;
    throw new TokensvcError(message, status, typeof field === "string" ? field : undefined);
  }

  close(): void {
    this.#isClosed = true;
    this.#agent.destroy();
  }

  #exchange(method: string, path: string, body: string | undefined, giveUpMs: number): Promise<Answer> {
    return new Promise((resolve, reject) => {
      const fail = (cause: string) => reject(new TokensvcError(`no answer from ${this.#url.origin}: ${cause}`));
      if (this.#isClosed) return fail("the client was disposed");
      const request = this.#protocol.request(this.#url, {
        method,
        path: this.#url.pathname.replace(/\/$/, "") + path,
        agent: this.#agent,
        headers: this.#headers,
      });
      const timer = setTimeout(() => request.destroy(new Error("timed out")), giveUpMs).unref();
      request.on("close", () => clearTimeout(timer));
      request.on("socket", (socket) => socket.unref());
      request.on("error", (error: NodeJS.ErrnoException) => {
        // The service may close an idle connection just as it is reused.
        const wasIdle = request.reusedSocket && (error.code === "ECONNRESET" || error.code === "EPIPE");
        if (wasIdle) resolve(this.#exchange(method, path, body, giveUpMs));
        else fail(error.code ?? error.message);
      });
      request.on("response", (response) => {
        const skew = Date.parse(response.headers.date ?? "") - Date.now();
        this.skew = Math.abs(skew) >= MIN_SKEW_MS ? skew + 1000 : 0;
        const chunks: Buffer[] = [];
        response.on("data", (chunk) => chunks.push(chunk));
        response.on("error", (error) => fail(error.message));
        response.on("end", () => resolve({ status: response.statusCode ?? 0, text: Buffer.concat(chunks).toString() }));
      });
      // Node would join a string to the headers and encode their bytes a second time.
      request.end(body && Buffer.from(body));
    });
  }
}
