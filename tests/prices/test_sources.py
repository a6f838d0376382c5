"""Spans and transcripts pass on what a price depends on."""

import io
import json

from roundabout_sidecar.sources.otlp.spans import Span, span_events
from roundabout_sidecar.sources.transcripts.files import read_recordings


def usage_in(*messages, **transcript):
    content = json.dumps({"messages": messages, **transcript}).encode()
    [(_, recording)] = read_recordings(io.BufferedReader(io.BytesIO(content)))
    [event] = (each for each in recording.events if each.progress.HasField("model_ended"))
    return event.progress.model_ended.usage


def test_a_span_gives_its_provider_tier_and_one_hour_cache_writes():
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "aws.bedrock",
        "openai.response.service_tier": "flex",
        "gen_ai.usage.cache_write.input_tokens": 10,
        "gen_ai.usage.cache_creation.ephemeral_1h_input_tokens": 4,
    }
    span = Span("t", "s", "", "chat", 1, 2, attributes).trimmed(details=True)
    usage = span_events(span, "w")[1].progress.model_ended.usage
    assert (usage.provider, usage.service_tier) == ("aws.bedrock", "flex")
    assert (usage.cache_write_tokens, usage.cache_write_1h_tokens) == (10, 4)


def test_an_anthropic_message_gives_its_tier_and_one_hour_cache_writes():
    given = {
        "input_tokens": 1,
        "cache_creation_input_tokens": 10,
        "cache_creation": {"ephemeral_5m_input_tokens": 6, "ephemeral_1h_input_tokens": 4},
        "service_tier": "batch",
    }
    call = {"type": "tool_use", "id": "c1", "name": "search", "input": {}}
    usage = usage_in({"role": "assistant", "content": [call], "usage": given})
    assert (usage.cache_write_1h_tokens, usage.service_tier) == (4, "batch")


def test_a_whole_transcripts_usage_is_a_sum_of_its_turns():
    turn = {"role": "assistant", "content": "ok"}
    usage = usage_in(turn, turn, turn, usage={"prompt_tokens": 450_000}, service_tier="flex")
    assert (usage.turns, usage.service_tier) == (3, "flex")
