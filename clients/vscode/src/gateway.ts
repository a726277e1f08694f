/** A configured gateway: its key, its API and its list of models. */

import OpenAI from "openai";
import type * as vscode from "vscode";
import type { Api } from "./api.js";
import { chat } from "./chat.js";
import { responses } from "./responses.js";

export interface GatewaySettings {
  name: string;
  url: string;
  api?: "chat" | "responses";
  models?: string[];
  contextWindow?: number;
}

export interface ListedModel {
  id: string;
  name: string;
  window?: number;
  maxInput?: number;
  maxOutput?: number;
  takesImages: boolean;
}

const LISTING_TIMEOUT_MS = 10_000;
// Where OpenRouter, vLLM, llama.cpp, Groq, Mistral, LiteLLM and Copilot's own gateway put these in a listing.
const WINDOW_PATHS = [
  "top_provider.context_length",
  "context_length",
  "max_model_len",
  "context_window",
  "max_context_length",
  "meta.n_ctx",
  "capabilities.limits.max_context_window_tokens",
];
const INPUT_PATHS = ["max_input_tokens", "capabilities.limits.max_prompt_tokens"];
const OUTPUT_PATHS = [
  "top_provider.max_completion_tokens",
  "max_completion_tokens",
  "max_output_tokens",
  "capabilities.limits.max_output_tokens",
];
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
      listed = page.data.map(modelOf);
      await this.context.globalState.update(`models ${url}`, listed);
    } catch (error) {
      if (!chosen?.length) onError(error);
    }
    const offered = chosen?.length
      ? chosen.map((id) => listed.find((model) => model.id === id) ?? modelOf({ id }))
      : listed.filter((model) => !NOT_FOR_CHAT.test(model.id));
    return offered.map((model) => ({ ...model, window: model.window ?? contextWindow }));
  }
}

function modelOf(entry: { id: string; name?: unknown }): ListedModel {
  const valueAt = (path: string) =>
    path.split(".").reduce<unknown>((value, key) => (value as Record<string, unknown> | undefined)?.[key], entry);
  const size = (paths: string[]) => paths.map((path) => Number(valueAt(path))).find((value) => value >= 1);
  const modalities = valueAt("architecture.input_modalities");
  return {
    id: entry.id,
    name: typeof entry.name === "string" ? entry.name : entry.id,
    window: size(WINDOW_PATHS),
    maxInput: size(INPUT_PATHS),
    maxOutput: size(OUTPUT_PATHS),
    takesImages: !Array.isArray(modalities) || modalities.includes("image"),
  };
}
