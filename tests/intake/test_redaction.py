import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from google.protobuf.descriptor import FieldDescriptor

from roundabout.v1.event_pb2 import Event, Progress, Request
from roundabout_sidecar.errors import SetupError
from tests.intake.helpers import (
    INTAKE,
    MASK,
    PASSWORD,
    TOKEN,
    call,
    event,
    kept_args,
    kept_args_json,
    kept_output,
    kept_result,
    kept_text,
    make_intake,
    noise,
    pem_line,
    shaped_secrets,
)

SENSITIVE_NAMES = [
    *("key", "api_key", "apiKey", "APIKey", "X-Api-Key", "apikey", "token", "TOKEN", "secret"),
    *("password", "passwd", "credential", "credentials", "auth", "Authorization", "bearer"),
    *("private_key", "accessToken", "refresh-token", "Set-Cookie", "db.password", "PGPASSWORD"),
    *("AWS_SECRET_ACCESS_KEY", "stripe_key", "password2", "secret_value", "API Key", "auth_header"),
    *("passWord", "MAIL_PASS", "SSHPASS", "sessiontoken", "JWTSECRET", "client-key-data"),
]
ORDINARY_NAMES = [
    *("max_tokens", "tokenizer", "author", "keywords", "primary_key", "KeyError", "monkey"),
    *("token_count", "next_page_token", "password_file", "authority", "secretary", "public_key"),
    *("bypass", "FAIL_TO_PASS", "nexttoken", "hotkey", "OLDPWD"),
]
# "@@" stands for the secret.
CONTEXTS = [
    "deploy --password=@@ --verbose",
    "deploy --api-key @@ prod",
    "deploy --token '@@' prod",
    "['deploy', '--token', '@@']",
    "curl -s -u bob:@@ https://example.com",
    "curl -H 'Authorization: @@' https://example.com",
    'curl -H "X-Api-Key: @@" https://example.com',
    "mysql -u root -p@@ shop",
    "curl -sSu bob:@@ https://example.com",
    "curl -s \\\n  -u bob:@@ \\\n  https://example.com",
    "mysql -u root \\\r\n-p@@ shop",
    "curl -b 'sid=@@' https://example.com",
    "Command '['mysql', '-uroot', '-p@@']' returned non-zero exit status 1.",
    "Command '['curl', '-u', 'bob:@@']' returned non-zero exit status 7.",
    'ran ["mysql", "-uroot", "-p@@"]',
    "- **Password:** @@",
    "Your **api_key**: `@@`",
    "CREATE USER bob IDENTIFIED BY '@@';",
    "ALTER ROLE bob WITH PASSWORD '@@';",
    'class Settings:\n    password: str = "@@"',
    "const apiKey: string = '@@';",
    "sshpass -p @@ ssh cube",
    "docker login -u bob -p @@ example.com",
    "HOME=/root\nDB_PASSWORD=@@\nSHELL=/bin/sh",
    'export GITHUB_TOKEN="@@"',
    "STRIPE_KEY=@@",
    r'["input(\"Password: \")", "export GITHUB_TOKEN=\"@@\""]',
    "GET / HTTP/1.1\r\nCookie: @@\r\nHost: example.com",
    "sent Bearer @@ upstream",
    "https://example.com/a?page=2&access_token=@@&sort=up",
    "postgres://@@@example.com/shop",
    "Server=db;Password=@@;Database=shop",
    "Server=db;Uid=bob;Pwd=@@;",
    "db:\n  password: @@\n  port: 5432",
    "db:\n  password: |\n    @@\n  port: 5432",
    "env:\n  - name: DB_PASSWORD\n    value: @@\n  - name: A",
    "[db]\npassword = @@\nport = 5432",
    "user=bob, password=@@, host=cube",
    '{"user": "bob", "password": "@@"}',
    '{\n  "password":\n    "@@"\n}',
    r'"{\"password\": \"@@\"}"',
    "{'user': 'bob', 'api_key': '@@'}",
    "connect(user='bob', password='@@')",
    "os.environ['API_KEY'] = '@@'",
    "[('Accept', '*/*'), ('Authorization', '@@')]",
    "{'name': 'Authorization', 'value': '@@'}",
    "{'value': '@@', 'name': 'Authorization'}",
    "<password>@@</password>",
]
ORDINARY_TEXT = [
    "max_tokens=4096 --tokenizer=x --max-tokens 9",
    "author: Ann\nkeywords: a, b\nprimary_key=True",
    "KeyError: 'name'",
    "sk-ecdsa-sha2-nistp256@openssh.com,sk-ssh-ed25519-cert-v01@openssh.com",
    "webauthn-sk-ecdsa-sha2-nistp256@openssh.com sk-ecdsa-sha2-nistp256-cert-v01@openssh.com",
    "task-" + noise(40),
    "sorted(rows, key=len) or sorted(rows, key=lambda row: row[0])",
    "def login(user: str, password: str, token: str | None = None):",
    "login(user, password=password, token=self.token, secret=db_secret)",
    "token = lexer.next()\nif token == 'if':\n    password = getpass()",
    'password = input("Password: ")',
    "Unexpected token: expected a name",
    "export API_KEY=$API_KEY TOKEN=${TOKEN} PASSWORD=<yours> SECRET=****",
    'curl -H "Authorization: Bearer $TOKEN" https://example.com:8443/@ann',
    "pass the --password option, or use bearer authentication",
    "ssh://git@example.com/a.git PWD=/root SSH_AUTH_SOCK=/tmp/agent",
    "['django.contrib.auth', 'django.contrib.admin'] ('password', 'email')",
    "{'key': 'Status', 'value': 'OK'}",
    "--key=/etc/tls/server.pem",
    "http://auth:8080/login acme/auth:1.2.3 http://localhost:3000?to=ann@example.com",
    "class Settings:\n    password: SecretStr\n    token: str = ''",
    "cp -r auth /tmp/tmp8x2k9a1b/src; token expiration_handler",
    "secrets: ['db_password', 'tls']\nsecrets:\n  - db_password",
    "Command '['mysql', '-p', 'shop']' returned non-zero exit status 1.",
    "**Password:** must be long. **Token**: a unit of text; f(**key, **auth)",
]


