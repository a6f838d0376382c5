import signal
import termios

import pytest
from rich.cells import cell_len

from roundabout.v1 import service_pb2
from tests.cli.terminal import Terminal
from tests.support.events import Sender
from tests.support.process import eventually, free_address


@pytest.fixture
def terminal(launch):
    with Terminal(launch) as terminal:
        yield terminal


@pytest.fixture
def top(terminal, sidecar):
    return lambda *arguments: terminal.run("top", *arguments, env=sidecar.env)


def test_off_a_terminal_it_names_the_verbs_to_use(launch):
    process = launch("top")
    out, err = process.communicate()
    assert (process.returncode, out) == (1, "")
    assert "`roundabout ps` or `roundabout watch`" in err


def test_without_a_sidecar_it_says_so(top, terminal):
    assert top("--address", free_address()).wait() == 1
    assert "no sidecar at" in terminal.output()


def test_a_call_appears_with_a_running_clock_and_an_ended_worker_leaves(top, terminal, publish):
    top()
    terminal.shows("Workers appear here")
    publish("r/lead", started={"task": "Plan"})
    publish("r/kid", started={"task": "Dig", "parent_id": "lead"})
    publish("r/kid", tool_started={"call_id": "c", "tool": "a_long_name_" * 9})
    clock = r"r/lead .*Plan\n└─ kid +running .* a_long_name_\w+… ([\d.]+)s .*Dig"
    first = float(terminal.shows(clock)[1])
    eventually(lambda: float(terminal.shows(clock)[1]) > first)

    publish("r/kid", result={})
    # It stays only for a while, so all that was ever drawn is searched.
    eventually(lambda: "succeeded" in terminal.output())
    eventually(lambda: "kid" not in terminal.screen())


def test_a_parents_spend_against_its_budget_follows_its_descendants(top, terminal, publish):
    publish("r/lead", started={"limits": {"cost_micro_usd": 2_000_000}})
    publish("r/kid", started={"parent_id": "lead"})
    publish("r/grandkid", started={"parent_id": "kid"})
    top()
    terminal.shows(r"r/lead .* not measured \(limit \$2.00\)")
    publish("r/grandkid", model_ended={"usage": {"cost_micro_usd": 250_000}})
    terminal.shows(r"r/lead .* \$0.25 of \$2.00")


def test_what_needs_attention_comes_first_and_escapes_do_nothing(top, terminal, publish):
    text = "\x1b]0;title\x07[red]x"
    publish("calm/w", started={"task": text})
    publish("hung/w", tool_started={"call_id": "c", "tool": "ssh", "traits": {"timeout_ms": 1}})
    publish("asking/w", request={"request_id": "q1", "question": {"text": text}})
    top()
    terminal.shows(r"(?s)ATTENTION\nhung/w +stuck .*asking/w +asks +q1 .*WORKER.*hung/w.*calm/w")
    eventually(lambda: terminal.screen().count(r"\x1b]0;title\x07[red]x") == 2)
    assert "\x1b]" not in terminal.output()


def test_it_scrolls_through_many_workers_and_follows_the_size(top, terminal, sidecar):
    events = [Sender(f"w{number}").started(task="長い仕事" * 20) for number in range(1000)]
    sidecar.stub.Publish(service_pb2.PublishRequest(events=events))
    top()
    terminal.shows("(?s)1,000 live workers.*r1/w0 .*1-20 of 1,000")
    for keys, first in (("\x1b[B", 1), ("\x1b[6~", 21), ("G", 980), ("jk", 979), ("g", 0)):
        terminal.type(keys)
        terminal.shows(f"TASK *\nr1/w{first} ")

    terminal.resize(40, 10)
    terminal.shows("1-6 of 1,000")
    assert max(map(cell_len, terminal.screen().split("\n"))) <= 40


def test_it_shows_an_outage_and_resumes(top, terminal, sidecar, publish):
    publish("r/before", started={})
    top("--run", "r")
    terminal.shows("r/before")
    sidecar.kill()
    terminal.shows("(?s)Lost the sidecar.*r/before")
    sidecar.start()
    publish("other/w", started={})
    publish("r/after", started={})
    terminal.shows("(?s)2 live workers.*r/before.*r/after")


@pytest.mark.parametrize(("how", "status"), [("q", 0), ("\x03", 0), (signal.SIGTERM, 143)])
def test_leaving_restores_the_terminal(top, terminal, how, status):
    before = termios.tcgetattr(terminal.device)
    process = top()
    terminal.shows("0 live workers")
    assert termios.tcgetattr(terminal.device) != before

    (terminal.type if isinstance(how, str) else process.send_signal)(how)

    assert process.wait(20) == status
    assert termios.tcgetattr(terminal.device) == before
    assert terminal.output().endswith("\x1b[?1049l\x1b[?25h")
