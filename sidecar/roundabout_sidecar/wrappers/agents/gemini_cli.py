"""Gemini CLI. Given a base URL and no chosen login, it picks a login that it then rejects."""

from pathlib import Path

from roundabout_sidecar.wrappers.agents.launch import Launch, read_text

_KEY = "GEMINI_API_KEY"
_OTHER_LOGINS = ("GOOGLE_GENAI_USE_GCA", "GOOGLE_GENAI_USE_VERTEXAI")


def set_up(launch: Launch) -> None:
    """Chooses the API key, where Gemini CLI would have without our base URL."""
    environment = launch.environment
    folders = (launch.cwd, Path(environment.get("GEMINI_CLI_HOME") or launch.home))
    if any('"selectedType"' in read_text(each / ".gemini/settings.json") for each in folders):
        return
    if launch.dotenv_setting(*_OTHER_LOGINS) or "true" in map(environment.get, _OTHER_LOGINS):
        return
    if environment.get(_KEY) or launch.dotenv_setting(_KEY):
        environment.setdefault("GEMINI_CLI_AUTH_OVERRIDE", "gemini-api-key")
