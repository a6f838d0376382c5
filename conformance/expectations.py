"""Compares what a client did with what a scenario expects."""

import json
from typing import Any

Json = dict[str, Any]


class Failure(Exception):
    """The client did not do what the scenario says."""


def expand(items: list[Json]) -> list[Json]:
    """Writes out each item that has `times`, with {n} in its text counting from 1."""
    expanded = []
    for item in items:
        text = json.dumps({key: value for key, value in item.items() if key != "times"})
        for n in range(1, item.get("times", 1) + 1):
            expanded.append(json.loads(text.replace("{n}", str(n)), object_hook=_repeat))
    return expanded


def _repeat(value: Json) -> Any:
    return value["$repeat"] * value["count"] if "$repeat" in value else value


def untag(value: Json) -> Any:
    """An object_hook that reads {"$int": digits} as the integer."""
    return int(value["$int"]) if value.keys() == {"$int"} else value


def matches(found: Json, expected: Json) -> bool:
    """Only the expected keys count. null stands for a key that is absent."""
    return all(_same(found.get(key), value) for key, value in expected.items())


def _same(found: Any, expected: Any) -> bool:
    if isinstance(expected, dict):
        if "$contains" in expected:
            return expected["$contains"] in json.dumps(found, ensure_ascii=False)
        if "$any" in expected:
            return any(_same(found, each) for each in expected["$any"])
        if "$has" in expected:
            return isinstance(found, dict) and matches(found, expected["$has"])
        keys_agree = isinstance(found, dict) and found.keys() == expected.keys()
        return keys_agree and matches(found, expected)
    if isinstance(expected, list):
        lengths_agree = isinstance(found, list) and len(found) == len(expected)
        return lengths_agree and all(map(_same, found, expected))
    # To Python, True is 1.
    return bool(found == expected) and isinstance(found, bool) == isinstance(expected, bool)


def require(what: str, found: Json, expected: Json) -> None:
    if not matches(found, expected):
        wrong = [key for key in expected if not _same(found.get(key), expected[key])]
        lines = [f"{key} is {brief(found.get(key))}, not {brief(expected[key])}" for key in wrong]
        raise Failure("\n".join([f"{what}: {brief(found, 900)}", *lines]))


def require_all(what: str, found: list[Json], expected: list[Json]) -> None:
    for number, (each, wanted) in enumerate(zip(found, expected, strict=False), 1):
        require(f"{what}, number {number}", each, wanted)
    if len(found) > len(expected):
        raise Failure(f"{what} go on with {brief(found[len(expected)], 900)}")
    if len(found) < len(expected):
        raise Failure(f"{what} stop short of {brief(expected[len(found)])}")


def brief(value: object, most: int = 300) -> str:
    text = json.dumps(value)
    return text if len(text) <= most else f"{text[:most]}... ({len(text):,} characters)"
