"""How a command and its environment are pointed at a gateway."""

import json
import os
from pathlib import Path

import pytest

from roundabout_sidecar.wrappers.agents.launch import Launch, SetupError
from roundabout_sidecar.wrappers.agents.setup import set_up

GATEWAY = "http://127.0.0.1:1/secret"
PROXY = "https://proxy.example/llm"


@pytest.fixture
def prepare(tmp_path):
    def prepare(*command, files=None, outer=None, **variables):
        for name, content in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            text = content if isinstance(content, str) else json.dumps(content)
            (tmp_path / name).write_text(text)
            (tmp_path / name).chmod(0o700)
        folder = tmp_path / ("inner" if outer else "outer")
        folder.mkdir(exist_ok=True)
        (tmp_path / "project/.git").mkdir(parents=True, exist_ok=True)
        given = {"HOME": str(tmp_path / "home"), "PATH": str(tmp_path / "bin")} | variables
        launch = Launch(
            list(command),
            dict(outer.environment) if outer else given,
            GATEWAY + ("-inner" if outer else ""),
            folder,
            tmp_path / "project",
            enclosing=outer.originals if outer else {},
        )
        set_up(launch)
        return launch

    return prepare


def destination(launch, url):
    """Where the gateway sends what a client sends to this base URL."""
    assert url.startswith(f"{launch.gateway_url}/")
    name, slash, rest = url.removeprefix(f"{launch.gateway_url}/").partition("/")
    return launch.upstreams[name] + slash + rest


def variable(launch, name):
    return destination(launch, launch.environment[name])


def claude_settings(launch):
    assert sum(each.startswith("--settings") for each in launch.command) == 1
    return json.loads(Path(launch.command[launch.command.index("--settings") + 1]).read_text())


def claude_url(url):
    return {"env": {"ANTHROPIC_BASE_URL": url}}


def test_upstreams_default_to_the_providers_own(prepare):
    launch = prepare("python", "agent.py", OPENAI_BASE_URL="")
    assert launch.command == ["python", "agent.py"]
    assert variable(launch, "OPENAI_BASE_URL") == "https://api.openai.com/v1"
    assert variable(launch, "ANTHROPIC_BASE_URL") == "https://api.anthropic.com"
    assert variable(launch, "GOOGLE_GEMINI_BASE_URL") == "https://generativelanguage.googleapis.com"


