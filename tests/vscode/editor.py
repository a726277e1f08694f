"""Real VS Code, as code-server in a browser, with the packed extension installed."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from benchmarks.ports import free_port
from tests.servers import eventually

PACKAGE = Path(__file__).parents[2] / "clients/vscode/tokensvc.vsix"
MANAGE_MODELS = "workbench.action.chat.manage"  # opening it starts Copilot Chat


class Editor:
    """One window, which has an extension host of its own."""

    def __init__(self, context, url, sockets, workspace):
        self._place = context, url, sockets
        self.page = context.new_page()
        self.page.set_default_timeout(90_000)
        self.page.goto(f"{url}/?folder={workspace}")
        eventually((sockets / workspace.name).exists, 180)
        self._driver = httpx.Client(transport=httpx.HTTPTransport(uds=str(sockets / workspace.name)), timeout=240)
        # The workbench registers this command when it is idle, which can be after extensions have started.
        eventually(lambda: MANAGE_MODELS in self.run("return vscode.commands.getCommands()"), 120)
        self.command(MANAGE_MODELS)
        eventually(lambda: self.run("return vscode.extensions.getExtension('GitHub.copilot-chat')?.isActive"), 120)
        self.command("workbench.action.closeAllEditors")

    def new_window(self, workspace):
        return closing(Editor(*self._place, workspace))

    def close(self):
        self._driver.close()
        self.page.close()

    def run(self, code, **args):
        """The body of an async function that has `vscode` and `args`."""
        reply = self._driver.post("http://driver", json={"code": code, "args": args}).json()
        assert "error" not in reply, reply["error"]
        return reply.get("value")

    def command(self, name, *arguments):
        return self.run("return vscode.commands.executeCommand(args.name, ...args.rest)", name=name, rest=arguments)

    def models(self):
        """Each one's `maxInputTokens`, by id."""
        listed = "await vscode.lm.selectChatModels({vendor: 'tokensvc'})"
        return self.run(f"return Object.fromEntries(({listed}).map((each) => [each.id, each.maxInputTokens]))")

    def turn(self, query, model):
        """One turn of Copilot Chat's agent. Gives its error, if it failed."""
        selector = {"vendor": "tokensvc", "id": model}
        options = {"query": query, "mode": "agent", "modelSelector": selector, "blockOnResponse": True}
        code = "return (await vscode.commands.executeCommand('workbench.action.chat.open', args)).errorDetails"
        return self.run(code, **options)


@contextmanager
def open_editor(browser, workspace, settings):
    assert [name for _, name in socket.if_nameindex() if psutil.net_if_stats()[name].isup] == ["lo"], "use .ci/editor"
    # Not under the test's own folder, because a socket's path must be short.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        home, installed, port = Path(folder), Path(os.environ["EDITOR_HOME"]), free_port()
        settings = {"chat.disableAIFeatures": False, "telemetry.telemetryLevel": "off", **settings}
        for name, content in {
            "User/settings.json": settings,
            "Machine/settings.json": settings,
            "User/chatLanguageModels.json": [{"name": "tokensvc", "vendor": "tokensvc"}],
        }.items():
            (home / "data" / name).parent.mkdir(parents=True, exist_ok=True)
            (home / "data" / name).write_text(json.dumps(content))
        shutil.copytree(Path(__file__).with_name("driver"), home / "extensions/tests.driver-0.0.0")
        env = {"HOME": folder, "PATH": "/usr/bin:/bin", "EXTENSIONS_GALLERY": "{}", "DRIVER_SOCKETS": folder}
        command = [installed / "node/bin/node", installed / "package/out/node/entry.js"]
        command += ["--user-data-dir", home / "data", "--extensions-dir", home / "extensions"]
        subprocess.run([*command, "--install-extension", PACKAGE], env=env, check=True)
        command += ["--auth", "none", "--bind-addr", f"127.0.0.1:{port}"]
        command += ["--disable-telemetry", "--disable-update-check", "--disable-workspace-trust"]
        server = psutil.Popen(command, env=env)
        try:
            eventually(lambda: is_listening(port), 60)
            with (
                browser.new_context(viewport={"width": 1200, "height": 720}) as context,
                closing(Editor(context, f"http://127.0.0.1:{port}", home, workspace)) as editor,
            ):
                yield editor
        finally:
            for process in [*server.children(recursive=True), server]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            server.wait()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