def plant(context, secret):
    return context.replace("@@@", f"bob:{secret}@").replace("@@", secret)


@pytest.mark.parametrize("name", SENSITIVE_NAMES)
def test_a_sensitive_name_loses_its_value_at_any_depth(name):
    assert kept_args({"a": [{name: "x", "b": "y"}]}) == {"a": [{name: MASK, "b": "y"}]}


@pytest.mark.parametrize("name", ORDINARY_NAMES)
def test_names_match_as_words(name):
    assert kept_args({name: PASSWORD}) == {name: PASSWORD}


def test_values_of_any_type_go_unless_there_is_nothing_to_hide():
    assert kept_args({"auth": {"a": 1}, "password": 1234}) == {"auth": MASK, "password": MASK}
    empty = {"auth": True, "token": None, "password": ""}
    assert kept_args(empty) == empty


@pytest.mark.parametrize("label", ["key", "name", "title", "Name"])
def test_a_pair_loses_its_value_and_keeps_its_label(label):
    sent = [{"value": "x", label: "Authorization"}, {label: "Status", "value": "OK"}]
    assert kept_args(sent) == [{"value": MASK, label: "Authorization"}, sent[1]]


def test_header_tuples_and_argument_lists():
    sent = {"h": [["Cookie", "x"], ["Accept", "y"]], "argv": ["a", "--token", "x", "b"]}
    assert kept_args(sent) == {
        "h": [["Cookie", MASK], ["Accept", "y"]],
        "argv": ["a", "--token", MASK, "b"],
    }
    assert kept_args({"columns": ["password", "email"]}) == {"columns": ["password", "email"]}


def test_a_lone_key_in_output_goes_only_if_it_looks_random():
    assert kept_output([{"key": "PROJ-12"}, {"key": noise(32)}]) == [
        {"key": "PROJ-12"},
        {"key": MASK},
    ]


def test_consumed_payloads_lose_only_unmistakable_secrets():
    whole = {"key": "PROJ-12", "token": "next", "auth": {"mode": "sso"}, "page_token": noise(32)}
    assert kept_result(whole) == whole
    secrets = {"password": "x", "log": TOKEN, "github_token": noise(32)}
    assert kept_result(secrets) == dict.fromkeys(secrets, MASK)


