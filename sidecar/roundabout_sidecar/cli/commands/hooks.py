"""`roundabout hooks`."""

import json
from typing import Annotated

import typer

from roundabout_sidecar.server.addresses import Address
from roundabout_sidecar.terminal import say

# SessionStart cannot use HTTP. Whichever hook comes first opens the run.
_EVENTS = (
    "UserPromptSubmit",
    "PreToolUse",
    "PermissionRequest",
    "PostToolUse",
    "PostToolUseFailure",
    "Notification",
    "SubagentStart",
    "SubagentStop",
    "Stop",
    "StopFailure",
    "SessionEnd",
)
_TIMEOUT_SECONDS = 5


def hooks(
    web: Annotated[
        str, typer.Option(envvar="ROUNDABOUT_WEB", help="The sidecar's web HOST:PORT.")
    ] = "127.0.0.1:7412",
    token: Annotated[
        bool, typer.Option("--token", help="Have Claude Code send its ROUNDABOUT_TOKEN.")
    ] = False,
) -> None:
    """Print the settings that make Claude Code report to the sidecar."""
    url = f"http://{Address.parse('--web', web).for_clients()}/hooks/claude-code"
    hook: dict[str, object] = {"type": "http", "url": url, "timeout": _TIMEOUT_SECONDS}
    if token:
        hook["headers"] = {"Authorization": "Bearer $ROUNDABOUT_TOKEN"}
        hook["allowedEnvVars"] = ["ROUNDABOUT_TOKEN"]
    settings = {"hooks": {event: [{"hooks": [hook]}] for event in _EVENTS}}
    say(*json.dumps(settings, indent=2).splitlines())
