/** What a gateway says of its models. A local server states the window that it serves outside its list of models. */

export interface ListedModel {
  id: string;
  name: string;
  window?: number;
  maxInput?: number;
  maxOutput?: number;
  takesImages: boolean;
  /** A listing that does not say is taken to mean yes. */
  takesTools?: boolean;
  /** A longer prompt is cut in silence, so no refusal will come. */
  truncates?: boolean;
  /** Ollama chooses the window only when it loads the model. */
  awaitsLoading?: boolean;
}

/** Gives the JSON at a path beside the gateway's `/v1`, or undefined. With a body, it is a POST. */
export type AskServer = (path: string, body?: object) => Promise<unknown>;

export interface Entry {
  id: string;
  name?: unknown;
  owned_by?: unknown;
}

// The least that Ollama chooses by itself.
const OLLAMA_WINDOW = 4096;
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
// Each leads to a flag, or to a list that names the feature.
const IMAGE_PATHS = ["architecture.input_modalities", "capabilities.supports.vision", "capabilities.vision"];
const TOOL_PATHS = ["supported_parameters", "capabilities.supports.tool_calls", "capabilities.function_calling"];

export function modelOf(entry: Entry): ListedModel {
  const size = (paths: string[]) => paths.map((path) => sizeAt(entry, path)).find(Boolean);
  // Copilot names only what a model supports.
  const isAssumed = at(entry, "capabilities.supports") === undefined;
  const takes = (feature: string, paths: string[]) =>
    paths.map((path) => has(at(entry, path), feature)).find((each) => each !== undefined) ?? isAssumed;
  return {
    id: entry.id,
    name: typeof entry.name === "string" ? entry.name : entry.id,
    window: size(WINDOW_PATHS),
    maxInput: size(INPUT_PATHS),
    maxOutput: size(OUTPUT_PATHS),
    takesImages: takes("image", IMAGE_PATHS),
    takesTools: takes("tools", TOOL_PATHS),
  };
}

/** Its owner tells which server listed it. No request here makes a server load a model. */
export async function servedModelOf(entry: Entry, ask: AskServer): Promise<ListedModel> {
  const listed = modelOf(entry);
  if (isFromOllama(entry)) return fromOllama(listed, ask);
  if (entry.owned_by === "organization_owner") return fromLmStudio(listed, ask);
  if (entry.owned_by === "llamacpp") return fromLlamaCpp(listed, ask);
  if (entry.owned_by === "sglang") return fromSglang(listed, ask);
  return listed;
}

/** Its ids are `[namespace/]name:tag`, and the owner is the namespace. */
function isFromOllama(entry: Entry): boolean {
  const isInNamespace = entry.id.includes(":") && entry.id.split("/").at(-2) === entry.owned_by;
  return (
    entry.owned_by === "library" || (isInNamespace && entry.owned_by !== undefined && !("context_length" in entry))
  );
}

async function fromOllama(listed: ListedModel, ask: AskServer): Promise<ListedModel> {
  const [running, shown] = await Promise.all([ask("/api/ps"), ask("/api/show", { model: listed.id })]);
  if (running === undefined) return { ...listed, truncates: true };
  const info = (at(shown, "model_info") ?? {}) as Record<string, unknown>;
  const trained = Number(info[`${info["general.architecture"]}.context_length`]) || undefined;
  const capabilities = at(shown, "capabilities");
  const model = {
    ...listed,
    takesImages: has(capabilities, "vision") ?? true,
    takesTools: has(capabilities, "tools") ?? true,
  };
  // A cloud model is never loaded here, and runs at its maximum.
  if (at(shown, "remote_host") || /[:-]cloud$/.test(listed.id)) return { ...model, window: trained };
  const loaded = listAt(running, "models").find((each) => at(each, "name") === listed.id);
  const chosen = Number(/^num_ctx\s+(\d+)/m.exec(String(at(shown, "parameters")))?.[1]) || undefined;
  const served = sizeAt(loaded, "context_length") ?? chosen;
  const window = Math.min(served ?? OLLAMA_WINDOW, trained ?? Infinity);
  return { ...model, window, truncates: true, awaitsLoading: !served };
}

async function fromLmStudio(listed: ListedModel, ask: AskServer): Promise<ListedModel> {
  const models = listAt(await ask("/api/v1/models"), "models");
  const model = models.find((each) => at(each, "key") === listed.id);
  const instance = models
    .flatMap((each) => listAt(each, "loaded_instances"))
    .find((each) => at(each, "id") === listed.id);
  const older = models.length > 0 ? [] : listAt(await ask("/api/v0/models"), "data");
  const window =
    sizeAt(instance ?? listAt(model, "loaded_instances")[0], "config.context_length") ??
    sizeAt(
      older.find((each) => at(each, "id") === listed.id),
      "loaded_context_length",
    );
  const takesImages = at(model, "capabilities.vision") !== false;
  // It gives tools to every model, trained for them or not. Whether it cuts is a setting that it does not list, and
  // the default drops the middle of the history.
  return { ...listed, window, truncates: true, takesImages };
}

async function fromLlamaCpp(listed: ListedModel, ask: AskServer): Promise<ListedModel> {
  const settings = await ask(`/props?${new URLSearchParams({ model: listed.id, autoload: "false" })}`);
  const window = listed.window ?? sizeAt(settings, "default_generation_settings.n_ctx");
  return { ...listed, window, takesImages: at(settings, "modalities.vision") !== false };
}

/** Its memory can hold the prompt to less than the window. */
async function fromSglang(listed: ListedModel, ask: AskServer): Promise<ListedModel> {
  const settings = (await ask("/server_info")) ?? (await ask("/get_server_info"));
  const truncates = at(settings, "allow_auto_truncate") === true;
  return { ...listed, maxInput: sizeAt(settings, "max_req_input_len"), truncates };
}

function at(value: unknown, path: string): unknown {
  return path.split(".").reduce((parent, key) => (parent as Record<string, unknown> | undefined)?.[key], value);
}

function sizeAt(value: unknown, path: string): number | undefined {
  const size = Number(at(value, path));
  return size >= 1 ? size : undefined;
}

function listAt(value: unknown, path: string): unknown[] {
  const list = at(value, path);
  return Array.isArray(list) ? list : [];
}

function has(stated: unknown, feature: string): boolean | undefined {
  if (Array.isArray(stated)) return stated.includes(feature);
  return typeof stated === "boolean" ? stated : undefined;
}
