import json

import pytest

from roundabout._types.values import to_json
from roundabout.v1.event_pb2 import Event
from roundabout_sidecar.core.policy import parse_policy
from roundabout_sidecar.errors import SetupError
from roundabout_sidecar.intake import child_process
from roundabout_sidecar.intake.intake import Intake

FORCE = r"matches = '\bgit\b.*\bpush\b.*\s(--force|-f\b)'"
COMMAND = f'arguments = ["command"]\n{FORCE}'
FOLDER = 'arguments = ["path", "edits.path"]\noutside = ["/work/app/", "/tmp"]'


def intake_of(*rules):
    return Intake(parse_policy("".join(f"[[rules]]\n{rule}\n" for rule in rules)), b"key", {})


def start(args_json, tool="sh"):
    call = {"call_id": "c", "tool": tool, "args_json": args_json}
    return Event(run_id="r", worker_id="w", progress={"tool_started": call})


def match(condition, args=None, *, text=None):
    intake = intake_of(f'tools = ["sh"]\ndeny = true\n{condition}')
    return intake.admit(start(json.dumps(args) if text is None else text)).rule


@pytest.mark.parametrize("condition", [FORCE, COMMAND])
@pytest.mark.parametrize(
    ("args", "matches"),
    [
        ({"command": "git push --force"}, True),
        ({"command": "cd a &&\ngit push \\\n\t-f origin"}, True),
        ({"command": ["git", "push", "--force"]}, True),
        ({"command": ["bash", "-lc", "git push -f"]}, True),
        ({"command": {"steps": [{"argv": ["git", "push", "-f"]}]}}, True),
        ({"command": "git \ud800 é push --force"}, True),
        ("git push --force", True),
        (["git", "push", "--force"], True),
        (["git", ["push", "--force"], {"cwd": "/"}], True),
        ([{"command": "ls"}, {"command": "git push -f"}], True),
        ({"command": "git push", "description": "not with --force"}, False),
        ({"command": ["git", "push", "-fine"]}, False),
        ({"command": "echo '[9 bytes cut]' <cycle>"}, False),
        ({"command": None}, False),
        ({}, False),
    ],
)
def test_a_pattern_finds_text_in_any_shape(condition, args, matches):
    assert bool(match(condition, args)) == matches


def test_a_pattern_sees_only_the_named_arguments():
    args = {"command": "ls", "note": "git push -f"}
    assert match(FORCE, args) and not match(COMMAND, args)
    assert match(f'arguments = ["cmd", "argv"]\n{FORCE}', {"argv": ["push", "-f"], "cmd": "git"})
    assert match('arguments = ["o.force"]\nmatches = "^true$"', {"o": {"force": True}})
    assert match('arguments = ["n"]\nmatches = "^1000$"', {"n": 1000})
    assert match("matches = '^/etc/'", {"files": {"/etc/hosts": "x"}})
    assert not match("matches = 'files'", {"files": 1})
    assert match(COMMAND, text=r'{"\u0063ommand": "git\u0020push -f"}')
    assert not match(COMMAND, text="")


def test_a_rule_sees_what_is_then_redacted_and_cut():
    intake = intake_of('tools = ["sh"]\ndeny = true\nmatches = "hunter2"')
    for args in ({"password": "hunter2"}, {"text": "a " * 50_000 + "hunter2" + " b" * 50_000}):
        admitted = intake.admit(start(json.dumps(args)))
        assert admitted.rule and "hunter2" not in str(admitted)


def cyclic():
    value = []
    value.append(value)
    return value


def nested(value, depth):
    return nested([value], depth - 1) if depth else value


@pytest.mark.parametrize("condition", [FORCE, COMMAND, 'arguments = ["command"]\noutside = ["/"]'])
def test_what_an_sdk_could_not_send_counts_as_a_match(condition):
    huge = "/" * (16 << 20)
    crowd = {**dict.fromkeys(map(str, range(300)), ""), "command": "/"}
    crowd |= {f"k{number}": huge if number == 299 else "" for number in range(300)}
    sent = [to_json({"command": each}) for each in (huge, cyclic(), object(), nested("/", 70))]
    sent += [to_json(crowd), '{"command": "git push -f", "command": "/"}']
    # As TypeScript and Go write them.
    marks = ("<too large>", "<too deep>", "<too many items>", "<7 more items>", "<unprintable>")
    sent += [json.dumps({"command": ["/", mark]}) for mark in marks]
    sent += ['{"<too many items>": null}', '"<unprintable *x.Args>"']
    for text in sent:
        assert match(condition, text=text), text[:80]


def test_only_a_cut_in_what_the_rule_reads_counts():
    assert not match(COMMAND, text=to_json({"command": "ls", "connection": object()}))
    assert "could not be read" in match(COMMAND, {"command": "ls", "n": [0] * 400_001}).reason


def test_a_pattern_that_would_backtrack_finishes():
    assert not match("matches = '(a+)+$'", {"command": "a" * 50_000 + "!"})


