"""Copies any Python value into JSON's types, at a cost that is bounded by what is kept."""

import array
import datetime
import decimal
import enum
import itertools
import json
import math
import os
import sys
import uuid
from collections import deque
from collections.abc import Iterable, Mapping, Reversible, Set
from typing import Any

from roundabout._types.digest import Digester
from roundabout._types.fields import hidden_fields, is_pydantic_model, shown_fields
from roundabout._types.signals import reraise_if_from_handler

# The sidecar refuses a larger result or checkpoint.
MAX_WHOLE_BYTES = 768 << 10
# The sidecar redacts and then cuts, so that no cut exposes half a secret. We cut only what would
# not fit in a message, and keep far more than it will, so that our cut is never the one stored.
MAX_JSON_BYTES = 15 << 20
_KEPT_CHARS = 256 << 10
# More than a result can hold, and as many as the sidecar parses.
_MAX_ITEMS = 400_000
_MAX_DEPTH = 64
# Python neither prints nor parses integers of more than 4,300 digits.
_MAX_INT_BITS = 14_000

# What is kept of a value that is too large: in all, and at each end of a container.
_CUT_CHARS = 2 << 20
_CUT_ITEMS = 20_000
_KEPT_ITEMS = 256
_SHORT_CHARS = 256

_COLLECTIONS = (list, tuple, Set, deque, array.array)
_BINARY = bytes | bytearray | memoryview
_ESCAPES = {0xDC00 + byte: f"\\x{byte:02x}" for byte in range(128, 256)}

encode = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


class TooLarge(Exception):
    """The value cannot be sent whole."""


def describe(value: object) -> str:
    if type(value) is str:
        return value
    try:
        return str.__str__(value if isinstance(value, str) else str(value))
    except Exception as error:
        return _unprintable(value, error)


def well_formed(text: str) -> str:
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def cut(text: Any, digester: Digester | None = None) -> str:
    """The head and tail of a long string or of bytes."""
    excess = len(text) - 2 * _KEPT_CHARS
    if excess <= 0:
        return _decoded(text)
    head, tail = _decoded(text[:_KEPT_CHARS]), _decoded(text[-_KEPT_CHARS:])
    return f"{head}[{excess} {_unit(text)} cut, {(digester or Digester()).digest(text)}]{tail}"


def _unit(text: object) -> str:
    return "characters" if isinstance(text, str) else "bytes"


def _decoded(text: Any) -> str:
    # Bytes go as text rather than base64, so that the sidecar can see secrets in them.
    if isinstance(text, str):
        return text
    # The same as "backslashreplace", which makes an exception object for each byte.
    return str(text, "utf-8", "surrogateescape").translate(_ESCAPES)


def _unprintable(value: object, error: Exception) -> str:
    reraise_if_from_handler(error)
    return f"<unprintable {type(value).__name__}>"


class Simplifier:
    """Copies one value whole. Raises TooLarge as soon as it is clear that it would not fit."""

    __slots__ = ("_chars_left", "_digester", "_items_left", "_path")

    def __init__(self, chars: int = MAX_JSON_BYTES, items: int = _MAX_ITEMS) -> None:
        self._chars_left = chars
        self._items_left = items
        self._path: list[int] = []
        self._digester: Digester | None = None

    def simplify(self, value: Any) -> object:
        kind = type(value)
        if kind is str:
            self._chars_left -= len(value)
            if self._chars_left < 0:
                raise TooLarge
            return value
        if value is None or kind is bool:
            return value
        if kind is int:
            if (bits := value.bit_length()) > _MAX_INT_BITS:
                return self.simplify(hex(value))
            if bits > 64:
                self._spend(chars=bits // 4)
            return value
        if kind is float:
            return value if math.isfinite(value) else encode(value)
        if id(value) in self._path:
            return "<cycle>"
        try:
            if kind is dict or kind is list:
                return self._container(value, value)
            return self._object(value)
        except TooLarge:
            raise
        except Exception as error:
            return _unprintable(value, error)

    def _object(self, value: Any) -> object:
        if isinstance(value, enum.Enum):
            return self.simplify(value.value)
        if isinstance(value, _BINARY):
            view = memoryview(value)
            return self._text(view.cast("B") if view.c_contiguous and view else bytes(view))
        if isinstance(value, (Mapping, *_COLLECTIONS)):
            return self._container(value, value)
        if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.generic | numpy.ndarray):
            return self._array(value)
        if is_pydantic_model(value):
            return self._model(value)
        if (fields := shown_fields(value)) is not None:
            return self._container(value, fields)
        if hasattr(type(value), "model_dump") and isinstance(
            dumped := value.model_dump(), dict | list
        ):
            return self._container(value, dumped)
        return self.simplify(_scalar(value))

    def _text(self, data: Any) -> object:
        if len(data) > self._chars_left:
            raise TooLarge
        try:
            text = str(data, "utf-8")
        except UnicodeDecodeError:
            # Escaping is slow, and makes up to five bytes of each.
            if len(data) > MAX_WHOLE_BYTES:
                raise TooLarge from None
            text = _decoded(data)
        return self.simplify(text)

    def _array(self, value: Any) -> object:
        if value.ndim and self._is_too_large(value):
            return self._large_array(value)
        if value.dtype.kind in "mM":
            value = value.astype(str)
        elif value.dtype.char in "gG":  # Python has no long double.
            value = value.astype(float if value.dtype.kind == "f" else complex)
        plain = value.tolist()
        return self._container(value, plain) if value.ndim else self.simplify(plain)

    def _is_too_large(self, value: Any) -> bool:
        cells = math.prod(max(1, length) for length in value.shape)
        return bool(cells > self._items_left or value.nbytes > 8 * self._chars_left)

    def _large_array(self, value: Any) -> str:
        raise TooLarge

    def _model(self, model: Any) -> object:
        # Dumped rather than read, since a model's own serializers may mask secrets.
        hidden = Simplifier(items=self._items_left)._hidden_within(model)
        return self._dumped(model, _dump(model, hidden))

    def _dumped(self, model: object, dumped: object) -> object:
        if isinstance(dumped, dict | list):
            return self._container(model, dumped)
        return self.simplify(dumped)

    def _hidden_within(self, value: Any, depth: int = 0) -> dict[Any, Any]:
        """The fields to leave out at any depth, in the form of model_dump()'s `exclude`."""
        hidden: dict[Any, Any] = {}
        members: Iterable[tuple[Any, Any]]
        if depth >= _MAX_DEPTH or isinstance(value, str | int | float | bytes | None):
            return hidden
        if getattr(type(value), "__pydantic_root_model__", False):
            return self._hidden_within(value.root, depth + 1)
        if isinstance(value, (dict, *_COLLECTIONS)):
            members = value.items() if isinstance(value, dict) else enumerate(value)
        elif (fields := shown_fields(value)) is not None:
            hidden = dict.fromkeys(hidden_fields(type(value)), True)
            value, members = fields, fields.items()
        else:
            return hidden
        self._spend(items=len(value))
        for key, member in members:
            if within := self._hidden_within(member, depth + 1):
                hidden[key] = within
        return hidden

    def _container(self, source: object, items: Any) -> object:
        if len(self._path) >= _MAX_DEPTH:
            return f"<too deep {self._digest(items)}".rstrip() + ">"
        self._spend(items=len(items))
        self._path.append(id(source))
        simplify = self.simplify
        try:
            if type(items) is not dict and not isinstance(items, Mapping):
                return [simplify(item) for item in items]
            copy = {}
            for key, item in list(items.items()):
                short = type(key) is str and key.isascii() and len(key) <= _SHORT_CHARS
                name = key if short else self._key(key)
                while name in copy:
                    name += "_"
                copy[name] = simplify(item)
            return copy
        finally:
            self._path.pop()

    def _key(self, key: object) -> str:
        simple = self.simplify(key)
        return well_formed(simple if isinstance(simple, str) else encode(simple))

    def _spend(self, chars: int = 0, items: int = 0) -> None:
        self._chars_left -= chars
        self._items_left -= items
        if self._chars_left < 0 or self._items_left < 0:
            raise TooLarge

    def _digest(self, value: object) -> str:
        self._digester = self._digester or Digester()
        return self._digester.digest(value)


