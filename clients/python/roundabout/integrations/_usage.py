"""Turns what a framework knows of a model call into usage."""

import dataclasses
from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

from roundabout._worker.calls import ModelCall, Usage

_BYTES_PER_TOKEN = 4
_MAX_DEPTH = 32
# Media and opaque blobs. Their length says nothing of their tokens.
_NOT_TEXT = frozenset({"base64", "encrypted_content", "file_data", "signature", "provider_data"})
_STANDARD_TIERS = ("auto", "default", "standard", "standard_only", "on_demand")
_PROVIDERS_BY_DOMAIN = {
    "anthropic.com": "anthropic",
    "cerebras.ai": "cerebras",
    "deepseek.com": "deepseek",
    "fireworks.ai": "fireworks",
    "generativelanguage.googleapis.com": "google",
    "groq.com": "groq",
    "mistral.ai": "mistral",
    "openai.azure.com": "azure",
    "openai.com": "openai",
    "openrouter.ai": "openrouter",
    "together.xyz": "together",
    "x.ai": "x-ai",
}
_PROVIDERS_BY_PREFIX = {"bedrock": "aws", "google": "google", "mistral": "mistral", "xai": "x-ai"}


def provider_of(claimed: object, base_url: object) -> str:
    """A framework says "openai" of any server with that API, so the URL counts first."""
    host = urlsplit(str(base_url or "")).hostname or ""
    for domain, provider in _PROVIDERS_BY_DOMAIN.items():
        if f".{host}".endswith(f".{domain}"):
            return provider
    if not isinstance(claimed, str) or (host and claimed == "openai"):
        return ""
    known = (name for prefix, name in _PROVIDERS_BY_PREFIX.items() if claimed.startswith(prefix))
    return next(known, claimed)


def tier_of(*candidates: object) -> str:
    """The first that is given. The standard tier is empty."""
    tier = next((each for each in candidates if each and isinstance(each, str)), "")
    return "" if tier in _STANDARD_TIERS else tier


def lookup(holder: object, *path: str) -> object:
    """Follows keys or attributes. None if one is missing."""
    for name in path:
        holder = holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
    return holder


def expect(call: ModelCall) -> None:
    """Says that the framework reads a stream's usage chunk, even if it did not ask for one."""
    if call._cover:
        call._cover.reads_usage = True


def report(call: ModelCall, usage: Usage, sent: object, received: object, remedy: str) -> None:
    """If the provider counted no tokens, estimates them from the text, so a limit still holds."""
    if not (usage.get("input_tokens") or usage.get("output_tokens")):
        usage = usage | {
            "input_tokens": _estimate(sent),
            "output_tokens": _estimate(received),
            "estimated": True,
        }
        call._note_no_usage(remedy)
    call.usage(**usage)


def _estimate(content: object) -> int:
    size = sum(len(text.encode(errors="replace")) for text in _texts(content, _MAX_DEPTH))
    return -(-size // _BYTES_PER_TOKEN)


def _texts(content: object, depth: int) -> Iterator[str]:
    if isinstance(content, str):
        if not content.startswith("data:"):
            yield content
    elif depth:
        for part in _parts(content):
            yield from _texts(part, depth - 1)


def _parts(content: object) -> list[object]:
    if isinstance(content, list | tuple):
        return list(content)
    if dataclasses.is_dataclass(content) or hasattr(content, "model_fields_set"):
        content = getattr(content, "__dict__", None)
    if not isinstance(content, Mapping):
        return []
    is_media = "media_type" in content or "mime_type" in content
    return [] if is_media else [part for name, part in content.items() if name not in _NOT_TEXT]
