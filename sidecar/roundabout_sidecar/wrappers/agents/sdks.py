"""The variables that the providers' SDKs read."""

from roundabout_sidecar.wrappers.agents.launch import Launch, SetupError

# For each provider: its own base URL, its SDK's variable, then LangChain's and LiteLLM's.
_PROVIDERS = {
    "openai": ("https://api.openai.com/v1", "OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "anthropic": (
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        "ANTHROPIC_API_URL",
        "ANTHROPIC_API_BASE",
    ),
    "gemini": ("https://generativelanguage.googleapis.com", "GOOGLE_GEMINI_BASE_URL"),
}


def set_up(launch: Launch) -> None:
    environment = launch.environment
    for provider, (default, variable, *others) in _PROVIDERS.items():
        given = {name: environment[name] for name in (variable, *others) if environment.get(name)}
        # Our variable would hide the one in .env, and its key would go to another server.
        if not given and (hidden := launch.dotenv_setting(variable, *others)):
            raise SetupError(
                f"{hidden}, which the gateway's address would hide: "
                "export it with the URL that calls should go to"
            )
        source, url = next(iter(given.items()), (variable, default))
        environment[variable] = launch.route(provider, url, source)
        for name, url in given.items():
            environment[name] = launch.route(provider, url, name)
    _bypass_proxy(environment)


def _bypass_proxy(environment: dict[str, str]) -> None:
    """An HTTP proxy could not reach the gateway, which is on loopback."""
    if any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in environment):
        either = environment.get("no_proxy") or environment.get("NO_PROXY")
        for name in ("no_proxy", "NO_PROXY"):
            if (hosts := environment.get(name) or either) != "*":
                environment[name] = f"{hosts},127.0.0.1" if hosts else "127.0.0.1"