@pytest.mark.parametrize(
    "args",
    [
        {"path": "/work/app"},
        {"path": "//work//app/./src/../a b.py"},
        {"path": "/work/app/..hidden"},
        {"path": ["/tmp/a", "/work/app/b"]},
        {"path": None, "edits": [{"path": "/tmp/a"}, {"path": "/tmp/b"}]},
    ],
)
def test_a_path_in_the_folder_passes(args):
    assert not match(FOLDER, args)


@pytest.mark.parametrize(
    ("args", "why"),
    [
        ({"path": "/work/app/../secret"}, "path is outside /work/app/ or /tmp"),
        ({"path": "/work/app/a//../../x"}, "outside"),
        ({"path": "/work/app-old/a"}, "outside"),
        ({"path": "/work"}, "outside"),
        ({"path": ["/tmp/a", "/etc/b"]}, "outside"),
        ({"path": "/tmp/a", "edits": [{"path": "/etc/b"}]}, "edits.path is outside"),
        ({"path": "work/app/a"}, "absolute"),
        ({"path": "/tmp/..\\etc"}, "absolute"),
        ({"path": "/etc/passwd\x00/../../tmp/a"}, "absolute"),
        ({"edits": [{"path": "/tmp/a"}, {"file": "/etc/b"}]}, "not a path"),
        *[({"path": odd}, "not a path") for odd in ("", 7, False, [], {"a": "/tmp"}, [["/tmp"]])],
        ("/tmp/a", "not a path"),
        ({"path": None}, "it has no path or edits.path"),
        ({"file": "/tmp/a"}, "it has no"),
        (None, "it has no"),
    ],
)
def test_any_other_path_matches(args, why):
    assert why in match(FOLDER, args).reason


def test_a_relative_path_is_resolved_only_if_policy_says_from_where():
    rule = f'{FOLDER}\nrelative_to = "/work/app/src"'
    for path in ("a.py", ".", "../README.md", "../../app/a"):
        assert not match(rule, {"path": path}), path
    for path in ("../..", "../../app2", "/etc/a", "~/a", "$HOME/a", "file:///etc", " /etc", "C:/a"):
        assert match(rule, {"path": path}), path


def test_the_strictest_rule_wins_and_then_the_first():
    intake = intake_of(
        'tools = ["*"]\napproval = "supervisor"',
        'tools = ["git", "mcp__*"]\napproval = "person"\nname = "ask"\nreason = "it is shared"',
        'tools = ["mcp__db_?"]\ndeny = true\nmatches = "(?i)drop"',
        'tools = ["mcp__*"]\ndeny = true\nmatches = "DROP"',
    )

    def found(tool, text):
        rule = intake.admit(start(json.dumps([text]), tool)).rule
        return rule.rule, rule.effect, rule.reason

    assert found("gitk", "DROP") == ("rules[0]", "supervisor", "it matches rules[0] in policy")
    assert found("mcp__db_1", "select") == ("rules.ask", "person", "it is shared")
    assert found("mcp__db_1", "DROP")[:2] == ("rules[2]", "deny")
    assert found("mcp__db/12", "DROP")[:2] == ("rules[3]", "deny")
    model_call = Event(run_id="r", worker_id="w", request={"request_id": "q", "permit": {}})
    assert intake.admit(model_call).rule is None


def test_the_intake_process_passes_a_match_on():
    intake, event = intake_of('tools = ["sh"]\ndeny = true'), start("{}")
    sent = child_process.message([child_process.admit(intake, event.SerializeToString())])
    (result,) = child_process.read_results(sent[child_process.LENGTH.size :])
    assert result.admitted(event).rule.effect == "deny"


@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ("matches = '(a'", ".matches: not a valid RE2 pattern: missing )"),
        ("matches = '(?!a)'", ".matches: not a valid RE2"),
        ("matches = 'rm|'", ".matches: matches empty text"),
        ('matches = "\\brm"', ".matches: holds a backspace"),
        ("match = 'a'", ".match: unknown key; expected one of tools, name"),
        ("approval = 'human'", ".approval: invalid value 'human'; expected one of supervisor"),
        ("approval = 'person'", ": needs either deny = true or approval"),
        ("name = 'first'", ".name: an earlier rule"),
        ("arguments = ['a']", ".arguments: needs matches or outside"),
        ("arguments = ['a[0]']\nmatches = 'a'", ".arguments[0]: must be a name"),
        ("outside = ['/a']", ".outside: needs arguments"),
        ("arguments = ['a']\noutside = ['/a', '.']", ".outside[1]: must be a folder's absolute"),
        ("arguments = ['a']\noutside = ['/a']\nrelative_to = ''", ".relative_to: must be"),
        ("arguments = ['a']\noutside = ['/a']\nmatches = 'a'", ": takes matches or outside"),
        ("relative_to = '/a'", ".relative_to: needs outside"),
        ("tools = ['Write|Edit']", ".tools[0]: must be one name"),
        ("tools = []", ".tools: expected `array` of length >= 1"),
    ],
)
def test_a_bad_rule_names_its_key(keys, error):
    tools = "" if keys.startswith("tools") else 'tools = ["sh"]\n'
    with pytest.raises(SetupError) as caught:
        intake_of('tools = ["a"]\ndeny = true\nname = "first"', f"{tools}deny = true\n{keys}")
    assert str(caught.value).startswith(f"rules[1]{error}")
