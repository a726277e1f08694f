"""Where each agent's calls would have gone, and what it is told. `real_agents.py` holds this against the real ones."""

import json
import shlex
from pathlib import Path

import pytest

from tokensvc.agents import agent_started_by
from tokensvc.agents.launch import Launch, NotProxiedError, Window

URL, OTHER = "https://llm.example/v1", "https://other.example/v1"
KEY_CHOSEN = {".gemini/settings.json": {"security": {"auth": {"selectedType": "gemini-api-key"}}}}
SAVED_KEY = {".codex/auth.json": {"OPENAI_API_KEY": "secret"}}
TRUSTED = {"GEMINI_CLI_TRUST_WORKSPACE": "true"}


def claude(url, **env):
    return {"env": {"ANTHROPIC_BASE_URL": url, **env}}


def codex(url, more=""):
    return f'model_provider = "acme"\n{more}\n[model_providers.acme]\nbase_url = "{url}"\n'


def opencode(url, **model):
    return {"model": "acme/m", "provider": {"acme": {"npm": "x", "options": {"baseURL": url}, "models": {"m": model}}}}


def qwen(url, **entry):
    return {"model": {"name": "m"}, "modelProviders": {"openai": [{"id": "m", "baseUrl": url, **entry}]}}


@pytest.fixture
def prepare(tmp_path, monkeypatch):
    home, scratch = tmp_path / "home", tmp_path / "scratch"
    (home / "project").mkdir(parents=True)
    scratch.mkdir()
    monkeypatch.chdir(home / "project")

    def prepare(command, files, variables=(), window=None):
        """Gives the URLs that were put behind the proxy, and all that the agent is given, as text."""
        for name, content in files.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            content = json.dumps(content) if isinstance(content, dict) else content
            (home / name).write_bytes(content.encode() if isinstance(content, str) else content)
        before = {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}
        urls = []

        def proxied(url, _):
            urls.append(url)
            return "PROXY"

        launch = Launch(
            shlex.split(command), {"HOME": str(home), **dict(variables)}, scratch, proxied, lambda *_: window
        )
        agent_started_by(launch.command[0]).prepare(launch)
        assert {path: path.read_bytes() for path in home.rglob("*") if path.is_file()} == before
        variables = (f"{name}={value}" for name, value in launch.variables.items())
        return urls, " ".join([*launch.command, *variables, *map(Path.read_text, scratch.iterdir())])

    return prepare


