"""opencode. Its configuration overrides the SDKs' variables, and one variable overrides that."""

import json
import re
from pathlib import Path
from typing import Any

from roundabout_sidecar.wrappers.agents.launch import Launch, lookup, merged, read_text

_CONTENT = "OPENCODE_CONFIG_CONTENT"
_FILES = ("opencode.json", "opencode.jsonc")
_STRING = r'("(?:\\.|[^"\\])*")'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?\*/", re.S)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[\]}}])")
_GOOGLE_KEYS = ("GOOGLE_GENERATIVE_AI_API_KEY", "GEMINI_API_KEY")


def set_up(launch: Launch) -> None:
    environment = launch.environment
    inline = _parse(environment.get(_CONTENT) or "{}")
    if inline is None:
        return  # opencode will report it.
    config: dict[str, Any] = {}
    for path in _config_files(launch):
        config = merged(config, _parse(read_text(path)) or {})
    urls = {}
    # Naming a provider makes opencode offer its models, so this waits for a key.
    if any(environment.get(key) for key in _GOOGLE_KEYS):
        urls["google"] = environment["GOOGLE_GEMINI_BASE_URL"].removesuffix("/v1beta") + "/v1beta"
    providers = merged(config, inline).get("provider")
    for name in providers if isinstance(providers, dict) else ():
        url = lookup(providers, name, "options", "baseURL")
        if isinstance(url, str):
            url = re.sub(r"\{env:(\w+)\}", lambda found: environment.get(found[1], ""), url)
            urls.pop(name, None)
            if url.startswith(("http://", "https://")) and "{" not in url:
                urls[name] = launch.route("openai", url, f"opencode's baseURL for {name}")
    if urls:
        ours = {name: {"options": {"baseURL": url}} for name, url in urls.items()}
        environment[_CONTENT] = json.dumps(merged(inline, {"provider": ours}))


def _config_files(launch: Launch) -> list[Path]:
    """Each overrides those before it."""
    environment = launch.environment
    user = Path(environment.get("XDG_CONFIG_HOME") or launch.home / ".config", "opencode")
    project: list[Path] = []
    for folder in (launch.cwd, *launch.cwd.parents):
        project.insert(0, folder)
        if (folder / ".git").exists():
            break
    later = [*project, *(folder / ".opencode" for folder in project), launch.home / ".opencode"]
    if folder_named := environment.get("OPENCODE_CONFIG_DIR"):
        later.append(Path(folder_named))
    return [
        *(user / name for name in ("config.json", *_FILES)),
        *([Path(named)] if (named := environment.get("OPENCODE_CONFIG")) else []),
        *(folder / name for folder in later for name in _FILES),
    ]


def _parse(text: str) -> dict[str, Any] | None:
    """JSON that may have comments and trailing commas. None unless it is an object."""
    try:
        parsed = json.loads(_TRAILING_COMMA.sub(r"\1", _COMMENT.sub(r"\1", text)))
    except ValueError:
        return None
    return parsed if isinstance(parsed, dict) else None
