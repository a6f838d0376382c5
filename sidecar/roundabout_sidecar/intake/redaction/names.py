"""Ranks how likely a name is to label a secret, and whether a value looks like one."""

import enum
import functools
import re
from collections.abc import Iterable

MASK = "[REDACTED]"


class Rank(enum.IntEnum):
    HARMLESS = 0
    # "key" alone, which is as often a map's key as a credential.
    BARE_KEY = 1
    # stripe_key, token_for_ci
    POSSIBLE = 2
    # token, auth, cookie
    LIKELY = 3
    # password, api_key, and the user's own names
    CERTAIN = 4


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_CERTAIN = _set(
    "password passwd passphrase authorization apikey apitoken apisecret secretkey privatekey "
    "accesskey accesstoken refreshtoken authtoken clientsecret"
)
_LIKELY = _set("token secret secrets credential credentials auth bearer cookie cookies passwords")
_ACCOUNTS = _set(
    "db database mysql pg postgres mongo redis rabbitmq ldap smtp mail email ftp ssh admin root "
    "user proxy default"
)
_CERTAIN_BEFORE = {
    "key": _set("api private secret access signing encryption master account auth subscription"),
    "keys": _set("api private secret access"),
    "token": _set("access refresh api auth bearer session oauth bot id"),
    "secret": _set("client api app webhook signing jwt"),
    "pass": _ACCOUNTS,
    "pwd": _ACCOUNTS,
}
_HARMLESS_BEFORE = {
    "key": _set(
        "primary foreign unique composite natural sort sorting partition range hash index row "
        "column cache lookup idempotency dedup routing public pub host object s3 bucket issue "
        "project parent group order map dict field meta config translation hot shortcut press by"
    ),
    "token": _set(
        "page next prev previous continuation pagination cursor resume sync cancel cancellation "
        "max min num per first last start end stop bos eos pad unk sep cls mask"
    ),
}
# A name that starts or ends with one of these says something about a secret without holding it.
_PREDICATE_WORDS = _set("is has use uses needs require requires no with without")
_DESCRIBING = _set(
    "count counts limit budget usage cost length len size type types kind name names id ids file "
    "filename path dir url uri endpoint host port sock method mode scheme provider backend "
    "backends policy format field fields prefix index enabled required status state error errors "
    "expiry expires expiration at in ttl timeout age time ms seconds ref arn env var version user "
    "username model class stdin prompt domain scope scopes algorithm helper hashers validators"
)
# Every sensitive name holds one of these, followed by something other than a lower-case letter.
_STEMS = (
    r"keys?|token|secrets?|pass(?:words?|wd|phrase)?|pwd|credentials?|auth(?:orization)?"
    r"|bearer|cookies?"
)
_LONGEST_NAME = 128
_WORD = re.compile(r"[A-Z]+(?![a-z])[0-9]*|[A-Z]?[a-z]+[0-9]*|[^\W_A-Za-z]+")
_COMPOUND = re.compile(r"(.{2,})(token|secret|passwd|pass|pwd|key)")
_PLACEHOLDER = re.compile(
    r"\$\{?[A-Za-z_]\w*\}|\$[A-Z_][A-Z0-9_]*|\$[a-z_]+|\$\(.*|\$?\{\{.*|\{[\w.\[\]'\"]*\}|<[^<>]*>"
    r"|%s|%\(\w+\)s|%\w+%|\W{0,3}|[*.…•xX_ -]{3,}|\[REDACTED\].*|(?i:your[-_ ][a-z_ -]*)"
)
_TOKEN = re.compile(r"[\w+/=.~-]{16,}")
_RANDOM_RUN = re.compile(r"[0-9][A-Za-z]+[0-9]|[a-z][A-Z]{2,}[a-z]|[A-Z][a-z][A-Z][a-z][A-Z]")


def words_of(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in _WORD.findall(name))


def is_placeholder(value: str) -> bool:
    """$TOKEN, {password}, <your key>, ****: it stands for a secret and is not one."""
    return len(value) <= _LONGEST_NAME and _PLACEHOLDER.fullmatch(value) is not None


def looks_random(value: str) -> bool:
    start = value[:_LONGEST_NAME]
    return bool(_TOKEN.fullmatch(start) and _RANDOM_RUN.search(start))


class Names:
    def __init__(self, added: Iterable[str], excepted: Iterable[str]) -> None:
        self._added = [words_of(name) for name in added]
        self._excepted = {"".join(words_of(name)) for name in excepted}
        self._rank = functools.lru_cache(maxsize=4096)(self._judge)
        # An RE2 pattern that every sensitive name of ASCII characters matches.
        own = ["[^A-Za-z0-9]*".join(words) for words in self._added if "".join(words).isascii()]
        self.stems = f"(?i:{'|'.join([_STEMS, *own])})"

    def rank(self, name: str) -> Rank:
        return self._rank(name[-_LONGEST_NAME:])

    def _judge(self, name: str) -> Rank:
        words = words_of(name)
        if not words or "".join(words) in self._excepted:
            return Rank.HARMLESS
        words = tuple(word if word == "s3" else word.rstrip("0123456789") for word in words)
        words = tuple(word for word in words if word)
        if any(_holds(words_of(name), added) or _holds(words, added) for added in self._added):
            return Rank.CERTAIN
        if not words or words[0] in _PREDICATE_WORDS or words[-1] in _DESCRIBING:
            return Rank.HARMLESS
        if words == ("key",):
            return Rank.BARE_KEY
        ranks = [_rank_word(*pair) for pair in zip(("", *words), words, strict=False)]
        # Before the end of a name a word counts for less: password_hint, token_stream, key_down.
        earlier = [
            Rank(rank - 1) for rank in ranks[:-1] if rank >= Rank.LIKELY and name.count(" ") < 3
        ]
        return max([ranks[-1], *earlier])


def _holds(words: tuple[str, ...], part: tuple[str, ...]) -> bool:
    runs = (words[at : at + len(part)] for at in range(len(words)))
    return part in runs or "".join(part) in words


def _rank_word(before: str, word: str) -> Rank:
    if word in _CERTAIN or word.endswith("password") or before in _CERTAIN_BEFORE.get(word, ()):
        return Rank.CERTAIN
    if before in _HARMLESS_BEFORE.get(word, ()):
        return Rank.HARMLESS
    if word in _LIKELY:
        return Rank.LIKELY
    if word == "key" or (before, word) == ("key", "data") or _is_compound(word):
        return Rank.POSSIBLE
    return Rank.CERTAIN if (before, word) == ("pass", "word") else Rank.HARMLESS


def _is_compound(word: str) -> bool:
    """SSHPASS, jwtsecret: two words that would be sensitive if they stood apart."""
    parts = _COMPOUND.fullmatch(word)
    return parts is not None and _rank_word(parts[1], parts[2]) == Rank.CERTAIN
