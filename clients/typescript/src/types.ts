/** The public types. Fields and replies have the HTTP API's names. VS Code's types are matched by shape. */

/** One of the known values, or one that a newer service has added. */
type Open<Known extends string> = Known | (string & {});

export interface Options {
  /** Default: $TOKENSVC_URL, then http://127.0.0.1:8787. */
  url?: string | undefined;
  /** The service's access token. Default: $TOKENSVC_TOKEN. */
  token?: string | undefined;
  /** Any label for the gateway that serves your models. Each is calibrated apart. */
  gateway?: string | undefined;
  /** The scope of an inflation. Default: a label of this instance's own. */
  client?: string | undefined;
  /** How long a small count may take before the local estimate stands in. Default: 1,000. */
  timeoutMs?: number | undefined;
  /** Default: 20,000. */
  maxCacheEntries?: number | undefined;
  /** At two bytes a character. Default: 32 MiB. */
  maxCacheBytes?: number | undefined;
  /** Told of each failure that the client absorbs, and of an outage once. */
  onError?: ((error: Error) => void) | undefined;
}

/** An id, or VS Code's `LanguageModelChatInformation`. Pass the latter, so that inflations fit the editor's budget. */
export type Model =
  | string
  | {
      readonly id: string;
      readonly family?: string;
      readonly maxInputTokens?: number;
      readonly maxOutputTokens?: number;
    };

/** VS Code's `LanguageModelChatRequestMessage`, or a message in a provider's format. */
export interface Message {
  readonly role: number | string;
  readonly content?: unknown;
  readonly name?: string | undefined;
}

export interface Disposable {
  dispose(): void;
}

/** VS Code's `CancellationToken`. */
export interface Cancellation {
  readonly isCancellationRequested: boolean;
  onCancellationRequested(listener: () => void): Disposable;
}

export interface FragmentBudgetChange {
  model: string;
  /** Undefined when no limit is known any more. */
  fragmentBudget: number | undefined;
}

export type Format =
  | "openai-chat"
  | "openai-responses"
  | "anthropic"
  | "gemini"
  | "gemini-interactions"
  | "vscode"
  | "bedrock-converse"
  | "ollama"
  | "ai-sdk"
  | "opentelemetry";

export interface RequestFields {
  model: Model;
  /** The body that the provider gets, or `{ messages, tools }` as VS Code gave them. */
  request?: object | undefined;
  format?: Format;
}

export interface SubjectFields extends RequestFields {
  text?: string;
  message?: Message;
}

export interface CountFields extends SubjectFields {
  detail?: boolean;
}

export interface FeedbackFields extends SubjectFields {
  /** In place of a subject: the `raw` that counting it gave. */
  raw?: number;
  /** Makes retries count once. Default: a new one. */
  id?: string | undefined;
  /** Names the conversation. Default: it is known by its messages. */
  conversation?: string | undefined;
}

export interface UsageFields extends FeedbackFields {
  /** The provider's usage object, or its whole response. */
  usage?: unknown;
  prompt_tokens?: number;
  /** `Date.now()` when the request left. Default: now. */
  sent_at?: number;
}

export interface ErrorFields extends FeedbackFields {
  /** The reply's text or JSON, or what an SDK threw. */
  error: unknown;
  status?: number | undefined;
}

export interface SummarizeFields extends RequestFields {
  policy?: "auto" | "copilot" | "cline";
  usage?: unknown;
  previous_usage?: unknown;
  max_prompt_tokens?: number;
  context_window?: number;
  threshold?: number;
}

export interface ContextFields extends SummarizeFields {
  messages?: readonly unknown[];
  /** Messages to leave as they are, indexed as in `deleted`. */
  pin?: number[];
  timestamp?: number;
}

export interface CacheDropFields {
  previous: unknown;
  current: unknown;
  threshold?: number;
  previous_request?: object;
  request?: object;
  format?: Format;
}

/** The Copilot SDK's `SessionEvent`. */
export interface SessionEvent {
  readonly type: string;
  readonly id?: string;
  readonly agentId?: string | undefined;
  readonly data?: unknown;
}

export interface Count {
  tokens: number;
  estimate: number;
  raw: number;
  factor: number;
  basis: Open<"exact" | "prior" | "learned" | "anchored" | "overflow">;
  tokenizer: string;
  max_input_tokens: number | null;
  fits: boolean | null;
  revision: number;
  inflation_expires_at: number | null;
  warnings: string[];
  breakdown: Record<"system" | "tools" | "messages" | "media" | "overhead", number>;
  detail?: {
    tools: { name: string; tokens: number }[];
    messages: { index: number | null; role: string; tokens: number }[];
  };
}

