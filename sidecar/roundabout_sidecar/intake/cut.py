"""Shortens text and JSON to a head and a tail."""

from typing import Any

from roundabout_sidecar.intake import jsontext

# An item of a container is dropped rather than squeezed into less than this.
_SMALLEST_SHARE = 256
_MARKER_ROOM = 48


def cut_text(data: bytes, limit: int) -> str:
    """At most `limit` bytes of UTF-8, cut between characters."""
    if len(data) <= limit:
        return data.decode()
    half = max(0, limit - _MARKER_ROOM) // 2
    head = data[:half].decode(errors="ignore")
    tail = data[len(data) - half :].decode(errors="ignore")
    dropped = len(data) - len(head.encode()) - len(tail.encode())
    return f"{head}…[{dropped} bytes cut]…{tail}"


def cut_json(data: bytes, limit: int) -> str:
    """Valid JSON of at most `limit` bytes, with as much of the structure as fits."""
    if not jsontext.exceeds_value_limit(data):
        shrunk = jsontext.encode(_shrink(jsontext.parse(data), limit))
        if len(shrunk) <= limit:
            return shrunk.decode()
    return cut_as_json_string(data, limit)


def cut_as_json_string(data: bytes, limit: int) -> str:
    return jsontext.encode(_shrink_string(data, limit)).decode()


def _size(value: Any) -> int:
    return len(jsontext.encode(value))


def _shrink(value: Any, room: int) -> Any:
    if isinstance(value, str):
        return _shrink_string(value.encode(), room)
    if _size(value) <= room:
        return value
    if isinstance(value, list):
        head, dropped, tail = _shrink_members([("", item) for item in value], room)
        marker = [f"…[{dropped} items cut]…"] if dropped else []
        return [item for _, item in head] + marker + [item for _, item in tail]
    if isinstance(value, dict):
        head, dropped, tail = _shrink_members(list(value.items()), room)
        return dict(head + ([("…", f"[{dropped} members cut]")] if dropped else []) + tail)
    return value


def _shrink_string(data: bytes, room: int) -> str:
    limit = room
    while True:
        text = cut_text(data, limit)
        size = _size(text)
        if size <= room or limit <= _MARKER_ROOM:
            return text
        # Escapes took more room than the text itself.
        limit = min(limit, len(data)) * room // size - 1


_Members = list[tuple[str, Any]]


def _shrink_members(members: _Members, room: int) -> tuple[_Members, int, _Members]:
    """Keeps members from both ends; small ones stay whole and large ones share what is left."""
    room -= _MARKER_ROOM
    sizes: dict[int, int] = {}
    promised = 0
    for turn in range(len(members)):
        index = len(members) - 1 - turn // 2 if turn % 2 else turn // 2
        key, value = members[index]
        overhead = _size(key) + 2 if key else 4
        size = _size(value)
        if promised + min(size, _SMALLEST_SHARE) + overhead > room:
            break
        room -= overhead
        promised += min(size, _SMALLEST_SHARE)
        sizes[index] = size
    kept = {}
    for done, index in enumerate(sorted(sizes, key=sizes.__getitem__)):
        key, value = members[index]
        share = min(sizes[index], room // (len(sizes) - done))
        kept[index] = key, value if share == sizes[index] else _shrink(value, share)
        room -= share
    ordered = [kept[index] for index in sorted(kept)]
    middle = (len(ordered) + 1) // 2
    return ordered[:middle], len(members) - len(ordered), ordered[middle:]
