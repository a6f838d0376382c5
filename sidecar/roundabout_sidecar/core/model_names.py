"""The forms that hosts and routers give a model's name."""

import re

# One step of a route: "openai/", "openai:", or Bedrock's "us." and "anthropic.".
_PREFIX = re.compile(r"[^/]*/|(?!ft:)[a-z_-]+:(?=[a-z]+[\d.-])|(?:us-gov|[a-z]+)\.(?=[a-z])")
# A context size, Bedrock's or Vertex's version, or a date.
_SUFFIX = re.compile(r"(?:\[\w+\]|-v\d+:\d+|(?<=\d)-v\d+|@\w+|-20\d\d-?\d\d-?\d\d|-latest)$")


def without_prefixes(name: str) -> list[str]:
    """The name, and what is left after each of its prefixes."""
    names = [name]
    while found := _PREFIX.match(names[-1]):
        names.append(names[-1][found.end() :])
    return names


def without_suffixes(name: str) -> list[str]:
    """The name, and what is left before each of its dates and version marks."""
    names = [name]
    while found := _SUFFIX.search(names[-1]):
        names.append(names[-1][: found.start()])
    return names
