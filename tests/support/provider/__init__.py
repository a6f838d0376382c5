"""A scripted model provider on loopback, for OpenAI's, Anthropic's and Gemini's formats.

    with Provider(turns(Turn(calls=[Call("search", {"query": "x"})]), "done")) as provider:
        ...  # provider.url, provider.prompts, provider.total

A script is a function from a Prompt to a Turn. This package shares no code with the readers that
it tests. `python -m tests.support.provider` runs it as a process.
"""

from tests.support.provider.script import Call, Prompt, Turn, Usage, turns
from tests.support.provider.server import Provider

__all__ = ["Call", "Prompt", "Provider", "Turn", "Usage", "turns"]
