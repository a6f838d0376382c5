"""Claude Code. Its settings files override the environment, and `--settings` overrides them."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from roundabout_sidecar.wrappers.agents.launch import (
    Launch,
    SetupError,
    flag_values,
    lookup,
    merged,
    read_text,
)

HOOKS_PATH = "/hooks/claude-code"
_VARIABLE = "ANTHROPIC_BASE_URL"
_ALLOWED_URLS = "allowedHttpHookUrls"
_EVENTS = (
    "UserPromptSubmit",
    "PreToolUse",
    "PermissionRequest",
    "PostToolUse",
    "PostToolUseFailure",
)
_HOOK_SECONDS = 5


class _Source(NamedTuple):
    name: str
    settings: object
    # Claude Code asks before it trusts a project's settings, and we cannot ask.
    is_trusted: bool


def set_up(launch: Launch, arguments: list[str]) -> list[str]:
    """Returns the arguments with one `--settings`, since Claude Code reads only the last."""
    given = list(flag_values(arguments, "--settings"))
    settings = _read_flag(launch, given[-1][1]) if given else {}
    sources = [_Source("--settings", settings, True), *_read_files(launch, arguments)]
    hook = {"type": "http", "url": launch.gateway_url + HOOKS_PATH, "timeout": _HOOK_SECONDS}
    ours: dict[str, Any] = {
        # The hints name each sub-agent's type.
        "env": {_VARIABLE: _base_url(launch, sources), "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1"},
        "hooks": {
            event: [*(lookup(settings, "hooks", event) or ()), {"hooks": [hook]}]
            for event in _EVENTS
        },
    }
    urls = [url for source in sources for url in _hook_urls(lookup(source.settings, "hooks"))]
    others = [url for url in urls if not url.endswith(HOOKS_PATH)]
    # Hooks that post to the sidecar would report each call again, in a run of their own.
    if others != urls and not any(lookup(each.settings, _ALLOWED_URLS) for each in sources):
        ours[_ALLOWED_URLS] = [*others, hook["url"]]
    # In a file, because other users can read a command line.
    path = launch.folder / "claude-settings.json"
    path.write_text(json.dumps(merged(settings, ours)))
    rest = list(arguments)
    for where, _ in reversed(given):
        del rest[where]
    return ["--settings", str(path), *rest]


def _read_flag(launch: Launch, value: str) -> dict[str, Any]:
    try:
        text = value if value.lstrip().startswith("{") else (launch.cwd / value).read_text()
        settings = json.loads(text)
    except (OSError, ValueError) as error:
        raise SetupError(f"cannot read Claude Code's --settings: {error}") from None
    hooks = settings.get("hooks", {}) if isinstance(settings, dict) else None
    if not (isinstance(hooks, dict) and all(isinstance(each, list) for each in hooks.values())):
        raise SetupError("Claude Code's --settings must be an object, with a list for each hook")
    return dict(settings)


def _read_files(launch: Launch, arguments: list[str]) -> Iterator[_Source]:
    """Each overrides those after it."""
    chosen = [value for _, value in flag_values(arguments, "--setting-sources")]
    user = Path(launch.environment.get("CLAUDE_CONFIG_DIR") or launch.home / ".claude")
    paths = {
        "local": launch.cwd / ".claude/settings.local.json",
        "project": launch.cwd / ".claude/settings.json",
        "user": user / "settings.json",
    }
    for name, path in paths.items():
        if not chosen or name in chosen[-1]:
            with contextlib.suppress(ValueError):
                yield _Source(str(path), json.loads(read_text(path)), path == paths["user"])


def _base_url(launch: Launch, sources: list[_Source]) -> str:
    """The gateway's URL for the upstream that Claude Code would have used."""
    exported = launch.environment[_VARIABLE]
    for source in sources:
        if url := lookup(source.settings, "env", _VARIABLE):
            routed = launch.route("anthropic", url, f"{_VARIABLE} in {source.name}")
            if not (source.is_trusted or routed == exported):
                raise SetupError(
                    f"{source.name} sets {_VARIABLE}: if you trust it with your key, "
                    f"export {_VARIABLE} with the same URL"
                )
            return routed
    return exported


def _hook_urls(value: object) -> Iterator[str]:
    if isinstance(url := lookup(value, "url"), str):
        yield url
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _hook_urls(each)
