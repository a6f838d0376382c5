import gzip

import pytest
from google.protobuf.message import DecodeError
from hypothesis import strategies as st

from roundabout.v1.service_pb2 import PublishRequest
from roundabout_sidecar.intake import parse_limits
from roundabout_sidecar.sources.transcripts.files import Problem
from tests.fuzz import checks, samples
from tests.fuzz.strategies import encoded, fuzz, reshaped, scratched, spoiled
from tests.support.events import Sender

FORMATS = pytest.mark.parametrize("name", samples.FILES)
BATCH = PublishRequest(events=[Sender().note(fraction=0.5), Sender().usage(input_tokens=2**40)])
KINDS = st.sampled_from(["invoke_agent", "execute_tool", "chat", "other"])


def lines(documents):
    return b"\n".join(map(encoded, documents))


@FORMATS
def test_each_sample_is_sound(name):
    found = checks.contents(lines(samples.FILES[name]))
    assert not [each for _, each in found if isinstance(each, Problem)]


@FORMATS
@fuzz(data=st.data())
def test_a_file_with_the_wrong_values(name, data):
    checks.imports(lines(data.draw(reshaped(samples.FILES[name]))))


@fuzz(st.data(), st.sampled_from(list(samples.FILES)), st.sampled_from(["utf-8", "utf-16", "gzip"]))
def test_a_file_with_the_wrong_bytes(data, name, packing):
    sound = lines(samples.FILES[name])
    packed = gzip.compress(sound, mtime=0) if packing == "gzip" else sound.decode().encode(packing)
    checks.imports(data.draw(scratched(packed)))


@pytest.mark.parametrize("name", samples.HOOK_NAMES)
def test_a_valid_hook(name):
    """A short fuzz run may not draw a readable hook of every name."""
    checks.hook(encoded(samples.HOOK | {"hook_event_name": name}))


@fuzz(st.data(), st.sampled_from(samples.HOOK_NAMES))
def test_a_hook(data, name):
    checks.hook(data.draw(spoiled(samples.HOOK | {"hook_event_name": name})))


@fuzz(spoiled(samples.EXPORT))
def test_an_export_of_spans(body):
    checks.export(body)


@fuzz(st.lists(st.tuples(st.integers(1, 6), st.integers(0, 7), KINDS, st.sampled_from("05"))))
def test_spans_in_any_order_with_rings_repeats_and_missing_parents(shapes):
    spans = [
        samples.span(number, parent, kind, **{"gen_ai.usage.input_tokens": tokens})
        for number, parent, kind, tokens in shapes
    ]
    checks.export(encoded(samples.export_of(spans)))
    checks.imports(encoded(samples.export_of(spans)))


@fuzz(scratched(BATCH.SerializeToString()))
def test_counting_messages_fails_only_on_what_protobuf_cannot_read(data):
    # A small request is not counted at all.
    data = PublishRequest(events=[{"run_id": "r" * 2**20}]).SerializeToString() + data
    try:
        parse_limits.check_protobuf(data, PublishRequest.DESCRIPTOR)
    except ValueError:
        with pytest.raises(DecodeError):
            PublishRequest.FromString(data)
