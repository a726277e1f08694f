import { TokensvcClient } from "tokensvc";
import * as vscode from "vscode";
import { chatRequest, complete, replyParts } from "./gateway.js";

const UNKNOWN_LIMIT = 128_000;
const MAX_OUTPUT_TOKENS = 4096;

export function activate(context: vscode.ExtensionContext): void {
  const settings = vscode.workspace.getConfiguration("exampleGateway");
  const gatewayUrl = settings.get("url", "");
  const tokens = new TokensvcClient({
    url: settings.get<string>("tokensvcUrl"),
    gateway: new URL(gatewayUrl).host,
    onError: (error) => console.warn(`tokensvc: ${error.message}`),
  });

  const provider: vscode.LanguageModelChatProvider = {
    provideTokenCount: tokens.provideTokenCount,

    onDidChangeLanguageModelChatInformation: (listener) => tokens.onDidChangeFragmentBudget(() => listener()),

    provideLanguageModelChatInformation: () =>
      Promise.all(
        settings.get<string[]>("models", []).map(async (id) => ({
          id,
          name: id,
          family: id,
          version: "1",
          maxInputTokens: (await tokens.fragmentBudget(id)) ?? UNKNOWN_LIMIT,
          maxOutputTokens: MAX_OUTPUT_TOKENS,
          capabilities: { toolCalling: true },
        })),
      ),

    async provideLanguageModelChatResponse(model, messages, options, progress, cancellation) {
      const request = chatRequest(model.id, messages, options);
      const key = await context.secrets.get("key");
      const sent_at = Date.now();
      const reply = await complete(gatewayUrl, key, request, cancellation).catch(async (error) => {
        await tokens.reportError({ model, request, error });
        throw error;
      });
      for (const part of replyParts(reply)) progress.report(part);
      await tokens.reportUsage({ model, request, usage: reply.usage, sent_at });
    },
  };

  context.subscriptions.push(
    tokens,
    vscode.lm.registerLanguageModelChatProvider("example-gateway", provider),
    vscode.commands.registerCommand("exampleGateway.setKey", async () => {
      const key = await vscode.window.showInputBox({ prompt: "The gateway's API key", password: true });
      if (key) await context.secrets.store("key", key);
    }),
  );
}
