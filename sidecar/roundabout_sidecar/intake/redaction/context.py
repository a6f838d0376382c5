"""Finds the value that follows a sensitive name in free text.

RE2 finds the names. Whether to redact a value is decided from a short window of it, and only a
redacted value is read to its end, so the work stays linear.
"""

import re
from collections.abc import Callable
from functools import partial

from roundabout_sidecar.intake.redaction.extents import (
    OPENING,
    Found,
    closing,
    container_end,
    yaml_block,
)
from roundabout_sidecar.intake.redaction.names import (
    MASK,
    Names,
    Rank,
    is_placeholder,
    looks_random,
    words_of,
)
from roundabout_sidecar.intake.redaction.shapes import GAP, QUOTE, SPACE

_WINDOW = 200
_MASK = MASK.encode()
_AFTER_VALUE = ",;) \t"
_WHITE_ESCAPES = (b"\\n", b"\\r", b"\\t")


# Takes the text, the span of an RE2 match, and whether to redact only high-confidence secrets.
Reader = Callable[[bytes, int, int, bool], Found | None]

_NAME = re.compile(rb"[\w.-]+")
_SEPARATOR = re.compile(rb"""(\\*+["'])?(?:\]|\*\*)?([ \t]*+)(?:\\+t)*+(=>|:=|[:=])""")
_BLANK = re.compile(rb"(?:[ \t]++|\\++t)*+")
_WHITE = re.compile(rb"(?:\s++|\\++[nrt])*+")
_WORD = re.compile(rb"""(?:[^\s"'`\\]++|\\(?![nrt"'\\]))*+""")
_QUERY_VALUE = re.compile(rb"""[^\s"'`\\&#<>]*+""")
_SETTING = re.compile(rb"""[^\r\n"'\\;]*+""")
_LINE = re.compile(rb"""(?:[^\r\n"'\\]++|\\(?![nr"'\\])|(?<==)"[^"\r\n]{0,4096}+"|'(?=\w))*+""")
_SCALAR = re.compile(rb"[\w.+-]*+")
_LINE_START = re.compile(rb"(?:\A|\n|\\n)([ \t]*+(?:[-<>+] )?)\Z")
_BLOCK_MARK = re.compile(rb"[|>][+-]?[ \t]*+\r?(?=\n|\\+n)")
_SCHEME = re.compile(r"(?i:bearer|basic|token|digest|negotiate) +")

_KEYWORD = re.compile(
    r"(?i:none|null|nil|undefined|true|false|yes|no|on|off|0|1|str|string|bytes|int|bool|any|text"
    r"|secretstr|optional|required|lambda|await|new|not)"
)
_EXPRESSION = re.compile(r"[(\[{=<]|[A-Za-z_][A-Za-z_.]*(?:64\w*|256)?[(\[]")
_ATTRIBUTE = re.compile(r"[A-Za-z_]+(?:\.[A-Za-z_]+)+[,;:)]*$")
_ARGUMENT = re.compile(r"[A-Za-z_]+[,):]+$")
_PLAIN_WORD = re.compile(r"[A-Za-z][a-z_.-]*:?$")
_LETTERS_AND_DIGITS = re.compile(r"(?=.{6})[A-Za-z]+[0-9][A-Za-z0-9!@#]*$")
_LETTER_THEN_DIGIT = re.compile(r"(?=\S{8,}$)[A-Za-z]+[0-9]")
_SENTENCE = re.compile(
    rb"(?:option|flag|argument|is|to|or|and|for)[,.]?\s|(?:[a-z]{1,16} ){3}[a-z]"
)
_TUPLE_END = re.compile(rb"""\\*+["'],?\s{0,40}[)\]]""")
_TYPE = re.compile(rb"&?[A-Za-z][\w.\[\]]{0,40}+(?: \| \w{1,16}+)? = ")
_PORT_OR_VERSION = re.compile(r"v?[0-9]{1,5}(?:\.[0-9]+)*(?:[/,]|$)")
_STRINGS = re.compile(
    rb"""[(\[]((?:(?:\s|\\++[nrt])*+(\\*+["'])[^"'\\\n]*+\2,?)++)(?:\s|\\++[nrt])*+[)\]]"""
)
_STRING = re.compile(r"""["']([^"'\\]*)\\*["']""")
_FIRST_ITEM = re.compile(rb"(?:\r?\n|\\++n)[ \t]++(?:- )?")
_FILE = re.compile(r"(?:~|\.{0,2})/[a-z_.-]+(?:/[\w.-]+)*$|[\w/.-]+\.(?:pem|key|json|txt|crt)$")


