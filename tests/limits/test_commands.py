"""The limits of the commands that read files and pipes, each in a process with capped memory."""

import gzip
import json
import subprocess

import pytest

from tests.fuzz.samples import export_of, span
from tests.limits.memory import ROOM, cap_memory
from tests.limits.probes import MIB
from tests.support.process import ROUNDABOUT, free_address

PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
RUN = b'{"id": "%s", "messages": [{"role": "user", "content": "go"}]'


def replay(path, room):
    with subprocess.Popen([*ROUNDABOUT, "replay", "--json", path], **PIPES, text=True) as process:
        cap_memory(process, room)
        out, complaints = process.communicate()
    return [json.loads(line) for line in out.splitlines()], complaints


def test_a_document_in_a_file(tmp_path):
    # Gzip streams may be joined end to end.
    padding = gzip.compress(b" " * MIB)
    with (tmp_path / "runs.gz").open("wb") as file:
        for name, mebibytes in ((b"under", 255), (b"over", 550), (b"after", 0)):
            file.write(gzip.compress(RUN % name) + padding * mebibytes + gzip.compress(b"}\n"))
    runs, complaints = replay(tmp_path / "runs.gz", 1024 * MIB)
    assert [run["run_id"] for run in runs] == ["under", "after"]
    assert "runs.gz:2: longer than 256 MiB" in complaints


def test_calls_nested_thousands_deep(tmp_path):
    depth = 12_000
    spans = [span(n, n - 1, **{"gen_ai.tool.name": f"t{n}"}) for n in range(1, depth + 1)]
    spans = [each | {"endTimeUnixNano": each["startTimeUnixNano"]} for each in spans]
    (tmp_path / "trace.json").write_text(json.dumps(export_of(spans)))
    runs, complaints = replay(tmp_path / "trace.json", ROOM)
    assert [run["calls"] for run in runs] == [depth], complaints


# Answers each request with a line of the size that it asks for, with the id last.
SERVER = """
import json, sys
for line in sys.stdin.buffer:
    asked, write = json.loads(line), sys.stdout.buffer.write
    write(b'{"result": {"heard": %d}' % len(line))
    for _ in range(asked["params"]["mebibytes"]):
        write(b" " * 2**20)
    write(b', "id": %d}\\n' % asked["id"])
    sys.stdout.flush()
"""


@pytest.fixture
def ask(monkeypatch):
    monkeypatch.setenv("ROUNDABOUT_ADDRESS", free_address())
    command = [*ROUNDABOUT, "mcp", "--", ROUNDABOUT[0], "-c", SERVER]
    with subprocess.Popen(command, **PIPES) as proxy:

        def ask(number, sent=0, answered=0):
            params = {"name": "t", "mebibytes": answered}
            call = {"id": number, "method": "tools/call", "params": params}
            proxy.stdin.write(json.dumps(call).encode()[:-1])
            proxy.stdin.writelines([b" " * MIB] * sent + [b"}\n"])
            proxy.stdin.flush()
            line = proxy.stdout.readline()
            assert json.loads(line)["id"] == number
            return json.loads(line), len(line)

        ask(0)
        cap_memory(proxy)
        yield ask
        proxy.communicate()


def test_a_line_of_mcp_either_way(ask):
    answer, size = ask(1, sent=63, answered=63)
    assert min(answer["result"]["heard"], size) > 63 * MIB
    assert "longer than 64 MiB" in ask(2, sent=600)[0]["error"]["message"]
    assert "longer than 64 MiB" in ask(3, answered=600)[0]["error"]["message"]
    assert "result" in ask(4)[0]
