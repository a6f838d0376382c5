"""The messages that a refused or interrupted client shows."""

import re

# Agents retry or compact when an error has one of these, whatever its status. A reason may have
# them in an amount, or in the tool result that it quotes.
_RECOVERY_WORDS = (
    r"429|50[0234]|52[49]|rate.(limit|increased)|too.(many|long|large)|overloaded|unavailable"
    r"|(internal|server|returned|network).error|terminated|fetch|connect|socket|reset before"
    r"|getaddrinfo|enotfound|eai_again|econn|timed?.?out|try again|your request|exhausted"
    r"|capacity|exceed|context|length|max.tokens|credit balance"
)
_FIRST_LETTER = re.compile(f"(?={_RECOVERY_WORDS}).", re.IGNORECASE)
_WORD_JOINER = "\u2060"


def refusal_message(reason: object) -> str:
    return f"Roundabout stopped this run: {_inert(reason)}."


def retry_message(reason: object) -> str:
    """Inside a stream, opencode retries only after such words as the last."""
    return f"Roundabout ended this call: {_inert(reason)}. Service unavailable; try again."


def _inert(reason: object) -> str:
    """An invisible character goes into each word that would make the client retry or compact."""
    return _FIRST_LETTER.sub(rf"\g<0>{_WORD_JOINER}", str(reason).removesuffix("."))
