import pytest

from roundabout_sidecar.wrappers.gateway.refusals import refusal_message


@pytest.mark.parametrize("word", ["500", "429", "Rate limit", "prompt is too long", "overloaded"])
def test_a_refusal_reads_the_same_but_has_no_word_that_starts_a_retry(word):
    message = refusal_message(f"search failed 3 times: {word}.")
    assert word not in message
    shown = message.replace("\u2060", "")
    assert shown == f"Roundabout stopped this run: search failed 3 times: {word}."