@pytest.mark.parametrize(
    ("command", "files", "variables", "url", "given"),
    [
        ("claude", {}, {}, "https://api.anthropic.com", "ANTHROPIC_BASE_URL=PROXY"),
        ("claude", {}, {"ANTHROPIC_BASE_URL": URL}, URL, f"export ANTHROPIC_BASE_URL={URL}"),
        ("claude", {".claude/settings.json": claude(URL)}, {"ANTHROPIC_BASE_URL": OTHER}, URL, "--settings"),
        (
            "claude -p",
            {".claude/settings.json": claude(OTHER), "project/.claude/settings.local.json": claude(URL)},
            {},
            URL,
            '"ANTHROPIC_BASE_URL": "PROXY"',
        ),
        (f"claude '--settings={json.dumps(claude(URL, MINE='1'))}'", {}, {}, URL, '"PROXY", "MINE": "1"'),
        (
            "claude --setting-sources project",
            {".claude/settings.json": claude(OTHER)},
            {"ANTHROPIC_BASE_URL": URL},
            URL,
            "ANTHROPIC_BASE_URL=PROXY",
        ),
        (
            "claude -p",
            {
                ".claude/settings.json": claude(OTHER),
                "main/.claude/settings.local.json": claude(URL),
                "main/.git/worktrees/project/commondir": "../..\n",
                "project/.git": "gitdir: ../main/.git/worktrees/project\n",
            },
            {},
            URL,
            "--settings",
        ),
        (
            "claude -p",
            {".claude/settings.json": claude(URL), ".claude/settings.local.json": claude(OTHER), ".git/HEAD": ""},
            {},
            URL,
            "--settings",
        ),
        ("codex", {}, {"OPENAI_BASE_URL": URL, "CODEX_API_KEY": "k"}, URL, 'openai_base_url="PROXY"'),
        ("codex", SAVED_KEY, {"OPENAI_BASE_URL": URL, "OPENAI_API_KEY": "secret"}, URL, 'openai_base_url="PROXY"'),
        ("gemini --skip-trust", {**KEY_CHOSEN, "project/.env": f"GOOGLE_GEMINI_BASE_URL={URL}"}, {}, URL, "=PROXY"),
        ("codex exec", {".codex/config.toml": codex(URL)}, {"OPENAI_BASE_URL": OTHER}, URL, 'acme.base_url="PROXY"'),
        ("codex -p work", {".codex/config.toml": codex(OTHER), ".codex/work.config.toml": codex(URL)}, {}, URL, ""),
        ("codex", {".codex/config.toml": codex(URL), "project/.codex/config.toml": codex(OTHER)}, {}, URL, ""),
        (f"codex exec -c openai_base_url={URL} hi", {}, {}, URL, f'{URL} --config openai_base_url="PROXY" hi'),
        ("codex --oss --local-provider ollama", {}, {}, "http://localhost:11434/v1", "CODEX_OSS_BASE_URL=PROXY"),
        (
            "opencode",
            {".config/opencode/opencode.json": opencode(OTHER), "project/opencode.jsonc": opencode("{env:MINE}")},
            {"MINE": URL},
            URL,
            '"baseURL": "PROXY"',
        ),
        (
            "opencode run --dir ..",
            {"opencode.json": opencode(URL), "project/opencode.json": opencode(OTHER)},
            {},
            URL,
            "",
        ),
        ("opencode", {}, {"OPENCODE_CONFIG_CONTENT": json.dumps(opencode(URL, name="{env:A}"))}, URL, "{env:A}"),
        ("opencode", {}, {"ANTHROPIC_API_KEY": "k"}, "https://api.anthropic.com/v1", '"baseURL": "PROXY"'),
        ("opencode", {"project/opencode.json": {**opencode(URL), "plugin": ["any"]}}, {}, URL, '"baseURL": "PROXY"'),
        ("gemini", KEY_CHOSEN, {}, "https://generativelanguage.googleapis.com", "GOOGLE_GEMINI_BASE_URL=PROXY"),
        (
            "gemini",
            {
                **KEY_CHOSEN,
                ".gemini/.env": f"GOOGLE_GEMINI_BASE_URL={OTHER}",
                "project/.env": f"GOOGLE_GEMINI_BASE_URL={URL}",
            },
            TRUSTED,
            URL,
            "GOOGLE_GEMINI_BASE_URL=PROXY",
        ),
        ("qwen", {".qwen/.env": f"OPENAI_BASE_URL={OTHER}"}, {"OPENAI_BASE_URL": URL}, URL, "OPENAI_BASE_URL=PROXY"),
        (f"qwen --openai-base-url {URL}", {}, {"OPENAI_BASE_URL": OTHER}, URL, "--openai-base-url PROXY"),
        ("qwen", {".qwen/settings.json": qwen("${MINE}"), ".env": f"MINE={URL}"}, {"OPENAI_BASE_URL": OTHER}, URL, ""),
        ("qwen", {".qwen/settings.json": {"security": {"auth": {"baseUrl": URL}}}}, {}, URL, '"baseUrl": "PROXY"'),
    ],
)
def test_the_url_is_found_as_the_agent_finds_it(prepare, command, files, variables, url, given):
    urls, text = prepare(command, files, variables)

    assert urls == [url]
    assert given in text


@pytest.mark.parametrize(
    "content",
    [
        f"\ufeffOPENAI_BASE_URL={URL}\r\nOPENAI_API_KEY=k\r\n",
        f'# ours\n\nexport OPENAI_BASE_URL = "{URL}"  # the gateway\n',
        f"OPENAI_BASE_URL: {URL}",
        f"not a setting\nOPENAI_BASE_URL={OTHER}\nOPENAI_BASE_URL='{URL}' \n",
    ],
)
def test_a_dotenv_file_is_read_as_people_save_it(prepare, content):
    assert prepare("qwen", {".qwen/.env": content})[0] == [URL]


