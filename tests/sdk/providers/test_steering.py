"""A steer is appended, and stays where it was put."""

import json

import pytest

from roundabout._providers import routes, steering
from tests.sdk.providers.wire import OPENING, body_of, each_format, request_of

TEXT = "try the archive"


def steer_for(name, body):
    return steering.Steer(steering.anchor_at_end(request_of(name, body)), TEXT)


def steered(name, body, *steers):
    request = request_of(name, body)
    steering.apply(request, steers)
    return request.history


@each_format
def test_a_steer_follows_the_results_and_changes_nothing_before_it(name):
    body = body_of(name, "a")
    before, after = steered(name, body), steered(name, body, steer_for(name, body))
    if name == "anthropic":
        assert after[-1]["content"].pop() == {"type": "text", "text": TEXT}
    else:
        assert request_of(name).format.user_text(after.pop()) == TEXT
    assert after == before


@each_format
def test_each_request_begins_with_the_one_before_it(name):
    steers, sent = [], []
    for count in range(4):
        body = body_of(name, *"abc"[:count])
        steers.append(steer_for(name, body))
        history = steered(name, body, *steers)
        assert history[: len(sent)] == sent
        assert json.dumps(history).count(TEXT) == count + 1
        sent = history


@each_format
def test_another_conversation_does_not_get_it(name):
    body = body_of(name, "a")
    other = json.loads(json.dumps(body).replace(OPENING, "Write a title"))
    assert TEXT not in json.dumps(steered(name, other, steer_for(name, body)))


@pytest.mark.parametrize("texts", [["Find it"], ["<reminder/>", "Find it"]])
@pytest.mark.parametrize("joint", ["", "\n", "\n\n"])
def test_it_stays_when_cache_marks_move_and_blocks_become_a_string(texts, joint):
    first, later = body_of("anthropic"), body_of("anthropic", "a")
    first["messages"][0]["content"] = blocks = [{"type": "text", "text": each} for each in texts]
    blocks[-1]["cache_control"] = {"type": "ephemeral"}
    later["messages"][0]["content"] = joint.join(texts)
    later["messages"][-1]["content"][0]["cache_control"] = {"type": "ephemeral"}
    opening, *rest = steered("anthropic", later, steer_for("anthropic", first))
    assert [block["text"] for block in opening["content"]] == [joint.join(texts), TEXT]
    assert rest == later["messages"][1:]


@each_format
def test_it_stays_when_an_old_result_is_shortened(name):
    steer = steer_for(name, body_of(name, "a"))
    later = json.dumps(body_of(name, "a", "b"))
    expected = json.dumps(steered(name, json.loads(later), steer)).replace("found", "")
    assert json.dumps(steered(name, json.loads(later.replace("found", "")), steer)) == expected


def test_it_never_follows_a_prefill():
    body = body_of("anthropic", "a")
    body["messages"].append({"role": "assistant", "content": "The answer is"})
    assert steer_for("anthropic", body).anchor == ""


def test_a_count_of_tokens_gets_it_too():
    body, path = body_of("gemini", "a"), "/v1beta/models/m:countTokens"
    wrapped = json.dumps({"generateContentRequest": body})
    request = routes.read_request(routes.format_of(path), path, wrapped)
    steering.apply(request, [steer_for("gemini", body)])
    assert request.body["generateContentRequest"]["contents"][-1]["parts"] == [{"text": TEXT}]