export interface UsageReceipt {
  accepted: boolean;
  reason: string | null;
  prompt_tokens: number | null;
  predicted: number | null;
  revision: number;
  duplicate: boolean;
}

export interface ErrorReceipt {
  kind: Open<"context_overflow" | "rate_limit" | "output_limit" | "payload_too_large" | "other">;
  input_tokens: number | null;
  limit: number | null;
  output_tokens: number | null;
  input_is_lower_bound: boolean;
  accepted: boolean;
  inflation: number;
  advice: string;
  revision: number;
  duplicate: boolean;
}

export type Reason = Open<"under" | "over" | "refused" | "cannot_help" | "output_reserved" | "unknown">;

export interface SummaryCheck {
  summarize: boolean;
  reason: Reason;
  advice: string;
  tokens: number | null;
  budget: number | null;
  keep: Open<"half" | "quarter"> | null;
}

export interface ContextPlan {
  messages?: unknown[];
  request?: Record<string, unknown>;
  action: Open<"none" | "dedupe" | "truncate">;
  deleted_range: [number, number] | null;
  /** Each removed range, inclusive. `deleted_range` spans them. */
  deleted: [number, number][];
  /** The messages whose tool results were cleared or shortened. */
  cleared: number[];
  saved_fraction: number;
  reason: Reason;
  advice: string;
  tokens_before: number;
  tokens: number;
  budget: number | null;
  fits: boolean | null;
}

export interface Rollback {
  undone: number;
  kept: number;
}

export interface CacheCheck {
  drop: boolean;
  previous: number | null;
  current: number | null;
  fall: number | null;
  message: string;
  change: { kind: Open<"model" | "tool" | "system" | "message">; index: number | null; name: string | null } | null;
}

export interface CacheNotice extends CacheCheck {
  model: string;
  level: "info" | "warning";
  ephemeral: boolean;
}

export interface ConversationPage {
  /** Default: the client's own, or else all. */
  gateway?: string;
  search?: string;
  model?: string;
  agent?: string;
  project?: string;
  parent?: string;
  /** Unix time in milliseconds. A conversation matches if it has a turn from `since` and before `until`. */
  since?: number;
  until?: number;
  /** List subagents and forks apart, under `children`. */
  nested?: boolean;
  limit?: number;
  offset?: number;
}

export interface ConversationSummary {
  id: string;
  model: string;
  gateway: string;
  turn_count: number;
  tokens: number | null;
  max_input_tokens: number | null;
  cache_drops: number;
  updated_at: number;
  agent: string | null;
  project: string | null;
  /** The conversation that started this subagent or fork. */
  parent: string | null;
  started_at: number | null;
  peak_tokens: number | null;
  cache_misses: number | null;
  /** Its calls at list price, but for `unpriced_turns`. */
  cost_usd: number | null;
  /** The part of the cost that cache misses caused. */
  wasted_usd: number | null;
  unpriced_turns: number | null;
}

export interface ConversationList {
  conversations: ConversationSummary[];
  total: number;
  children: ConversationSummary[];
}

export interface Turn {
  number: number;
  at: number;
  model: string;
  prompt_tokens: number | null;
  predicted: number | null;
  max_input_tokens: number | null;
  breakdown: Count["breakdown"] | null;
  cache_read_tokens: number | null;
  refused: boolean;
  shortened: boolean;
  /** Milliseconds since the turn before. */
  pause: number | null;
  cache: CacheCheck | null;
  drop: { evidence: string; reread_tokens: number; reread_usd: number | null; priced_by: string | null } | null;
  miss: { cause: string; evidence: string; tokens: number; wasted_usd: number | null; priced_by: string | null } | null;
  cost_usd: number | null;
  /** The agent logged a summary of the history before this call. */
  compacted: boolean;
  /** It is from a log that lacks the tools or system text. */
  partial: boolean;
  /** Set for a call that is paid for, but is no step of the conversation, such as `summary`. */
  side_call: string | null;
  /** What the proxy left out of this call. */
  fitted: {
    tokens_before: number;
    tokens: number;
    shortened_messages: number;
    removed_messages: number;
    max_output_tokens: number | null;
  } | null;
}

export interface ConversationDetail extends ConversationSummary {
  turns: Turn[];
}