@pytest.mark.parametrize("index", range(len(shaped_secrets())))
def test_a_known_shape_goes_and_is_counted(index):
    rule, secret = shaped_secrets()[index]
    admitted = INTAKE.admit(event(note={"text": f"{secret} and ({secret})"}))
    assert admitted.event.progress.note.text == f"{MASK} and ({MASK})"
    assert admitted.redactions == {rule: 2}
    assert kept_result(f"a\n{secret}") == f"a\n{MASK}"


@pytest.mark.parametrize("context", CONTEXTS)
def test_a_secret_goes_from_its_context_and_the_rest_stays(context):
    expected = context.replace("@@@", "@@ @").replace("@@ @", f"{MASK}@").replace("@@", MASK)
    assert kept_text(plant(context, PASSWORD)) == expected
    assert kept_output({"out": plant(context, PASSWORD)}) == {"out": expected}
    assert INTAKE.admit(event(note={"text": expected})).redactions is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Authorization: Basic " + noise(12), f"Authorization: {MASK}"),
        ('Cookie: a=1; b="2"; c=3\nHost: x', f"Cookie: {MASK}\nHost: x"),
        ("password: correct horse battery\nuser: bob", f"password: {MASK}\nuser: bob"),
        (r'password="a \" b" c', f'password="{MASK}" c'),
        ("amqp://bob:sésame@example.com", f"amqp://{MASK}@example.com"),
        ("redis://:p@ss@example.com", f"redis://{MASK}@example.com"),
        (f"https://{noise(30)}@example.com", f"https://{MASK}@example.com"),
        (f"https://example.com/?key={noise(30)}&a=1", f"https://example.com/?key={MASK}&a=1"),
        ('{"auth": {"a": ["}", 1]}, "b": 2}', f'{{"auth": "{MASK}", "b": 2}}'),
        (f"bob:{PASSWORD}@tcp(db:3306)/shop", f"bob:{MASK}@tcp(db:3306)/shop"),
        (f"curl -u {noise(30)}: example.com", f"curl -u {MASK}: example.com"),
        (f"get(url, auth=('bob', '{PASSWORD}'), a=1)", f"get(url, auth=({MASK}), a=1)"),
        (f'API_KEYS = [\n  "{noise(30)}",\n]', f"API_KEYS = [{MASK}\n]"),
        (f"api_keys:\n  - {noise(30)}\n  - b\nport: 1", f"api_keys:\n  {MASK}\nport: 1"),
        (f"ENV API_KEY {noise(30)}\nRUN a", f"ENV API_KEY {MASK}\nRUN a"),
        (f"machine a login bob password {noise(30)}", f"machine a login bob password {MASK}"),
        ("hooks.slack.com/services/T0/B0/" + noise(24), f"hooks.slack.com/services/{MASK}"),
    ],
    ids=range(17),
)
def test_the_whole_of_a_value_goes(text, expected):
    assert kept_output(text) == expected
    assert kept_text(text) == expected


@pytest.mark.parametrize("text", ORDINARY_TEXT)
def test_ordinary_text_is_untouched(text):
    assert kept_text(text) == text
    spaced = json.dumps({"text": text}, indent=3)
    assert kept_args_json(spaced) == spaced


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\\n", " "])
def test_a_private_key_loses_its_body_with_or_without_a_footer(newline):
    header, footer = pem_line("BEGIN"), pem_line("END")
    key = newline.join([header, *(noise(64, seed=line) for line in range(9)), "AB=="])
    assert kept_text(f"{key}{newline}{footer} after") == f"{header}{MASK}{footer} after"
    assert kept_text(f"{key}\nand then it broke") == f"{header}{MASK}\nand then it broke"


