/** The package as a user gets it: packed, and installed into an empty project. */

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { after, before, test } from "node:test";
import { promisify } from "node:util";
import { closedUrl, PACKAGE, Relay, Service, serve } from "./support/servers.js";

const project = fs.mkdtempSync(path.join(os.tmpdir(), "tokensvc-"));
let service: Service;

async function run(command: string, args: string[], env: object = {}, cwd = project): Promise<string> {
  const options = { cwd, env: { ...process.env, ...env }, timeout: 60_000 };
  return (await promisify(execFile)(command, args, options)).stdout.trim();
}

function write(name: string, content: string): void {
  fs.mkdirSync(path.dirname(path.join(project, name)), { recursive: true });
  fs.writeFileSync(path.join(project, name), content);
}

before(async () => {
  service = await Service.start();
  // Packing builds, so it works on a copy, away from the files that other tests are loading.
  const source = path.join(project, "source");
  for (const name of ["package.json", "tsconfig.json", "README.md", "LICENSE", "src"]) {
    fs.cpSync(path.join(PACKAGE, name), path.join(source, name), { recursive: true });
  }
  fs.symlinkSync(path.join(PACKAGE, "node_modules"), path.join(source, "node_modules"));
  const tarball = await run("npm", ["pack", "--silent", "--pack-destination", project], {}, source);
  write("package.json", "{}");
  await run("npm", ["install", "--offline", "--no-audit", `./${tarball}`]);
});
after(async () => {
  await service.stop();
  fs.rmSync(project, { recursive: true });
});

test("it installs alone, loads both ways, and lets the process end", async (t) => {
  const installed = fs.readdirSync(path.join(project, "node_modules")).filter((name) => !name.startsWith("."));
  assert.deepEqual(installed, ["tokensvc"]);
  const count = 'new TokensvcClient().provideTokenCount("gpt-4o", "people water").then(console.log)';
  write("esm.mjs", `import { TokensvcClient } from "tokensvc"; ${count}`);
  write("cjs.cjs", `const { TokensvcClient } = require("tokensvc"); ${count}`);
  const stuck = await serve(t, () => {});
  assert.equal(await run("node", ["esm.mjs"], { TOKENSVC_URL: service.url }), "2");
  assert.equal(await run("node", ["cjs.cjs"], { TOKENSVC_URL: await closedUrl() }), "4");
  assert.equal(await run("node", ["cjs.cjs"], { TOKENSVC_URL: stuck.url }), "4");
});

test("its types, and the code in the guide, check against VS Code's", async () => {
  const guide = fs.readFileSync(path.join(PACKAGE, "../../docs/editors.md"), "utf8");
  const blocks = [...guide.matchAll(/```ts\n(.*?)```/gs)].map((match) => match[1]);
  assert(blocks.length > 0);
  write("guide.ts", blocks.join("\n"));
  write("gateway.ts", fs.readFileSync(path.join(PACKAGE, "test/support/provider/gateway.ts"), "utf8"));
  const types = ["--typeRoots", path.join(PACKAGE, "node_modules/@types"), "--types", "vscode,node"];
  const options = ["--noEmit", "--strict", "--module", "node16", "--lib", "es2023", ...types];
  await run(path.join(PACKAGE, "node_modules/.bin/tsc"), [...options, "guide.ts"]);
});

test("the Copilot extension shows a drop once, and sends no conversation text", async (t) => {
  const turn = (cacheReadTokens: number) => [
    { type: "user.message", data: { content: "private" } },
    { type: "assistant.turn_start", data: {} },
    { type: "assistant.usage", data: { model: "gpt-5", cacheReadTokens } },
    { type: "assistant.turn_end", data: {} },
  ];
  // The real `joinSession` needs the Copilot CLI as its parent process.
  const session = `{
    sessionId: "session",
    on: (handle) => ${JSON.stringify([30_000, 1200, 1300].flatMap(turn))}.forEach(handle),
    log: async (message, { level }) => console.log(level, message),
  }`;
  write("copilot/node_modules/@github/copilot-sdk/package.json", '{"exports": {"./extension": "./extension.mjs"}}');
  write("copilot/node_modules/@github/copilot-sdk/extension.mjs", `export const joinSession = () => (${session});`);
  write("copilot/extension.mjs", fs.readFileSync(path.join(PACKAGE, "examples/copilot-notices/extension.mjs"), "utf8"));
  const relay = await new Relay(service.url).start(t);

  const lines = (await run("node", ["copilot/extension.mjs"], { TOKENSVC_URL: relay.url })).split("\n");

  assert.deepEqual(
    lines.map((line) => line.split(" ")[0]),
    ["info", "warning", "info"],
  );
  assert.match(lines[1] ?? "", /fell by 28,800/);
  assert.doesNotMatch(JSON.stringify(relay.seen), /private/);
});
