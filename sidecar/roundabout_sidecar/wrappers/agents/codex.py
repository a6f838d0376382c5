"""Codex. It takes its base URL from its configuration alone, which `-c` overrides."""

import json
import tomllib
from pathlib import Path
from typing import Any

from roundabout_sidecar.wrappers.agents.launch import (
    Launch,
    SetupError,
    flag_values,
    lookup,
    merged,
    read_text,
)

_SYSTEM_CONFIG = Path("/etc/codex/config.toml")
_SUBSCRIPTION_URL = "https://chatgpt.com/backend-api/codex"


def set_up(launch: Launch, arguments: list[str]) -> list[str]:
    home = Path(launch.environment.get("CODEX_HOME") or launch.home / ".codex")
    config = _config(home, arguments)
    provider = config.get("model_provider", "openai")
    if provider == "openai":
        key, url = "openai_base_url", config.get("openai_base_url")
    elif isinstance(table := lookup(config, "model_providers", str(provider)), dict):
        key, url = f"model_providers.{provider}.base_url", table.get("base_url")
    else:
        return arguments  # Codex's other built-in providers cannot be overridden.
    default = _SUBSCRIPTION_URL if _is_subscriber(launch, home) else None
    url = url or default or launch.environment["OPENAI_BASE_URL"]
    routed = launch.route("openai", url, f"Codex's {key}")
    # After the user's last, since a subcommand's overrides replace those before it.
    at = max((where.stop for where, _ in flag_values(arguments, "-c", "--config")), default=0)
    return [*arguments[:at], "-c", f"{key}={json.dumps(routed)}", *arguments[at:]]


def _config(home: Path, arguments: list[str]) -> dict[str, Any]:
    config: dict[str, Any] = merged(_read(_SYSTEM_CONFIG), _read(home / "config.toml"))
    for _, profile in flag_values(arguments, "-p", "--profile"):
        config = merged(config, _read(home / f"{profile}.config.toml"))
    for _, override in flag_values(arguments, "-c", "--config"):
        key, _, text = override.partition("=")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text.strip().strip("\"'")
        for part in reversed(key.strip().split(".")):
            value = {part: value}
        config = merged(config, value)
    return config


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"cannot read {path}: {error}") from None


def _is_subscriber(launch: Launch, home: Path) -> bool:
    """Whether Codex is logged in with ChatGPT, whose tokens only ChatGPT's server accepts."""
    if launch.environment.get("CODEX_API_KEY"):
        return False
    try:
        login = json.loads(read_text(home / "auth.json"))
    except ValueError:
        return False
    return bool(lookup(login, "tokens") and not lookup(login, "OPENAI_API_KEY"))
