"""Finds the value that follows a sensitive name in free text.

RE2 finds the names. Whether a value goes is decided from a short window of it, and only a value
that goes is read to its end, so the work stays linear.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from roundabout_sidecar.intake.redaction.names import (
    MASK,
    Names,
    Rank,
    is_placeholder,
    looks_random,
)
from roundabout_sidecar.intake.redaction.shapes import GAP, QUOTE, SPACE

_WINDOW = 200
_MASK = MASK.encode()


class Found(NamedTuple):
    start: int
    end: int
    replacement: bytes = _MASK


# Takes the text, the span of an RE2 match, and whether only unmistakable secrets may go.
Reader = Callable[[bytes, int, int, bool], Found | None]

_NAME = re.compile(rb"[\w.-]+")
_OPENING = re.compile(rb"""[bruf]?(\\{0,15}+)("{3}|'{3}|["'`])""")
_QUOTE_OR_NEWLINE = re.compile(rb"""(?<!\\)(\\*+)(["'`])|\n""")
_STRUCTURE = re.compile(rb"""[\[\]{}]|(?<!\\)\\*+["']""")
_SEPARATOR = re.compile(rb"""(\\*+["'])?\]?([ \t]*+)(?:\\+t)*+(=>|:=|[:=])""")
_BLANK = re.compile(rb"(?:[ \t]|\\+t)*+")
_WHITE = re.compile(rb"\s*+")
_WORD = re.compile(rb"""(?:[^\s"'`\\]|\\(?![nrt"'\\]))*+""")
_QUERY_VALUE = re.compile(rb"""[^\s"'`\\&#<>]*+""")
_SETTING = re.compile(rb"""[^\r\n"'\\;]*+""")
_LINE = re.compile(rb"""(?:[^\r\n"'\\]|\\(?![nr"'\\])|(?<==)"[^"\r\n]{0,4096}+"|'(?=\w))*+""")
_SCALAR = re.compile(rb"[\w.+-]*+")
_LINE_START = re.compile(rb"(?:\A|\n|\\n)([ \t]*+(?:[-<>+] )?)\Z")
_BLOCK_MARK = re.compile(rb"[|>][+-]?[ \t]*+\r?(?=\n)")
_INDENTED_LINE = re.compile(rb"\n([ \t]*+)([^\n]*+)")
_SCHEME = re.compile(r"(?i:bearer|basic|token|digest|negotiate) +")

_KEYWORD = re.compile(
    r"(?i:none|null|nil|undefined|true|false|yes|no|on|off|str|string|bytes|int|bool|any|text"
    r"|optional|required|lambda|await|new|not)"
)
_EXPRESSION = re.compile(r"[(\[{=*&!]\W|[(\[{=]|[A-Za-z_][\w.]*[(\[]|[A-Za-z_]+(?:\.[A-Za-z_]+)+$")
_ARGUMENT = re.compile(r"[A-Za-z_][A-Za-z_.]*[0-9]?[,):]+$")
_PLAIN_WORD = re.compile(r"[A-Za-z][a-z_-]*[.:]?$")
_FILE = re.compile(r"(?:~|\.{0,2})/[a-z_.-]+(?:/[\w.-]+)*$|[\w/.-]+\.(?:pem|key|json|txt|crt)$")
_HEADERS = ("authorization", "cookie")


def is_plain_word(value: str) -> bool:
    return len(value) < 24 and _PLAIN_WORD.match(value) is not None


def is_unmistakable(rank: Rank, value: str) -> bool:
    return rank == Rank.CERTAIN or (rank == Rank.LIKELY and looks_random(value))


class Contexts:
    """`rules` holds a rule's name, an RE2 pattern whose match starts with a name, and a reader."""

    def __init__(self, names: Names) -> None:
        self._names = names
        name = rf"[\w.-]*{names.stems}(?:[A-Z0-9_.-][\w.-]*)?"
        value_label = rf"{QUOTE}?[Vv]alue{QUOTE}?{SPACE}*[:=]{SPACE}*"
        self.rules: list[tuple[str, str, Reader]] = [
            ("name", rf"{name}{QUOTE}?\]?{SPACE}*(?:=>|:=|[:=])", self._assignment),
            ("name", rf"--{name}(?:{SPACE}+|{QUOTE},{GAP}*)", self._flag),
            ("name", rf"<{name}>", self._element),
            ("pair", rf"{name}{QUOTE}?,?{GAP}*{value_label}", self._labelled_value),
            ("pair", rf"[(\[]{GAP}*b?{QUOTE}{name}{QUOTE},{GAP}*", self._tuple),
            (
                "pair",
                rf"""[Vv]alue{QUOTE}?:{SPACE}*{QUOTE}[^"'\n]*{QUOTE},{GAP}*"""
                rf"{QUOTE}?(?i:name|key|title){QUOTE}?:{SPACE}*{QUOTE}{name}",
                self._value_then_label,
            ),
        ]

    def _name_at(self, text: bytes, start: int, end: int) -> tuple[str, Rank, int]:
        match = _NAME.search(text, start, end)
        if match is None:
            return "", Rank.HARMLESS, end
        after_escape = text[match.start() - 1 : match.start() + 1] in (b"\\n", b"\\r", b"\\t")
        name = match[0][after_escape:].decode()
        return name, self._names.rank(name), match.end()

    def _assignment(self, text: bytes, start: int, end: int, sure: bool) -> Found | None:
        name, rank, name_end = self._name_at(text, start, end)
        separator = _SEPARATOR.match(text, name_end) if rank else None
        if separator is None or text[end : end + 1] in (b"=", b":"):
            return None
        quote, padding, sign = separator.groups()
        at = _skip(_WHITE if quote else _BLANK, text, end)
        if name.isupper() and rank == Rank.POSSIBLE and sign == b"=" and at == end and not sure:
            rank = Rank.LIKELY
        if _OPENING.match(text, at):
            # In `input("Password: ")` the quote closes a string rather than opens one.
            closes = not quote and text[at + 1 : at + 2] in b"),; \r\n"
            return None if closes else self._quoted(text, at, rank, sure)
        if quote and sign == b":":
            return None if sure else _literal(text, at, rank, quote)
        before = text[max(0, start - _WINDOW) : start]
        if name.lower().endswith(_HEADERS) and sign == b":":
            return self._header(text, at, rank, sure)
        if sign == b"=" and not padding:
            return self._setting(text, at, before, name, rank, sure) if at == end else None
        return self._line(text, at, before, sign, rank, sure)

    def _goes(self, value: str, rank: Rank, sure: bool) -> bool:
        if not rank or is_placeholder(value) or _FILE.match(value):
            return False
        if (scheme := _SCHEME.match(value)) and is_placeholder(value[scheme.end() :]):
            return False
        if sure:
            return is_unmistakable(rank, value)
        return rank >= Rank.LIKELY or looks_random(value)

    def _is_code(self, value: str) -> bool:
        word = value.rstrip(",;:)")
        if _KEYWORD.fullmatch(word) or _EXPRESSION.match(word):
            return True
        # password=db_password passes a variable on.
        return is_plain_word(word.lower()) and self._names.rank(word) > Rank.HARMLESS

    def _quoted(self, text: bytes, at: int, rank: Rank, sure: bool) -> Found | None:
        opening = _OPENING.match(text, at)
        if opening is None:
            return None
        start = opening.end()
        value = _decode(text[start : _closing(text, opening, start + _WINDOW)])
        if not self._goes(value, rank, sure) or (rank < Rank.CERTAIN and len(value) < 4):
            return None
        return Found(start, _closing(text, opening, len(text)))

    def _bare(
        self, extent: re.Pattern[bytes], text: bytes, at: int, rank: Rank, sure: bool
    ) -> Found | None:
        value = _peek(extent, text, at)
        if self._is_code(value) or not self._goes(value.rstrip(",;)"), rank, sure):
            return None
        whole = text[at : _skip(extent, text, at)]
        return Found(at, at + len(whole.rstrip(b",;) \t")))

    def _header(self, text: bytes, at: int, rank: Rank, sure: bool) -> Found | None:
        value = _peek(_LINE, text, at)
        if not _SCHEME.match(value) and is_plain_word(value.partition(" ")[0]):
            return None
        return self._bare(_LINE, text, at, rank, sure)

    def _setting(
        self, text: bytes, at: int, before: bytes, name: str, rank: Rank, sure: bool
    ) -> Found | None:
        """name=value: a URL's query, a connection string, a variable, a flag or a call."""
        if before.endswith((b"?", b"&")):
            return self._bare(_QUERY_VALUE, text, at, rank, sure)
        if before.endswith(b";"):
            return self._bare(_SETTING, text, at, rank, sure)
        if not name.isupper() and _ARGUMENT.match(_peek(_WORD, text, at)):
            return None
        return self._bare(_WORD, text, at, rank, sure)

    def _line(
        self, text: bytes, at: int, before: bytes, sign: bytes, rank: Rank, sure: bool
    ) -> Found | None:
        """`name: value` or `name = value`: YAML or INI, unless it is code or a sentence."""
        line_start = _LINE_START.search(before)
        if line_start and (mark := _BLOCK_MARK.match(text, at)):
            wanted = rank >= (Rank.CERTAIN if sure else Rank.LIKELY)
            return _block(text, mark.end(), len(line_start[1])) if wanted else None
        word = _peek(_WORD, text, at)
        if _ARGUMENT.match(word) or self._is_code(word):
            return None
        if is_plain_word(word) or (word.isdigit() and rank < Rank.CERTAIN):
            alone = _peek(_LINE, text, at).partition(" #")[0].rstrip() == word
            if rank == Rank.CERTAIN:
                is_setting = alone or (line_start and word.islower() and not sure)
            else:
                is_setting = alone and line_start and sign == b":"
            if not is_setting:
                return None
        return self._bare(_LINE if line_start else _WORD, text, at, rank, sure)

    def _flag(self, text: bytes, start: int, end: int, sure: bool) -> Found | None:
        _, rank, _ = self._name_at(text, start, end)
        if _OPENING.match(text, end):
            return self._quoted(text, end, rank, sure)
        word = _peek(_WORD, text, end)
        # Help text: "--token TOKEN", "the --password option".
        if word.startswith("-") or word in ("option", "flag", "argument", "is", "to", "or", "and"):
            return None
        return self._bare(_WORD, text, end, rank, sure)

    def _element(self, text: bytes, start: int, end: int, sure: bool) -> Found | None:
        name, rank, _ = self._name_at(text, start, end)
        close = text.find(b"<", end)
        if close < 0 or not text.startswith(f"</{name}>".encode(), close):
            return None
        return Found(end, close) if self._goes(_decode(text[end:close]), rank, sure) else None

    def _labelled_value(self, text: bytes, start: int, end: int, sure: bool) -> Found | None:
        _, rank, _ = self._name_at(text, start, end)
        if rank <= Rank.BARE_KEY:
            return None
        if _OPENING.match(text, end):
            return self._quoted(text, end, rank, sure)
        return self._bare(_LINE, text, end, rank, sure)

    def _value_then_label(self, text: bytes, start: int, end: int, sure: bool) -> Found | None:
        label = max(text.rfind(b'"', start, end), text.rfind(b"'", start, end))
        _, rank, _ = self._name_at(text, label, end)
        return self._quoted(text, _skip(_BLANK, text, text.index(b":", start) + 1), rank, sure)

    def _tuple(self, text: bytes, start: int, end: int, sure: bool) -> Found | None:
        opening = _OPENING.search(text, start, end)
        _, rank, _ = self._name_at(text, opening.end() if opening else start, end)
        value = _OPENING.match(text, end)
        if value is None or rank <= Rank.BARE_KEY:
            return None
        # ("password", "email") lists fields.
        if is_plain_word(_peek(_WORD, text, value.end())) and not _SCHEME.match(
            _peek(_LINE, text, value.end())
        ):
            return None
        return self._quoted(text, end, rank, sure)


def _decode(data: bytes) -> str:
    return data.decode(errors="ignore")


def _skip(pattern: re.Pattern[bytes], text: bytes, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at


def _peek(pattern: re.Pattern[bytes], text: bytes, at: int) -> str:
    match = pattern.match(text, at, at + _WINDOW)
    return _decode(match[0]) if match else ""


def _closing(text: bytes, opening: re.Match[bytes], limit: int) -> int:
    """Where a quoted value ends: at its closing quote, or failing that with its line."""
    escapes, quote = len(opening[1]), opening[2]
    if len(quote) == 3:
        end = text.find(quote, opening.end(), limit)
        return end if end >= 0 else min(limit, len(text))
    for mark in _QUOTE_OR_NEWLINE.finditer(text, opening.end(), limit):
        if mark[2] is None:
            return mark.start()
        # Each level of nesting doubles the backslashes and adds one.
        if mark[2] == quote and len(mark[1]) % (2 * escapes + 2) == escapes:
            return mark.end() - escapes - 1
    return min(limit, len(text))


def _literal(text: bytes, at: int, rank: Rank, quote: bytes) -> Found | None:
    """A number, list or object under a quoted name. It becomes a string, so JSON stays JSON."""
    if rank < Rank.LIKELY:
        return None
    if text[at : at + 1] in (b"[", b"{"):
        if text[at + 1 : at + 2] in (b"]", b"}") or text.startswith(_MASK, at):
            return None
        return Found(at, _container_end(text, at), quote + _MASK + quote)
    value = _peek(_SCALAR, text, at)
    if value.isdigit() or looks_random(value):
        return Found(at, _skip(_SCALAR, text, at), quote + _MASK + quote)
    return None


def _container_end(text: bytes, at: int) -> int:
    depth = 0
    while mark := _STRUCTURE.search(text, at):
        at = mark.end()
        if opening := _OPENING.match(text, mark.start()):
            at = _closing(text, opening, len(text)) + len(opening[0])
        elif mark[0] in b"[{":
            depth += 1
        elif (depth := depth - 1) == 0:
            return at
    return len(text)


def _block(text: bytes, at: int, indent: int) -> Found | None:
    """A YAML block scalar: the following lines that are indented further than its name."""
    start = end = 0
    while (line := _INDENTED_LINE.match(text, at)) and (len(line[1]) > indent or not line[2]):
        at = line.end()
        if line[2]:
            start, end = start or line.start(2), at
    return Found(start, end) if start else None