def test_json_cannot_hide_a_secret_in_an_escape_a_key_or_a_repeated_key():
    assert PASSWORD not in kept_args_json(f'{{"p\\u0061ssword": "{PASSWORD}"}}')
    assert TOKEN[4:] not in kept_args_json(f'"\\u0067{TOKEN[1:]}"')
    assert TOKEN not in kept_args_json(f'{{"a": "{TOKEN}", "a": 1}}')
    kept = kept_args({TOKEN: 1, TOKEN + "x": 2})
    assert list(kept.values()) == [1, 2]
    assert TOKEN not in str(kept)


def test_redacted_call_ids_still_pair_up():
    start, other = (INTAKE.admit(call(call_id=each)).event for each in (TOKEN, TOKEN + "x"))
    end = INTAKE.admit(event(tool_completed={"call_id": TOKEN})).event
    assert start.progress.tool_started.call_id == end.progress.tool_completed.call_id
    assert start.progress.tool_started.call_id != other.progress.tool_started.call_id


def fill(message):
    """Puts a secret in every text field that is not an id."""
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.name in ("parent_id", "child_id", "request_id", "document"):
            setattr(message, field.name, "id")
        elif field.name == "labels":
            value.update({TOKEN: "a", "b": TOKEN})
        elif field.type == FieldDescriptor.TYPE_STRING and isinstance(value, str):
            setattr(message, field.name, json.dumps(TOKEN))
        elif field.type == FieldDescriptor.TYPE_STRING:
            value.append(TOKEN)
        elif field.message_type and not field.containing_oneof:
            fill(value.add() if hasattr(value, "add") else value)


@pytest.mark.parametrize(
    "path",
    [
        "result",
        "failed",
        # A withdrawal holds only an id.
        *(f"progress.{name}" for name in Progress.DESCRIPTOR.fields_by_name if name != "withdrawn"),
        *(f"request.{field.name}" for field in Request.DESCRIPTOR.oneofs_by_name["kind"].fields),
    ],
)
def test_every_text_field_of_the_contract_is_redacted(path):
    sent = message = Event(run_id="r", worker_id="w", idempotency_key=TOKEN)
    for name in path.split("."):
        message = getattr(message, name)
        fill(message)
    assert sent.SerializeToString().count(TOKEN.encode()) > 1
    assert TOKEN.encode() not in INTAKE.admit(sent).event.SerializeToString()


def test_users_add_names_patterns_variables_and_exceptions():
    intake = make_intake(
        """
        [redaction]
        names = ["pin_code"]
        patterns = ['^acme \\d+']
        variables = ["DB", "UNSET"]
        except_names = ["designToken"]
        except_patterns = ['demo-\\d+']
        """,
        DB='pa"ss wörd',
    )
    sent = {"myPinCode": 1, "a": "acme 12!", "b": '(pa"ss wörd)', "c": "pa%22ss%20w%C3%B6rd"}
    admitted = intake.admit(call(json.dumps(sent)))
    assert admitted.redactions == {"name": 1, "pattern": 1, "variable": 2}
    assert kept_result(sent | {"myPinCode": "1"}, intake) == {
        "myPinCode": MASK,
        "a": f"{MASK}!",
        "b": f"({MASK})",
        "c": MASK,
    }
    assert kept_text("PIN_CODE=4711", intake) == f"PIN_CODE={MASK}"
    spared = {"design_token": "red", "password": "demo-1", "log": "password=demo-2"}
    assert kept_args(spared, intake) == spared


def test_a_users_name_is_found_without_other_rules():
    intake = make_intake('redaction.names = ["ssn", "contraseña"]')
    assert kept_args({"SSN": "1", "Contraseña": "2"}, intake) == {"SSN": MASK, "Contraseña": MASK}


def test_redaction_can_be_switched_off():
    intake = make_intake("redaction.enabled = false")
    assert kept_args({"password": TOKEN}, intake) == {"password": TOKEN}
    assert kept_text(TOKEN, intake) == TOKEN


@pytest.mark.parametrize(
    ("setting", "key"),
    [
        ("patterns = ['a', '(']", "patterns[1]"),
        ("patterns = ['(?=a)']", "patterns[0]"),
        ("patterns = ['a*']", "patterns[0]"),
        ("except_patterns = ['[']", "except_patterns[0]"),
        ("names = ['--']", "names[0]"),
        ("variables = ['SHORT']", "variables[0]"),
    ],
)
def test_a_bad_setting_is_named(setting, key):
    with pytest.raises(SetupError) as caught:
        make_intake(f"redaction.{setting}", SHORT="1")
    assert str(caught.value).startswith(f"redaction.{key}: ")


