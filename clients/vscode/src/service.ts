/** Find the tokensvc service, start it if need be, and know whether it answers, so that no turn has to wait for it. */

import { spawn } from "node:child_process";
import { homedir } from "node:os";
import * as vscode from "vscode";

const LOCAL_URL = "http://127.0.0.1:8787";
const CHECK_EVERY_MS = 2000;
const CHECK_TIMEOUT_MS = 2000;
const RESTART_AFTER_MS = 60_000;
// Other programs use this port too, and must not be sent prompts. A degraded service still counts.
const HEALTH = /^\{"status":"(ok|degraded)"/;
const TOLD_TO_INSTALL = "told to install";

export class Service implements vscode.Disposable {
  isUp = false;
  readonly url: string;
  /** Resolves once the first check has ended. */
  readonly checked: Promise<void>;
  readonly #isLocal: boolean;
  readonly #cameUp = new vscode.EventEmitter<void>();
  readonly onDidComeUp = this.#cameUp.event;
  readonly #timer = setInterval(() => void this.#check(), CHECK_EVERY_MS);
  #startedAt = -Infinity;

  constructor(private readonly context: vscode.ExtensionContext) {
    const configured = vscode.workspace.getConfiguration("tokensvc").get<string>("url") || process.env.TOKENSVC_URL;
    this.url = (configured || LOCAL_URL).replace(/\/+$/, "");
    this.#isLocal = !configured;
    this.checked = this.#check();
  }

  dispose(): void {
    clearInterval(this.#timer);
    this.#cameUp.dispose();
  }

  async #check(): Promise<void> {
    try {
      const reply = await fetch(`${this.url}/healthz`, { signal: AbortSignal.timeout(CHECK_TIMEOUT_MS) });
      const isOurs = HEALTH.test(await reply.text());
      const cameUp = isOurs && !this.isUp;
      this.isUp = isOurs;
      if (cameUp) this.#cameUp.fire();
    } catch (error) {
      this.isUp = false;
      const isHung = (error as Error).name === "TimeoutError";
      if (this.#isLocal && !isHung && Date.now() > this.#startedAt + RESTART_AFTER_MS) this.#start();
    }
  }

  /** It outlives this window, so that others can share it. When two start at once, only one gets the port. */
  #start(): void {
    this.#startedAt = Date.now();
    const command = vscode.workspace.getConfiguration("tokensvc").get<string>("command") || "tokensvc";
    const options = { cwd: homedir(), detached: true, stdio: "ignore", windowsHide: true } as const;
    spawn(command, ["serve", "--port", new URL(LOCAL_URL).port], options)
      .on("error", () => void this.#tellHowToInstall())
      .unref();
  }

  async #tellHowToInstall(): Promise<void> {
    if (this.context.globalState.get(TOLD_TO_INSTALL)) return;
    await this.context.globalState.update(TOLD_TO_INSTALL, true);
    // Without a button, the editor shows only the message's first line.
    const wantsSettings = await vscode.window.showInformationMessage(
      "The tokensvc service is not installed, so token counts are rough. Run `pip install .` in a clone of its " +
        "repository, or set tokensvc.url or tokensvc.command.",
      "Open Settings",
    );
    if (wantsSettings) await vscode.commands.executeCommand("workbench.action.openSettings", "tokensvc");
  }
}
