/** Registers the provider, and the commands that set it up. */

import * as vscode from "vscode";
import { Gateway, type GatewaySettings } from "./gateway.js";
import { Provider } from "./provider.js";

const TOKEN = "service token";

export async function activate(context: vscode.ExtensionContext): Promise<void> {
  const log = vscode.window.createOutputChannel("tokensvc", { log: true });
  const changed = new vscode.EventEmitter<void>();
  const create = async () => {
    const created = new Provider(context, await context.secrets.get(TOKEN), log);
    created.onDidChangeLanguageModelChatInformation(() => changed.fire());
    return created;
  };
  let provider = await create();
  const reload = async () => {
    const created = await create();
    provider.dispose();
    provider = created;
    changed.fire();
  };

  const commands = {
    addGateway: () => addGateway(context),
    setKey: async () => {
      const choices = provider.gateways.map((gateway) => ({ label: gateway.settings.name, gateway }));
      const chosen = await vscode.window.showQuickPick(choices, { title: "Gateway" });
      if (chosen) await askForSecret(context, chosen.gateway.secretName, `The API key for ${chosen.label}`);
    },
    setToken: () => askForSecret(context, TOKEN, "The tokensvc service's access token"),
    openReview: async () =>
      vscode.env.openExternal(await vscode.env.asExternalUri(vscode.Uri.parse(provider.service.url))),
  };
  context.subscriptions.push(
    log,
    changed,
    { dispose: () => provider.dispose() },
    vscode.workspace.onDidChangeConfiguration((event) => event.affectsConfiguration("tokensvc") && reload()),
    context.secrets.onDidChange(reload),
    ...Object.entries(commands).map(([name, run]) => vscode.commands.registerCommand(`tokensvc.${name}`, run)),
    vscode.lm.registerLanguageModelChatProvider("tokensvc", {
      onDidChangeLanguageModelChatInformation: changed.event,
      provideLanguageModelChatInformation: (options) => provider.provideLanguageModelChatInformation(options),
      provideLanguageModelChatResponse: (...call) => provider.provideLanguageModelChatResponse(...call),
      provideTokenCount: (...call) => provider.provideTokenCount(...call),
    }),
  );
}

async function addGateway(context: vscode.ExtensionContext): Promise<void> {
  const configuration = vscode.workspace.getConfiguration("tokensvc");
  const gateways = configuration.get<GatewaySettings[]>("gateways", []);
  const url = await vscode.window.showInputBox({
    prompt: "The gateway's base URL",
    placeHolder: "https://gateway.example/v1",
    ignoreFocusOut: true,
    validateInput: (text) =>
      /^https?:\/\//.test(text) && URL.canParse(text) ? undefined : "Give an http or https URL.",
  });
  if (!url) return;
  const name = await vscode.window.showInputBox({
    prompt: "A name for it",
    value: new URL(url).host,
    ignoreFocusOut: true,
    validateInput: (text) => (gateways.some((each) => each.name === text) ? "That name is taken." : undefined),
  });
  const apis = [
    { label: "Chat completions", api: "chat" },
    { label: "Responses", api: "responses" },
  ] as const;
  const chosen = name && (await vscode.window.showQuickPick(apis, { title: "Its API", ignoreFocusOut: true }));
  if (!name || !chosen) return;
  const settings = { name, url, api: chosen.api };
  if (await askForSecret(context, new Gateway(settings, context).secretName, "Its API key, if it has one")) {
    await configuration.update("gateways", [...gateways, settings], vscode.ConfigurationTarget.Global);
  }
}

/** False when the user cancels. An empty answer deletes the secret. */
async function askForSecret(context: vscode.ExtensionContext, name: string, prompt: string): Promise<boolean> {
  const secret = (await vscode.window.showInputBox({ prompt, password: true, ignoreFocusOut: true }))?.trim();
  if (secret !== undefined) await (secret ? context.secrets.store(name, secret) : context.secrets.delete(name));
  return secret !== undefined;
}