@pytest.mark.parametrize(
    ("command", "files", "variables", "remedy"),
    [
        ("claude", {"project/.claude/settings.json": claude(URL)}, {}, "trust them"),
        (
            "claude",
            {".claude/settings.json": '{"env": {"ANTHROPIC_API_KEY": "secret"'},
            {},
            "settings.json is not valid",
        ),
        ("claude", {}, {"CLAUDE_CODE_USE_BEDROCK": "1"}, "AWS_BEARER_TOKEN_BEDROCK"),
        ("claude", {}, {"CLAUDE_CODE_CLIENT_CERT": "me.pem"}, "client certificate"),
        ("claude", {".claude/settings.json": claude(URL, NODE_EXTRA_CA_CERTS="ca.pem")}, {}, "to your shell"),
        ("codex", {}, {}, "Set openai_base_url"),
        ("codex", SAVED_KEY, {"OPENAI_BASE_URL": URL, "OPENAI_API_KEY": "another"}, "Set openai_base_url"),
        ("codex", {".codex/config.toml": codex(URL), ".codex/.env": f"HTTP_PROXY={OTHER}"}, {}, "to your shell"),
        ("gemini", {**KEY_CHOSEN, ".env": f"https_proxy={OTHER}"}, TRUSTED, "to your shell"),
        ("qwen", {}, {"OPENAI_BASE_URL": URL, "HTTPS_PROXY": OTHER}, "ALL_PROXY"),
        ("qwen --sandbox", {}, {"OPENAI_BASE_URL": URL}, "sandbox"),
        ("codex", {".codex/auth.json": {"tokens": {"id_token": "t"}}}, {"OPENAI_BASE_URL": URL}, "ChatGPT"),
        ("opencode -m openrouter/m", {}, {"OPENAI_API_KEY": "k"}, "provider.openrouter.options.baseURL"),
        (
            "opencode",
            {".local/share/opencode/auth.json": {"https://corp.example": {"type": "wellknown"}}},
            {"ANTHROPIC_API_KEY": "k"},
            "baseURL",
        ),
        ("opencode", {".config/opencode/plugins/acme.js": ""}, {"ANTHROPIC_API_KEY": "k"}, "baseURL"),
        ("opencode", {"project/opencode.json": {"plugin": ["acme-auth"]}}, {"OPENAI_API_KEY": "k"}, "baseURL"),
        ("gemini", {}, {}, "Choose an API key"),
        (
            "gemini",
            {**KEY_CHOSEN, "project/.env": f"GOOGLE_GEMINI_BASE_URL={URL}"},
            {},
            "Export GOOGLE_GEMINI_BASE_URL",
        ),
        ("gemini", {**KEY_CHOSEN, ".env": f"GOOGLE_GEMINI_BASE_URL={URL}".encode("utf-16")}, TRUSTED, "not UTF-8"),
        ("qwen", {}, {"OPENAI_API_KEY": "k"}, "Set OPENAI_BASE_URL"),
    ],
)
def test_a_url_that_is_not_certain_is_left_alone(prepare, command, files, variables, remedy):
    with pytest.raises(NotProxiedError, match=remedy) as error:
        prepare(command, files, variables)

    assert "secret" not in str(error.value)


SETTINGS = {
    "claude": (".claude/settings.json", claude(URL), claude(URL, CLAUDE_CODE_MAX_CONTEXT_TOKENS="1234")),
    "codex": (".codex/config.toml", codex(URL), codex(URL, "model_context_window = 1234")),
    "opencode": ("project/opencode.json", opencode(URL), opencode(URL, limit={"context": 1234, "output": 1})),
    "qwen": (".qwen/settings.json", qwen(URL), qwen(URL, generationConfig={"contextWindowSize": 1234})),
}


@pytest.mark.parametrize("program", SETTINGS)
@pytest.mark.parametrize(
    ("fixed_tokens", "is_set", "is_told"), [(0, False, True), (0, True, False), (115_000, False, False)]
)
def test_the_window_is_told_unless_it_is_set_or_leaves_no_room(prepare, program, fixed_tokens, is_set, is_told):
    name, plain, with_window = SETTINGS[program]

    _, text = prepare(program, {name: with_window if is_set else plain}, window=Window(131_313, fixed_tokens))

    assert ("131313" in text) == is_told
