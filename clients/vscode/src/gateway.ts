/** A configured gateway: its key, its API and its list of models. */

import OpenAI from "openai";
import type * as vscode from "vscode";
import type { Api } from "./api.js";
import { chat } from "./chat.js";
import { type ListedModel, modelOf, servedModelOf } from "./listing.js";
import { responses } from "./responses.js";

export interface GatewaySettings {
  name: string;
  url: string;
  api?: "chat" | "responses";
  models?: string[];
  contextWindow?: number;
}

const LISTING_TIMEOUT_MS = 10_000;
const LOADING_TIMEOUT_MS = 300_000;
const NOT_FOR_CHAT = /embed|rerank|whisper|tts|dall-e|moderation|transcribe/i;

export class Gateway {
  readonly api: Api;

  constructor(
    readonly settings: GatewaySettings,
    private readonly context: vscode.ExtensionContext,
  ) {
    this.api = settings.api === "responses" ? responses : chat;
  }

  /** A key belongs to a URL, so that editing the setting cannot send it elsewhere. */
  get secretName(): string {
    return `key ${this.settings.name} ${this.settings.url}`;
  }

  async client(): Promise<OpenAI> {
    const apiKey = await this.context.secrets.get(this.secretName);
    // The nulls keep the SDK from reading OpenAI's own settings from the environment.
    return new OpenAI({
      baseURL: this.settings.url,
      apiKey: apiKey || "none",
      organization: null,
      project: null,
      defaultHeaders: apiKey ? {} : { Authorization: null },
    });
  }

  /** When the gateway gives no listing, the last one stands in. */
  async models(onError: (error: unknown) => void): Promise<ListedModel[]> {
    const { url, models: chosen, contextWindow } = this.settings;
    let listed = this.context.globalState.get<ListedModel[]>(`models ${url}`, []);
    try {
      const page = await (await this.client()).models.list({ timeout: LISTING_TIMEOUT_MS, maxRetries: 0 });
      const ask = (path: string, body?: object) => this.#ask(path, body, LISTING_TIMEOUT_MS);
      const last = listed;
      listed = await Promise.all(page.data.map((entry) => servedModelOf(entry, ask)));
      // A local server soon unloads a model, and most likely loads it with the same window again.
      for (const model of listed.filter((each) => each.truncates && (each.awaitsLoading || !each.window))) {
        model.window = last.find((each) => each.id === model.id)?.window ?? model.window;
      }
      await this.context.globalState.update(`models ${url}`, listed);
    } catch (error) {
      if (!chosen?.length) onError(error);
    }
    // Ollama lists `name` as `name:latest`.
    const find = (id: string) => listed.find((model) => model.id === id || model.id === `${id}:latest`);
    const offered = chosen?.length
      ? chosen.map((id) => ({ ...(find(id) ?? modelOf({ id })), id }))
      : listed.filter((model) => !NOT_FOR_CHAT.test(model.id));
    if (!contextWindow) return offered;
    return offered.map((model) => ({ ...model, window: contextWindow, maxInput: undefined, awaitsLoading: false }));
  }

  /** Ollama loads a model for a call with no prompt, and generates nothing. */
  async load(model: string): Promise<void> {
    await this.#ask("/api/generate", { model, stream: false }, LOADING_TIMEOUT_MS);
  }

  async #ask(path: string, body: object | undefined, timeout: number): Promise<unknown> {
    const url = this.settings.url.replace(/(\/v1)?\/*$/, "") + path;
    const call = (await this.client()).request({
      method: body ? "post" : "get",
      path: url,
      body,
      timeout,
      maxRetries: 0,
    });
    return call.catch(() => undefined);
  }
}
