/** Servers on loopback: the real service, a relay that records and disturbs its traffic, and a gateway. */

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import http from "node:http";
import type { AddressInfo } from "node:net";
import path from "node:path";
import { text } from "node:stream/consumers";
import type { TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { type Options, TokensvcClient } from "tokensvc";

export const PACKAGE = path.resolve(__dirname, "../../..");
export const MODEL = "gpt-4o";

const WORDS = ["time", "people", "water", "house", "river", "paper", "light", "story", "music", "table", "green"];

for (const name of Object.keys(process.env)) if (name.startsWith("TOKENSVC_")) delete process.env[name];

/** Each word is one token. */
export function words(count: number, seed = 0): string {
  let state = seed + 1;
  return Array.from({ length: count }, () => {
    state = (state * 48_271) % 2_147_483_647;
    return WORDS[state % WORDS.length];
  }).join(" ");
}

export async function eventually(condition: () => unknown): Promise<void> {
  for (let tries = 0; !(await condition()); tries++) {
    assert(tries < 3000, `still false: ${condition}`);
    await sleep(20);
  }
}

async function listen(server: http.Server): Promise<string> {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

export async function closedUrl(): Promise<string> {
  const server = http.createServer();
  const url = await listen(server);
  await once(server.close(), "close");
  return url;
}

export async function serve(
  t: TestContext,
  handle: http.RequestListener,
): Promise<{ url: string; server: http.Server }> {
  const server = http.createServer({ keepAliveTimeout: 60_000 }, handle);
  t.after(() => server.close().closeAllConnections());
  return { url: await listen(server), server };
}

export class Service {
  private constructor(
    readonly url: string,
    readonly stop: () => Promise<unknown>,
  ) {}

  static async start(...options: string[]): Promise<Service> {
    const url = await closedUrl();
    const command = ["-m", "tokensvc", "serve", "--port", new URL(url).port, "--database", ":memory:", ...options];
    const child = spawn(path.join(PACKAGE, "../../.venv/bin/python"), command, { stdio: "ignore" });
    const exited = once(child, "exit");
    process.on("exit", () => child.kill());
    await eventually(async () => {
      assert.equal(child.exitCode, null, "the service did not start");
      return (await fetch(`${url}/healthz`).catch(() => undefined))?.ok;
    });
    const service = new Service(url, () => (child.kill() ? exited : Promise.resolve()));
    // The first count loads the tokenizer.
    await service.call("POST", "/count", { model: MODEL, text: "warm" });
    return service;
  }

  async call<Reply = { tokens: number }>(method: string, route: string, body?: object): Promise<Reply> {
    const response = await fetch(this.url + route, { method, body: JSON.stringify(body) });
    return (await response.json()) as Reply;
  }
}

export interface Seen {
  path: string;
  body: { items?: unknown[]; [field: string]: unknown };
}

export class Relay {
  url = "";
  connections = 0;
  seen: Seen[] = [];
  /** Runs once the service has answered. The answer waits for it, and is cut off if it throws. */
  disturb: (seen: Seen, answer: { status: number; text: string }) => unknown = () => {};

  constructor(public target: string) {}

  get batches(): unknown[][] {
    return this.seen.flatMap(({ body }) => (body.items ? [body.items] : []));
  }

  async start(t: TestContext): Promise<this> {
    const { url, server } = await serve(t, async (request, response) => {
      try {
        const body = await text(request);
        const seen = { path: request.url ?? "", body: JSON.parse(body || "{}") };
        this.seen.push(seen);
        const reply = await fetch(this.target + seen.path, { method: request.method, body: body || undefined });
        const answer = { status: reply.status, text: await reply.text() };
        await this.disturb(seen, answer);
        response.writeHead(answer.status).end(answer.text);
      } catch {
        response.destroy();
      }
    });
    server.on("connection", () => this.connections++);
    this.url = url;
    return this;
  }
}

/** A client on a gateway label of its own. Its timeout is long, so that a busy machine causes no fallback. */
export function clientOf(t: TestContext, options: Options & { url: string }) {
  const [errors, gateway] = [[] as Error[], options.gateway ?? randomUUID()];
  const tokens = new TokensvcClient({ gateway, timeoutMs: 20_000, onError: (error) => errors.push(error), ...options });
  t.after(() => tokens.dispose());
  return { tokens, errors, gateway };
}

export async function relayedClient(t: TestContext, service: Service, options: Options = {}) {
  const relay = await new Relay(service.url).start(t);
  return { relay, ...clientOf(t, { ...options, url: relay.url }) };
}

/** Counts `factor` tokens a word, adds `hidden` of its own, and refuses what is over `limit`. */
export async function startGateway(
  t: TestContext,
  rules: { factor: number; hidden: number; limit: number; refusal(size: number): string },
) {
  const calls: { size: number; accepted: boolean }[] = [];
  const { url } = await serve(t, async (request, response) => {
    const { messages } = JSON.parse(await text(request)) as { messages: { content: string }[] };
    const length = messages.reduce((sum, { content }) => sum + content.split(/\s+/).length + 4, 0);
    const size = rules.hidden + Math.round(rules.factor * length);
    calls.push({ size, accepted: size <= rules.limit });
    const accepted = { choices: [{ message: { content: "Done." } }], usage: { prompt_tokens: size } };
    const [status, reply] = size <= rules.limit ? [200, accepted] : [400, { error: { message: rules.refusal(size) } }];
    response.writeHead(status).end(JSON.stringify(reply));
  });
  return { url, calls };
}
