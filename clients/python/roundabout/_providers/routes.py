"""From a request's path to its format."""

import re

from roundabout._providers.anthropic import Messages
from roundabout._providers.base import Format, Request
from roundabout._providers.chat import ChatCompletions
from roundabout._providers.gemini import GenerateContent
from roundabout._providers.responses import Responses
from roundabout._providers.values import parse

MESSAGES = Messages()
CHAT = ChatCompletions()
RESPONSES = Responses()
GEMINI = GenerateContent()

# By the end of the path, since base URLs have prefixes of their own.
_ROUTES: tuple[tuple[re.Pattern[str], Format], ...] = (
    (re.compile(r"/chat/completions$"), CHAT),
    (re.compile(r"/responses(/compact|/input_tokens)?$"), RESPONSES),
    (re.compile(r"^(?!.*/threads/).*/messages(/count_tokens)?$"), MESSAGES),
    (re.compile(r"/models/.+:(generateContent|streamGenerateContent|countTokens)$"), GEMINI),
)
_FREE = ("/count_tokens", "/input_tokens", ":countTokens")


def format_of(path: str) -> Format | None:
    """For the path of a POST, without its query."""
    return next((each for pattern, each in _ROUTES if pattern.search(path)), None)


def is_billed(path: str) -> bool:
    return not path.endswith(_FREE)


def read_request(provider_format: Format, path: str, body: bytes) -> Request | None:
    """None unless the body is a JSON object."""
    if not isinstance(parsed := parse(body), dict):
        return None
    request = provider_format.request(path, parsed)
    request.source = body
    return request
