"""Policy's [[rules]]: which of them a call matches, in time linear in its arguments."""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import re2  # type: ignore[import-untyped]

from roundabout_sidecar.core.admitted import RuleMatch
from roundabout_sidecar.core.policy import CallRule
from roundabout_sidecar.errors import SetupError
from roundabout_sidecar.intake import arguments

_STRICTEST_FIRST = ("deny", "person", "supervisor")
_UNREADABLE = "its arguments were cut or could not be read, so they count as a match"
# A tool may expand or trim these, or take them for a URL or a Windows path.
_UNCERTAIN_PATH = re.compile(r"\A(?:[~$\s]|[A-Za-z][A-Za-z0-9+.-]{0,31}:)|[\\\x00]|\s\Z")

# Takes the parsed arguments. Returns None if they pass, or else any detail for the reason.
_Condition = Callable[[Any], str | None]


class _Compiled(NamedTuple):
    source: CallRule
    label: str
    effect: str
    condition: _Condition | None


class RuleSet:
    def __init__(self, rules: Sequence[CallRule]) -> None:
        """Raises SetupError, naming the key at fault."""
        compiled: dict[str, _Compiled] = {}
        for index, rule in enumerate(rules):
            each = _compile(rule, f"rules[{index}]")
            if compiled.setdefault(each.label, each) is not each:
                raise SetupError(f"rules[{index}].name: an earlier rule has this name")
        self._rules = sorted(compiled.values(), key=lambda it: _STRICTEST_FIRST.index(it.effect))

    def match(self, tool: str, args_json: str) -> RuleMatch | None:
        """The strictest rule that matches, and of those the first. A model call has no tool."""
        parsed = None
        for rule in self._rules if tool else ():
            if not rule.source.covers(tool):
                continue
            detail: str | None = ""
            try:
                if rule.condition:
                    parsed = arguments.parse(args_json) if parsed is None else parsed
                    detail = rule.condition(parsed)
            except arguments.Unreadable:
                detail = _UNREADABLE
            if detail is not None:
                reason = rule.source.reason or f"it matches {rule.label} in policy"
                return RuleMatch(
                    rule.label, rule.effect, f"{reason} ({detail})" if detail else reason
                )
        return None


def _compile(rule: CallRule, key: str) -> _Compiled:
    if rule.deny == bool(rule.approval):
        raise SetupError(f"{key}: needs either deny = true or approval, and not both")
    for index, glob in enumerate(rule.tools):
        # Every SDK must read a glob alike, and "Bash|Edit" would silently match nothing.
        if not glob or "[" in glob or "|" in glob:
            raise SetupError(f"{key}.tools[{index}]: must be one name, with only * and ? as globs")
    names = [name.split(".") for name in rule.arguments or ()]
    for index, keys in enumerate(names):
        if not all(keys) or any(mark in each for each in keys for mark in "*["):
            raise SetupError(f"{key}.arguments[{index}]: must be a name, or names joined by dots")
    if rule.relative_to is not None and not rule.outside:
        raise SetupError(f"{key}.relative_to: needs outside")
    condition: _Condition | None = None
    if rule.matches is not None:
        if rule.outside:
            raise SetupError(f"{key}: takes matches or outside, not both; write a rule for each")
        condition = _Pattern(rule.matches, names, key)
    elif rule.outside:
        condition = _Folders(rule.outside, rule.relative_to, names, key)
    elif names:
        raise SetupError(f"{key}.arguments: needs matches or outside")
    label = f"rules.{rule.name}" if rule.name else key
    return _Compiled(rule, label, rule.approval or "deny", condition)


class _Pattern:
    def __init__(self, pattern: str, names: list[list[str]], key: str) -> None:
        options = re2.Options()
        # A command may go on over several lines.
        options.dot_nl, options.never_capture, options.log_errors = True, True, False
        try:
            self._search = re2.compile(pattern.encode(), options).search
        except re2.error as error:
            reason = error.args[0].decode(errors="replace")
            raise SetupError(f"{key}.matches: not a valid RE2 pattern: {reason}") from None
        # In a double-quoted TOML string, \b is a backspace.
        if "\b" in pattern:
            raise SetupError(f"{key}.matches: holds a backspace; put the pattern in single quotes")
        if self._search(b"") and self._search(b"\x00"):
            raise SetupError(f"{key}.matches: matches empty text; leave it out to match every call")
        self._names = names

    def __call__(self, parsed: Any) -> str | None:
        found = any(self._search(text.encode(errors="replace")) for text in self._texts(parsed))
        return "" if found else None

    def _texts(self, parsed: Any) -> Iterator[str]:
        if not self._names:
            yield from arguments.texts(parsed, with_keys=False)
            return
        picked = [value for keys in self._names for value in arguments.pick(parsed, keys)]
        for value in picked:
            yield from arguments.texts(value)
        if sum(value is not None for value in picked) > 1:
            # A program and its argv may be two arguments.
            yield arguments.command_line(picked)


class _Folders:
    def __init__(
        self, folders: Sequence[str], base: str | None, names: list[list[str]], key: str
    ) -> None:
        if not names:
            raise SetupError(f"{key}.outside: needs arguments, to name those that hold paths")
        given = {f"outside[{index}]": folder for index, folder in enumerate(folders)}
        for name, folder in (given | {"relative_to": "/" if base is None else base}).items():
            if not folder.startswith("/") or "*" in folder or _UNCERTAIN_PATH.search(folder):
                raise SetupError(f"{key}.{name}: must be a folder's absolute path, with no glob")
        self._prefixes = tuple(map(_as_prefix, folders))
        self._shown = " or ".join(folders)
        self._base = base
        self._names = names

    def __call__(self, parsed: Any) -> str | None:
        any_given = False
        for keys in self._names:
            picked = list(arguments.pick(parsed, keys))
            if all(value is None for value in picked):
                continue
            any_given = True
            for value in picked:
                for path in value if isinstance(value, list) and value else [value]:
                    if fault := self._fault(path):
                        return f"{'.'.join(keys)} {fault}"
        return None if any_given else f"it has no {' or '.join(map('.'.join, self._names))}"

    def _fault(self, path: object) -> str:
        if not (isinstance(path, str) and arguments.whole(path)):
            return "is not a path"
        if _UNCERTAIN_PATH.search(path) or not (self._base or path.startswith("/")):
            return f"must be a plain absolute path in {self._shown}"
        is_inside = _as_prefix(posixpath.join(self._base or "/", path)).startswith(self._prefixes)
        return "" if is_inside else f"is outside {self._shown}"


def _as_prefix(path: str) -> str:
    """Normalised, with one slash at each end, so that /a/b is no prefix of /a/bc."""
    return posixpath.join("/", posixpath.normpath(path).lstrip("/"), "")