@pytest.mark.parametrize("name", ["OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "OPENAI_API_BASE"])
@pytest.mark.parametrize("end", ["", "/", "/v1", "/v1/"])
def test_a_base_url_leads_where_it_did_and_keeps_its_version(prepare, name, end):
    launch = prepare("python", **{name: PROXY + end})
    assert variable(launch, name) == PROXY + end.rstrip("/")
    assert launch.environment[name].endswith("/v1") == ("v1" in end)


def test_two_variables_of_one_provider_keep_their_own_upstreams(prepare):
    launch = prepare("python", OPENAI_BASE_URL=PROXY, OPENAI_API_BASE="http://other.example/v1")
    assert variable(launch, "OPENAI_BASE_URL") == PROXY
    assert variable(launch, "OPENAI_API_BASE") == "http://other.example/v1"


@pytest.mark.parametrize("url", ["proxy.example/v1", "ftp://a", "http://", "http://a:port", " "])
def test_a_bad_base_url_is_named(prepare, url):
    with pytest.raises(SetupError, match="OPENAI_BASE_URL must be an http"):
        prepare("python", OPENAI_BASE_URL=url)


def test_a_base_url_in_dotenv_is_not_hidden(prepare):
    files = {"project/.env": f"# ANTHROPIC_BASE_URL=a\nexport OPENAI_BASE_URL='{PROXY}'\n"}
    with pytest.raises(SetupError, match=r"\.env sets OPENAI_BASE_URL"):
        prepare("python", files=files)
    assert variable(prepare("python", OPENAI_BASE_URL=PROXY), "OPENAI_BASE_URL") == PROXY


def test_an_http_proxy_is_not_used_for_the_gateway(prepare):
    launch = prepare("python", HTTP_PROXY="http://proxy.example", NO_PROXY="a.example")
    assert launch.environment["no_proxy"] == launch.environment["NO_PROXY"] == "a.example,127.0.0.1"


@pytest.mark.parametrize(
    "start",
    [["claude"], ["/opt/bin/claude"], ["npx", "-y", "@anthropic-ai/claude-code@latest"]],
)
@pytest.mark.parametrize("flag", [["--settings", "mine.json"], ["--settings=mine.json"], None])
def test_claude_code_keeps_the_users_settings_flag(prepare, start, flag):
    hook = {"hooks": [{"type": "command", "command": "true"}]}
    mine = {
        "model": "m",
        "env": {"A": "b", "ANTHROPIC_BASE_URL": PROXY},
        "hooks": {"PreToolUse": [hook]},
    }
    flag = flag or ["--settings", json.dumps(mine)]
    launch = prepare(*start, "-p", *flag, "fix it", files={"project/mine.json": mine})
    settings = claude_settings(launch)
    assert launch.command[: len(start)] == start
    assert launch.command[len(start) + 2 :] == ["-p", "fix it"]
    assert (settings["model"], settings["env"]["A"]) == ("m", "b")
    assert destination(launch, settings["env"]["ANTHROPIC_BASE_URL"]) == PROXY
    theirs, ours = settings["hooks"]["PreToolUse"]
    assert theirs == hook
    assert ours["hooks"][0]["url"].startswith(GATEWAY)


@pytest.mark.parametrize(
    "value", ["missing.json", "{", '{"hooks": 1}', '{"hooks": {"PreToolUse": 1}}']
)
def test_a_bad_settings_flag_is_named(prepare, value):
    with pytest.raises(SetupError, match="Claude Code's --settings"):
        prepare("claude", "--settings", value)


def test_claude_codes_settings_file_gives_the_upstream(prepare):
    launch = prepare("claude", files={"home/.claude/settings.json": claude_url(PROXY)})
    assert destination(launch, claude_settings(launch)["env"]["ANTHROPIC_BASE_URL"]) == PROXY


def test_a_projects_settings_cannot_choose_where_the_key_goes(prepare):
    with pytest.raises(SetupError, match="if you trust it"):
        prepare("claude", files={"project/.claude/settings.json": claude_url(PROXY)})
    launch = prepare("claude", ANTHROPIC_BASE_URL=PROXY)
    assert destination(launch, claude_settings(launch)["env"]["ANTHROPIC_BASE_URL"]) == PROXY


CUSTOM = f'[model_providers.mine]\nbase_url = "{PROXY}"\n'
MINE = "model_providers.mine.base_url"


@pytest.mark.parametrize(
    ("files", "flags", "key", "url"),
    [
        ({}, [], "openai_base_url", "https://api.openai.com/v1"),
        ({"config.toml": f'openai_base_url = "{PROXY}"'}, [], "openai_base_url", PROXY),
        ({}, ["-c", f"openai_base_url={PROXY}"], "openai_base_url", PROXY),
        ({"config.toml": f'model_provider = "mine"\n{CUSTOM}'}, [], MINE, PROXY),
        ({"config.toml": CUSTOM}, ["--config=model_provider=mine"], MINE, PROXY),
        ({"work.config.toml": f'model_provider = "mine"\n{CUSTOM}'}, ["-p", "work"], MINE, PROXY),
        (
            {"auth.json": {"tokens": {"access_token": "made-up"}}},
            [],
            "openai_base_url",
            "https://chatgpt.com/backend-api/codex",
        ),
    ],
)
def test_codex_overrides_the_provider_in_use(prepare, files, flags, key, url):
    files = {f"home/.codex/{name}": content for name, content in files.items()}
    launch = prepare("codex", "exec", *flags, "fix it", files=files)
    at = next(at for at, each in enumerate(launch.command) if GATEWAY in each)
    name, _, value = launch.command[at].partition("=")
    assert (name, destination(launch, json.loads(value))) == (key, url)
    assert launch.command[: at - 1] + launch.command[at + 1 :] == [
        "codex",
        "exec",
        *flags,
        "fix it",
    ]
    assert not {"-c", "--config=model_provider=mine"} & set(launch.command[at:])


def test_opencodes_own_providers_are_routed(prepare):
    config = """{ // mine
      "provider": {"local": {"options": {"baseURL": "{env:WHERE}/v1", /* , */ },}},
    }"""
    launch = prepare(
        "opencode",
        files={"project/opencode.jsonc": config},
        WHERE=PROXY,
        OPENCODE_CONFIG_CONTENT='{"model": "local/m"}',
    )
    inline = json.loads(launch.environment["OPENCODE_CONFIG_CONTENT"])
    assert inline["model"] == "local/m"
    assert destination(launch, inline["provider"]["local"]["options"]["baseURL"]) == f"{PROXY}/v1"


def test_only_installed_agents_get_a_shim_and_it_never_finds_itself(prepare, tmp_path):
    outer = prepare("sh", "script.sh", files={"bin/codex": ""})
    shims = Path(os.get_exec_path(outer.environment)[0])
    assert [each.name for each in shims.iterdir()] == ["codex"]
    inner = prepare("codex", outer=outer)
    assert inner.command[0] == str(tmp_path / "bin/codex")
    assert inner.environment["PATH"] == str(tmp_path / "bin")


def test_a_nested_run_goes_straight_to_the_upstreams(prepare):
    inner = prepare("python", outer=prepare("sh", OPENAI_BASE_URL=f"{PROXY}/v1"))
    assert variable(inner, "OPENAI_BASE_URL") == f"{PROXY}/v1"
    assert variable(inner, "ANTHROPIC_BASE_URL") == "https://api.anthropic.com"


@pytest.mark.parametrize(
    ("given", "chosen"),
    [
        ({"GEMINI_API_KEY": "made-up"}, True),
        ({"files": {"home/.gemini/.env": "GEMINI_API_KEY=made-up"}}, True),
        ({}, False),
        ({"GEMINI_API_KEY": "made-up", "GOOGLE_GENAI_USE_VERTEXAI": "true"}, False),
        ({"GEMINI_API_KEY": "a", "files": {"home/.gemini/settings.json": '"selectedType"'}}, False),
    ],
)
def test_gemini_cli_keeps_the_login_that_it_would_have_chosen(prepare, given, chosen):
    assert ("GEMINI_CLI_AUTH_OVERRIDE" in prepare("gemini", **given).environment) == chosen
