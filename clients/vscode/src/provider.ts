/** The language model provider that VS Code sees: every model of every configured gateway. */

import { createHash } from "node:crypto";
import { TokensvcClient } from "tokensvc";
import * as vscode from "vscode";
import { Gateway, type GatewaySettings } from "./gateway.js";
import { Model, type Surroundings } from "./model.js";
import { turnOf } from "./parts.js";
import { Service } from "./service.js";
import { asPlainText, Status } from "./status.js";

export class Provider implements vscode.LanguageModelChatProvider, vscode.Disposable {
  readonly service: Service;
  readonly gateways: Gateway[];
  readonly #changed = new vscode.EventEmitter<void>();
  readonly onDidChangeLanguageModelChatInformation = this.#changed.event;
  #models = new Map<string, Model>();
  readonly #surroundings: Surroundings[];
  readonly #disposables: vscode.Disposable[];
  #listing: Promise<unknown> | undefined;

  constructor(
    context: vscode.ExtensionContext,
    token: string | undefined,
    private readonly log: vscode.LogOutputChannel,
  ) {
    const [service, status] = [new Service(context), new Status()];
    // One name for all of this user's windows, so that they have one vote in what the service learns.
    const client = `vscode ${createHash("sha256").update(vscode.env.machineId).digest("hex").slice(0, 12)}`;
    const settings = vscode.workspace.getConfiguration("tokensvc").get<GatewaySettings[]>("gateways", []);
    this.service = service;
    this.gateways = settings.map((each) => new Gateway(each, context));
    this.#surroundings = this.gateways.map((gateway) => {
      const { name } = gateway.settings;
      const onError = (error: Error) => log.warn(error.message);
      const tokens = new TokensvcClient({ url: service.url, token, gateway: name, client, onError });
      tokens.onDidChangeFragmentBudget(async ({ model, fragmentBudget }) => {
        await this.#models.get(`${name}/${model}`)?.remember(fragmentBudget);
        this.#changed.fire();
      });
      return { gateway, tokens, service, status, memory: context.globalState };
    });
    service.onDidComeUp(() => void this.#refreshBudgets().then(() => this.#changed.fire()));
    this.#disposables = [service, status, this.#changed, ...this.#surroundings.map(({ tokens }) => tokens)];
  }

  /** A change of budget also leads here, and that is no reason to ask the gateways again. */
  async provideLanguageModelChatInformation({ silent }: vscode.PrepareLanguageModelChatModelOptions) {
    if (!silent || this.#models.size === 0) this.#listing = undefined;
    this.#listing ??= this.#list(silent);
    await this.#listing;
    return [...this.#models.values()].map((model) => model.information);
  }

  async provideLanguageModelChatResponse(
    information: vscode.LanguageModelChatInformation,
    messages: readonly vscode.LanguageModelChatRequestMessage[],
    { tools = [], toolMode, modelOptions = {} }: vscode.ProvideLanguageModelChatResponseOptions,
    progress: vscode.Progress<vscode.LanguageModelResponsePart>,
    token: vscode.CancellationToken,
  ): Promise<void> {
    const ask = {
      turns: messages.map(turnOf),
      tools,
      mustCallTool: toolMode === vscode.LanguageModelChatToolMode.Required,
      // Copilot keeps notes of its own there, under names that start with an underscore.
      options: Object.fromEntries(Object.entries(modelOptions).filter(([name]) => !name.startsWith("_"))),
    };
    const emit = (...parts: vscode.LanguageModelResponsePart[]) => {
      for (const part of parts) progress.report(part);
    };
    const abort = new AbortController();
    const listening = token.onCancellationRequested(() => abort.abort());
    try {
      const model = await this.#model(information);
      await model.loading;
      await model.respond(information.maxInputTokens, ask, emit, abort.signal);
      // The call has loaded a local model, so now its server states the window.
      if (model.listed.awaitsLoading || (model.listed.truncates && !model.listed.window)) void this.#listAgain();
    } catch (error) {
      if (!abort.signal.aborted) throw error;
    } finally {
      listening.dispose();
    }
  }

  async provideTokenCount(
    information: vscode.LanguageModelChatInformation,
    text: string | vscode.LanguageModelChatRequestMessage,
    token: vscode.CancellationToken,
  ): Promise<number> {
    return (await this.#model(information)).count(information.maxInputTokens, text, token);
  }

  dispose(): void {
    vscode.Disposable.from(...this.#disposables).dispose();
  }

  async #model({ id }: vscode.LanguageModelChatInformation): Promise<Model> {
    if (!this.#models.has(id)) await this.provideLanguageModelChatInformation({ silent: true });
    const model = this.#models.get(id);
    if (!model) throw vscode.LanguageModelError.NotFound(`No configured gateway offers ${id}.`);
    // A model that is in use would be loaded anyway. The window that is assumed until then is too small for an agent.
    if (model.listed.awaitsLoading) {
      model.loading ??= model.load().then(() => this.#listAgain());
    }
    return model;
  }

  async #listAgain(): Promise<void> {
    this.#listing = this.#list(true);
    await this.#listing;
    this.#changed.fire();
  }

  async #list(silent: boolean): Promise<void> {
    const listings = this.#surroundings.map(async (around) => {
      const onError = (error: unknown) => {
        const message = `The gateway ${around.gateway.settings.name} did not list its models: ${error}`;
        this.log.warn(message);
        if (!silent) void vscode.window.showWarningMessage(asPlainText(message));
      };
      return (await around.gateway.models(onError)).map((listed) => new Model(listed, around));
    });
    const [offered] = await Promise.all([Promise.all(listings), this.service.checked]);
    // A model that stays keeps what it knows of its conversations.
    const kept = (model: Model) => Object.assign(this.#models.get(model.id) ?? model, { listed: model.listed });
    this.#models = new Map(offered.flat().map((model) => [model.id, kept(model)]));
    await this.#refreshBudgets();
  }

  #refreshBudgets(): Promise<unknown> {
    return Promise.all([...this.#models.values()].map((model) => model.refreshBudget()));
  }
}