class Cutter(Simplifier):
    """Copies the ends of a value's long parts. The sidecar finds secrets by the keys it keeps."""

    __slots__ = ()

    def __init__(self) -> None:
        super().__init__(_CUT_CHARS, _CUT_ITEMS)
        self._digester = Digester()

    def simplify(self, value: Any) -> object:
        return self._text(value) if type(value) is str else super().simplify(value)

    def _text(self, data: Any) -> object:
        if self._chars_left < 0 and len(data) > _SHORT_CHARS:
            return self._omitted(f"{len(data)} {_unit(data)}", data)
        text = cut(data, self._digester)
        self._chars_left -= len(text)
        return text

    def _large_array(self, value: Any) -> str:
        return self._omitted(f"{value.dtype} array of shape {value.shape}", value)

    def _model(self, model: Any) -> object:
        hidden: dict[str, Any] = dict.fromkeys(hidden_fields(type(model)), True)
        omitted = {}
        for name, field in (shown_fields(model) or {}).items():
            measure = Simplifier(items=self._items_left)
            try:
                if within := measure._hidden_within(field):
                    hidden[name] = within
            except TooLarge:
                hidden[name], omitted[name] = True, self._omitted(type(field).__name__, field)
        if getattr(model, "__pydantic_root_model__", False):
            return omitted.get("root") or self._dumped(model, _dump(model, hidden.get("root")))
        dumped = _dump(model, hidden)
        return self._dumped(model, dumped | omitted if isinstance(dumped, dict) else dumped)

    def _container(self, source: object, items: Any) -> object:
        if self._items_left < 0 or self._chars_left < 0:
            return self._omitted(f"{len(items)} items", items)
        if (excess := len(items) - 2 * _KEPT_ITEMS) > 0:
            marker = self._omitted(f"{excess} items", items)
            members = items.items() if isinstance(items, Mapping) else items
            head = list(itertools.islice(members, _KEPT_ITEMS))
            backwards = reversed(members) if isinstance(members, Reversible) else ()
            tail = list(itertools.islice(backwards, _KEPT_ITEMS))[::-1]
            if isinstance(items, Mapping):
                items = dict([*head, ("…", marker), *tail])
            else:
                items = [*head, marker, *tail]
        return super()._container(source, items)

    def _spend(self, chars: int = 0, items: int = 0) -> None:
        self._chars_left -= chars
        self._items_left -= items

    def _omitted(self, what: str, value: object) -> str:
        return f"[{what} cut, {self._digest(value)}]"


def _dump(model: Any, hidden: object) -> object:
    return model.model_dump(exclude=hidden) if hidden else model.model_dump()


def _scalar(value: Any) -> str | int | float:
    if isinstance(value, str | decimal.Decimal | uuid.UUID | os.PathLike):
        return describe(value)
    if isinstance(value, int):
        return int.__int__(value)
    if isinstance(value, float):
        return float.__float__(value)
    if isinstance(value, datetime.date | datetime.time):
        return describe(value.isoformat())
    return describe(repr(value))
