import json

import pytest
from hypothesis import strategies as st

from roundabout_sidecar.intake.error_results import failure_in
from tests.fuzz import checks
from tests.fuzz.strategies import fuzz, joined, spoiled, values
from tests.intake import helpers

ENVELOPE = {"ok": False, "error_type": "E", "error": {"message": "no"}, "content": [{"text": "a"}]}
SECRETS = st.sampled_from([secret for _, secret in helpers.shaped_secrets(seed=1)])
NAMES = st.sampled_from(["password", "key", "name", "value", "text", helpers.TOKEN])
LITERAL = joined(
    *("{", "}", "[", "]", "(", ")", ",", ":", "'ok': False", "'error'", "'\\ud83d'", "'\\N{'"),
    *("b''", "1j", "-", "set()", "9" * 5000, "\0", "\n", "'\\q'", "**", "Error:", "<tool-error>"),
)
JSON = joined(*'{}[]",: \n\\-0e.', '"a"', '"a":', "1e999", "NaN", "null", "\\ud83d", "\0", "é")
PROSE = joined(
    *("password", "api_key", "token", "key", "Authorization", "Cookie", "Bearer ", "--token "),
    *("curl -u ", "mysql -p", "https://", "user:", "@host", "Pwd=", helpers.pem_line("BEGIN")),
    *("auth=(", ")", "', '", "str = ", "\n  - ", "@tcp(", helpers.noise(24)),
    *(helpers.PASSWORD, helpers.TOKEN, helpers.MASK, "\\n", '\\"', ": ", *"=:\"' \n,;&?<>{}[]\\é"),
)


@pytest.mark.filterwarnings("ignore:invalid escape")
@fuzz(spoiled(ENVELOPE) | LITERAL.map(lambda text: f"{{'ok': False, {text}}}".encode()))
def test_an_envelope(data):
    checks.envelope(data)


@pytest.mark.parametrize("odd", ['"cut \\ud83d"', "1e999"])
def test_an_odd_value_does_not_hide_a_failure(odd):
    assert failure_in(f'{{"ok": false, "error": "no", "more": {odd}}}').message == "no"


@fuzz(st.dictionaries(st.text("abc"), values), st.booleans(), st.sampled_from([json.dumps, repr]))
def test_only_the_flag_makes_a_failure(others, ok, spell):
    envelope = json.loads(json.dumps(others | {"ok": ok}), parse_constant=str)
    assert (failure_in(json.dumps(envelope)) is None) == ok
    assert (failure_in(json.dumps(spell(envelope))) is None) == ok


@fuzz(JSON.map(str.encode) | spoiled({"a": [1, "b", {"c": None}], "token": "d"}))
def test_json_text(data):
    checks.json_text(data)


@fuzz(PROSE)
def test_redacting_again_changes_nothing(text):
    checks.redaction(text.encode())


@fuzz(st.dictionaries(NAMES | PROSE, PROSE | st.lists(PROSE, max_size=3), max_size=3))
def test_redacted_json_is_json(document):
    checks.json_text(json.dumps(document).encode())


@fuzz(PROSE, SECRETS, PROSE, st.sampled_from(" \n\"'="))
def test_a_planted_secret_never_survives(before, secret, after, mark):
    text = f"{before}{mark}{secret} {after}"
    document = {"a": [text], text: 1, "quoted": json.dumps(text)}
    kept = helpers.kept_args, helpers.kept_output, helpers.kept_result
    assert secret[-16:] not in str([helpers.kept_text(text), *(keep(document) for keep in kept)])