def is_plain_word(value: str) -> bool:
    return len(value) < 32 and _PLAIN_WORD.match(value) is not None


def is_high_confidence(rank: Rank, value: str) -> bool:
    if rank == Rank.CERTAIN:
        return not is_placeholder(value)
    return rank == Rank.LIKELY and looks_random(value)


def is_secret_header(name: str) -> bool:
    return name.lower().endswith(("authorization", "cookie"))


def rules(names: Names) -> list[tuple[str, str, Reader]]:
    """For each context: the rule it counts under, an RE2 pattern, and what reads a match."""
    name = rf"[\w.-]*{names.stems}(?:[A-Z0-9_.-][\w.-]*)?"
    value = rf"{QUOTE}?[Vv]alue{QUOTE}?{SPACE}*"
    label = rf"{QUOTE}?(?i:name|key|title){QUOTE}?:{SPACE}*"
    contexts = [
        (
            "name",
            rf"{name}(?:{QUOTE}?\]?|\*\*){SPACE}*(?:=>|:=|:\*\* |[:=])",
            _Candidate.assignment,
        ),
        ("name", rf"--{name}(?:{SPACE}+|{QUOTE},{GAP}*)", _Candidate.flag),
        ("name", rf"<{name}>", _Candidate.element),
        ("name", rf"{name}{SPACE}+{QUOTE}?[\w+/~-]{{16}}", _Candidate.word),
        ("pair", rf"{name}(?:{QUOTE},?|,|\r?\n|\\+[rn]){GAP}*{value}[:=]{SPACE}*", _Candidate.pair),
        ("pair", rf"[(\[]{GAP}*b?{QUOTE}{name}{QUOTE},{GAP}*", _Candidate.header_tuple),
        (
            "pair",
            rf"""{value}:{SPACE}*{QUOTE}[^"'\n]*{QUOTE},{GAP}*{label}{QUOTE}{name}""",
            _Candidate.reversed_pair,
        ),
    ]
    return [(rule, pattern, partial(_read, names, read)) for rule, pattern, read in contexts]


def _read(
    names: Names,
    read: Callable[["_Candidate"], Found | None],
    text: bytes,
    start: int,
    end: int,
    high_confidence_only: bool,
) -> Found | None:
    return read(_Candidate(names, text, start, end, high_confidence_only))