def buried(rng, secret, shaped):
    value = rng.choice(
        [
            f"saw {shaped} here",
            {shaped: 1},
            {rng.choice(SENSITIVE_NAMES): secret},
            {"name": "Authorization", "value": secret},
            [["X-Api-Key", secret]],
            plant(rng.choice(CONTEXTS), secret),
        ]
    )
    for _ in range(rng.randrange(5)):
        other = rng.choice(ORDINARY_TEXT)
        value = rng.choice([[other, value, 1], {"a": other, "b": value}])
    return value


def test_secrets_planted_in_random_structures_never_survive():
    def survives(seed):
        rng = random.Random(seed)
        secret, (_, shaped) = "a1b2" + noise(20, seed=seed), rng.choice(shaped_secrets(seed))
        value = buried(rng, secret, shaped)
        as_text = rng.choice([value, value, [json.dumps(value)], [repr(value)]])
        kept = kept_args_json(json.dumps(as_text, indent=rng.choice([None, 1])))
        return (secret in kept or shaped[-12:] in kept) and as_text

    with ThreadPoolExecutor(2) as pool:
        assert [value for value in pool.map(survives, range(2000)) if value] == []


@pytest.mark.parametrize(
    "command",
    ["/usr/bin/mysql -uroot -p@@ shop", "sudo sshpass -p @@ ssh cube", "curl -u bob:@@ -s cube"],
)
def test_a_password_goes_from_a_list_of_arguments(command):
    arguments = {"argv": plant(command, PASSWORD).split()}
    assert kept_args(arguments) == {"argv": plant(command, "[REDACTED]").split()}


def test_a_list_of_arguments_without_one_is_kept():
    arguments = {"argv": ["docker", "run", "-p", "80:80", "mysql", "-p", "shop"]}
    assert kept_args(arguments) == arguments


def test_skipping_clean_json_gives_the_same_result_as_examining_it():
    # Any pattern of the user's makes every payload be parsed.
    thorough = make_intake("redaction.patterns = ['never matches']")
    pieces = [*" \t\n\r:=,\"'\\/@-()[]<>é", "password", "token", "Key", "value", "name", "--"]
    pieces += [PASSWORD, TOKEN, "://", "Bearer ", "curl ", "-u ", "mysql ", "-p", "|\n  "]
    rng = random.Random(3)
    for _ in range(4000):
        first, second = ("".join(rng.choices(pieces, k=rng.randrange(1, 9))) for _ in range(2))
        value = rng.choice([first + second, {first: second}, [[first, second]]])
        assert kept_args(value) == kept_args(value, thorough)


@pytest.mark.parametrize(
    "unit",
    [
        *("A", "AKIA", "QUJD", "key=", "token:", 'auth="', "'auth':[", "\\", " ", "a://", "curl "),
        *("ey", "--token ", "<token>", "password: |\n", "sk-", "('auth','", "token.", "="),
        *("auth=('a',", "token " + "a" * 16, "mysql', '", "token:\n ", "token: a"),
        pem_line("BEGIN"),
    ],
)
def test_repetitive_text_does_not_stall_redaction(unit):
    # Work that grew with the square of this length would outlast the suite's timeout.
    text = "password" + unit * (256 * 1024 // len(unit)) + f"\n{TOKEN}"
    assert TOKEN not in kept_text(text)


def test_megabytes_of_base64_are_left_alone_unless_they_are_a_key():
    blob = noise(2048) * 1024
    assert INTAKE.admit(event(note={"text": blob})).redactions is None
    assert kept_text(f"{pem_line('BEGIN')}\n{blob}") == pem_line("BEGIN") + MASK


@pytest.mark.parametrize(
    "form", ["stripe_key={}", "run --my-key {}", "http://h/?key={}&a=1", "[('X-Token', '{}')]"]
)
def test_a_short_password_under_a_vague_name_goes(form):
    assert kept_text(form.format(PASSWORD)) == form.format(MASK)
