import pytest

from roundabout._providers import routes, values
from roundabout_sidecar.wrappers.gateway import json_body


@pytest.mark.parametrize(
    "body",
    [
        b'{"seed": 123456789012345678901234567890, "a": 1, "a": 0.10000000000000002}',
        b'{"text": "cut in half: \\ud83d"}',
        b'{"bias": [NaN, -Infinity, 1e999]}',
        b'\xef\xbb\xbf{"model": "m"}',
        b'{"text": "\xff"}',
        b"[" * 100_000,
        b"",
    ],
    ids=["numbers", "surrogate", "not finite", "mark", "not UTF-8", "deep", "empty"],
)
def test_a_body_reads_as_it_does_in_the_sdk(body):
    request = json_body.read_request(routes.CHAT, "/chat/completions", body)
    assert repr(request and request.body) == repr(values.parse(body))
    assert not request or repr(values.parse(request.encode(request.body))) == repr(request.body)
    parse_reply = json_body.read_request(routes.CHAT, "/chat/completions", b"{}").parse
    assert repr(parse_reply(body)) == repr(values.parse(body))


STREAMED = '{ "stream": true, "top_p": 1.50 }'


@pytest.mark.parametrize(
    "body",
    [
        STREAMED.encode(),
        f"{STREAMED}\n".encode(),
        *map(STREAMED.encode, ("utf-8-sig", "utf-16-le", "utf-16-be")),
        b'{"stream": true, "top_p": 1.5, "stream_options": null}',
    ],
)
def test_a_chat_stream_is_asked_for_its_usage_however_it_was_written(body):
    request = json_body.read_request(routes.CHAT, "/chat/completions", body)
    assert request.rewritten() is None
    routes.CHAT.ask_for_usage(request)
    sent = request.rewritten()
    assert values.parse(sent) == values.parse(body) | {"stream_options": {"include_usage": True}}
    assert sent.count(b"stream_options") == 1
    assert sent.startswith(body[:-1]) == (body == STREAMED.encode())