class _Candidate:
    """One place where a name that may be sensitive stands before a value."""

    def __init__(
        self, names: Names, text: bytes, start: int, end: int, high_confidence_only: bool
    ) -> None:
        self._names = names
        self._text = text
        self._start = start
        self._end = end
        self._high_confidence_only = high_confidence_only
        self._name = ""
        self._rank = Rank.HARMLESS

    def assignment(self) -> Found | None:
        text, end = self._text, self._end
        name_end = self._read_name(self._start)
        separator = _SEPARATOR.match(text, name_end) if self._rank else None
        if separator is None or text[end : end + 1] in (b"=", b":"):
            return None
        quote, padding, sign = separator.groups()
        is_member = quote and sign == b":" and b"]" not in separator[0]
        at = _skip(_WHITE if is_member else _BLANK, text, end)
        is_setting = sign == b"=" and not padding and at == end
        if (
            is_setting
            and self._rank == Rank.POSSIBLE
            and self._name.isupper()
            and not self._high_confidence_only
        ):
            self._rank = Rank.LIKELY
        if opening := OPENING.match(text, at):
            # In `input("Password: ")` the quote closes a string rather than opens one.
            closes = not quote and text[opening.end() : opening.end() + 1] in b"),; \r\n"
            return None if closes else self._quoted(at)
        if is_member:
            return None if self._high_confidence_only else _literal(text, at, self._rank, quote)
        if found := self._strings(at):
            return found
        if sign == b":" and is_secret_header(self._name):
            return self._header(at)
        if is_setting:
            return self._setting(at)
        return self._line(at, sign) if padding or sign != b"=" else None

    def flag(self) -> Found | None:
        self._read_name(self._start)
        if OPENING.match(self._text, self._end):
            return self._quoted(self._end)
        if self._text.startswith(b"-", self._end) or _SENTENCE.match(self._text, self._end):
            return None
        return self._bare(_WORD, self._end)

    def element(self) -> Found | None:
        self._read_name(self._start)
        close = self._text.find(b"<", self._end)
        if close < 0 or not self._text.startswith(f"</{self._name}>".encode(), close):
            return None
        return (
            Found(self._end, close)
            if self._should_redact(_decode(self._text[self._end : close]))
            else None
        )

    def word(self) -> Found | None:
        """`ENV API_KEY value`: this resembles prose, so only a random-looking value is redacted."""
        at = _skip(_BLANK, self._text, self._read_name(self._start))
        opening = OPENING.match(self._text, at)
        start = opening.end() if opening else at
        value = _peek(_WORD, self._text, start)
        # `cp -r auth /tmp/x7k2p9` names folders.
        lowest = (
            Rank.CERTAIN
            if self._high_confidence_only or "/" in value or "." in value
            else Rank.LIKELY
        )
        return self._bare(_WORD, start) if self._rank >= lowest and looks_random(value) else None

    def pair(self) -> Found | None:
        self._read_name(self._start)
        if OPENING.match(self._text, self._end):
            return self._quoted(self._end)
        return self._bare(_LINE, self._end)

    def reversed_pair(self) -> Found | None:
        text = self._text
        self._read_name(max(text.rfind(quote, self._start, self._end) for quote in (b'"', b"'")))
        return self._quoted(_skip(_BLANK, text, text.index(b":", self._start) + 1))

    def header_tuple(self) -> Found | None:
        text = self._text
        label = OPENING.search(text, self._start, self._end)
        opening = OPENING.match(text, self._end)
        if label is None or opening is None:
            return None
        self._read_name(label.end())
        close = closing(text, opening, opening.end() + _WINDOW)
        value = _decode(text[opening.end() : close])
        if close < opening.end() + _WINDOW and not _TUPLE_END.match(text, close):
            return None
        # ("password", "email") lists fields, and ("auth", "0001_initial") is no header.
        is_header = is_secret_header(self._name) or is_high_confidence(self._rank, value)
        is_header = is_header or _LETTERS_AND_DIGITS.match(value) is not None
        return self._quoted(self._end) if is_header and not is_plain_word(value) else None

    def _read_name(self, at: int) -> int:
        match = _NAME.search(self._text, at, self._end)
        if match is None:
            return self._end
        after_escape = self._text[match.start() - 1 : match.start() + 1] in _WHITE_ESCAPES
        self._name = match[0][after_escape:].decode()
        self._rank = self._names.rank(self._name)
        return match.end()

    def _should_redact(self, value: str) -> bool:
        if self._high_confidence_only:
            suspect = is_high_confidence(self._rank, value)
        elif self._rank == Rank.POSSIBLE and _LETTERS_AND_DIGITS.match(value):
            suspect = True
        else:
            suspect = self._rank >= Rank.LIKELY or (bool(self._rank) and looks_random(value))
        if not suspect or is_placeholder(value) or _FILE.match(value):
            return False
        if (scheme := _SCHEME.match(value)) and is_placeholder(value[scheme.end() :]):
            return False
        # password=password and "--token TOKEN" only say the name again.
        return value.lower() not in (self._name.lower().lstrip("-"), *words_of(self._name))

    def _is_variable(self, word: str) -> bool:
        """self.token, or the last word of `login(password=db_password)`."""
        if _ATTRIBUTE.match(word):
            return True
        if not _ARGUMENT.match(word):
            return False
        return self._rank < Rank.CERTAIN or "_" in word or self._names.rank(word) > Rank.HARMLESS

    def _quoted(self, at: int) -> Found | None:
        text = self._text
        opening = OPENING.match(text, at)
        if opening is None:
            return None
        start = opening.end()
        value = _decode(text[start : closing(text, opening, start + _WINDOW)])
        if not self._should_redact(value) or (self._rank < Rank.CERTAIN and len(value) < 4):
            return None
        return Found(start, closing(text, opening, len(text)))

    def _bare(self, extent: re.Pattern[bytes], at: int) -> Found | None:
        value = _peek(extent, self._text, at).rstrip(_AFTER_VALUE)
        if _KEYWORD.fullmatch(value) or _EXPRESSION.match(value) or not self._should_redact(value):
            return None
        whole = self._text[at : _skip(extent, self._text, at)]
        return Found(at, at + len(whole.rstrip(_AFTER_VALUE.encode())))

    def _strings(self, at: int) -> Found | None:
        """auth=("bob", "hunter2"), but not a list of names."""
        strings = self._rank >= Rank.LIKELY and _STRINGS.match(self._text, at, at + 5 * _WINDOW)
        if not strings:
            return None
        values = _STRING.findall(_decode(strings[1]))
        is_secret = any(self._should_redact(each) and _has_noise(each) for each in values)
        return Found(*strings.span(1)) if is_secret else None

    def _header(self, at: int) -> Found | None:
        value = _peek(_LINE, self._text, at)
        if not _SCHEME.match(value) and is_plain_word(value.partition(" ")[0]):
            return None
        return self._bare(_LINE, at)

    def _setting(self, at: int) -> Found | None:
        """name=value: a URL's query, a connection string, a variable, a flag or a call."""
        before = self._text[self._start - 1 : self._start]
        if before in (b"?", b"&"):
            self._rank = max(self._rank, Rank.POSSIBLE)
            return self._bare(_QUERY_VALUE, at)
        if before == b";":
            return self._bare(_SETTING, at)
        may_be_code = not self._name.isupper() and not self._name.startswith("-")
        if may_be_code and self._is_variable(_peek(_WORD, self._text, at)):
            return None
        return self._bare(_WORD, at)

    def _line(self, at: int, sign: bytes) -> Found | None:
        """`name: value` or `name = value`: YAML or INI, unless it is code or a sentence."""
        text, rank = self._text, self._rank
        indent = _LINE_START.search(text[max(0, self._start - _WINDOW) : self._start])
        line_start = indent is not None
        if indent and (mark := _BLOCK_MARK.match(text, at)):
            wanted = rank >= (Rank.CERTAIN if self._high_confidence_only else Rank.LIKELY)
            return yaml_block(text, mark.end(), len(indent[1])) if wanted else None
        if indent and rank >= Rank.LIKELY and (item := _FIRST_ITEM.match(text, at)):
            value = _peek(_WORD, text, item.end())
            if looks_random(value) and self._should_redact(value):
                return yaml_block(text, at + text.startswith(b"\r", at), len(indent[1]))
        if sign == b":" and (hint := _TYPE.match(text, at)) and OPENING.match(text, hint.end()):
            return self._quoted(hint.end())
        word = _peek(_WORD, text, at)
        # http://auth:8080 and acme/auth:1.2 name a host and an image.
        in_path = text[self._start - 1 : self._start] == b"/"
        if in_path and rank < Rank.CERTAIN and _PORT_OR_VERSION.match(word):
            return None
        if _KEYWORD.fullmatch(word.rstrip(_AFTER_VALUE + ":")) or self._is_variable(word):
            return None
        if is_plain_word(word) or (word.isdigit() and rank < Rank.CERTAIN):
            alone = _peek(_LINE, text, at).partition(" #")[0].rstrip() == word
            if sign != b":":
                is_setting = alone and line_start and rank == Rank.CERTAIN and "_" not in word
            elif rank == Rank.CERTAIN:
                is_setting = alone or (
                    line_start and word.islower() and not self._high_confidence_only
                )
            else:
                is_setting = alone and line_start
            if not is_setting:
                return None
        return self._bare(_LINE if line_start else _WORD, at)


def _has_noise(value: str) -> bool:
    return looks_random(value) or _LETTER_THEN_DIGIT.match(value) is not None


def _decode(data: bytes) -> str:
    return data.decode(errors="ignore")


def _skip(pattern: re.Pattern[bytes], text: bytes, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at


def _peek(pattern: re.Pattern[bytes], text: bytes, at: int) -> str:
    match = pattern.match(text, at, at + _WINDOW)
    return _decode(match[0]) if match else ""


def _literal(text: bytes, at: int, rank: Rank, quote: bytes) -> Found | None:
    """A number, list or object under a quoted name. It becomes a string, so JSON stays JSON."""
    if rank < Rank.LIKELY:
        return None
    if text[at : at + 1] in (b"[", b"{"):
        if text[at + 1 : at + 2] in (b"]", b"}") or text.startswith(_MASK, at):
            return None
        return Found(at, container_end(text, at), quote + _MASK + quote)
    value = _peek(_SCALAR, text, at)
    if value.isdigit() or looks_random(value):
        return Found(at, _skip(_SCALAR, text, at), quote + _MASK + quote)
    return None
