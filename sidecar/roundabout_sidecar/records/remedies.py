"""Why spend is not being counted, and what to do about it."""

NO_USAGE = (
    "a model call reported no usage; ask for it when streaming, with "
    'stream_options={"include_usage": True} (OpenAI), stream_usage=True (LangChain) or '
    "ModelSettings(include_usage=True) (OpenAI Agents), from a server that reports it"
)
UNSEEN = (
    "no model call has been seen, so spend is not measured; "
    "use your framework's integration, or report each call and its usage"
)


def unknown_cost(model: str = "") -> str:
    call = f"a call to {model}" if model else "a model call"
    return f"{call} has no known cost; report the cost, or add the model to [prices]"


def cannot(command_kind: str, *, wraps_command: bool = False) -> str:
    if wraps_command:
        return "`run` can hold a command only with --gateway, though workers inside it are held"
    return f"its client does not obey {command_kind}; it may need a newer SDK, or `run --gateway`"
