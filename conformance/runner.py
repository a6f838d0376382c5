"""Runs a scenario: sends commands to drivers, injects faults, then checks the log."""

import contextlib
import json
import os
import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import grpc
from google.protobuf.json_format import ParseDict

from conformance.driver import PATIENCE_SECONDS, Driver
from conformance.expectations import Failure, Json, brief, expand, matches, require, require_all
from conformance.jam import Jam
from conformance.relay import Relay
from roundabout.v1 import event_pb2, record_pb2, service_pb2, state_pb2
from roundabout_sidecar.records.json_codec import flatten, json_line, plain
from tests.support.process import SidecarProcess

_FOLDER = Path(__file__).with_name("scenarios")
SCENARIOS = sorted(path.stem for path in _FOLDER.glob("*.json"))

_RUNNER_KEYS = ("driver", "reply", "wait")
_Found = TypeVar("_Found")


def load(name: str) -> Json:
    scenario: Json = json.loads((_FOLDER / f"{name}.json").read_bytes())
    return scenario


def run(run_id: str, scenario: Json, command: Sequence[str], sidecar: SidecarProcess) -> None:
    """Raises Failure at the first difference. The sidecar must not have seen this run id."""
    stage = _Stage(run_id, command, sidecar, scenario.get("env", {}))
    place = ""
    try:
        for number, written in enumerate(scenario["steps"], 1):
            place = f"at step {number}, {brief(written, 150)}"
            for step in expand([written]):
                stage.play(step)
        place = "after the last step"
        stage.check(scenario)
    except (Failure, grpc.RpcError) as failure:
        raise Failure(f"{place}\n{failure}\n{stage.close()}".strip()) from None
    finally:
        stage.close()


class _Stage:
    def __init__(
        self, run_id: str, command: Sequence[str], sidecar: SidecarProcess, env: dict[str, str]
    ) -> None:
        self._run_id = run_id
        self._command = command
        self._sidecar = sidecar
        self._relay = Relay(sidecar.address)
        self._drivers: dict[str, Driver] = {}
        self._child_env: dict[str, str] = {}
        self._jam: Jam | None = None
        self._closed = False
        self._env = {
            **{key: value for key, value in os.environ.items() if "ROUNDABOUT_" not in key},
            "ROUNDABOUT_ADDRESS": self._relay.address,
            "ROUNDABOUT_RUN_ID": run_id,
            # Longer than the runner's timeout, so that a needless wait at exit shows.
            "ROUNDABOUT_EXIT_SECONDS": str(3 * PATIENCE_SECONDS),
            # Go's race detector would sleep for a second at every exit.
            "GORACE": "atexit_sleep_ms=0",
            **env,
        }

    def play(self, step: Json) -> None:
        name = step.get("driver", "main")
        match step.get("do"):
            case None:
                command = {key: value for key, value in step.items() if key not in _RUNNER_KEYS}
                self._driver(name).send(command)
                if step.get("wait", True):
                    self._check_reply(name, step)
            case "reply":
                self._check_reply(name, step)
            case "launch":
                self._drivers[name] = Driver(self._command, self._env | self._child_env)
            case "exit":
                self._driver(name).finish()
            case "crash":
                self._drivers.pop(name).kill()
            case "online" | "offline" | "muted" as condition:
                self._relay.set(condition)
            case "reset":
                self._relay.reset_streams()
            case "kill":
                self._sidecar.kill()
            case "start":
                self._start(step.get("policy", ""), step.get("empty", False))
            case "jam":
                self._jam = Jam(self._sidecar)
            case "unjam":
                assert self._jam, "unjam must follow jam"
                _until(self._jam.has_refused, "nothing was sent to the jammed sidecar")
                self._jam.release()
            case "command":
                self._issue(step["worker"], step["request"])
            case "publish":
                event = event_pb2.Event(run_id=self._run_id, worker_id=step["worker"])
                ParseDict(step["event"], event)
                self._sidecar.stub.Publish(service_pb2.PublishRequest(events=[event]))
            case "peek":
                self._check_state(step["worker"], step["state"])
            case "await" if "state" in step:
                _until(
                    lambda: matches(self._state(step["worker"]), step["state"]),
                    "no such state came",
                )
            case "await":
                self._await(step["worker"], step["record"])
            case unknown:
                raise ValueError(f"there is no step {unknown!r}")

    def check(self, scenario: Json) -> None:
        for driver in self._drivers.values():
            driver.finish()
        for worker, expected in scenario.get("stored", {}).items():
            own = [record for record in self._records(worker) if record.get("actor") == "worker"]
            require_all(f"the events of {worker}", own, expand(expected))
        for name, counts in scenario.get("stderr", {}).items():
            written = self._drivers[name].stderr()
            found = {text: written.count(text) for text in counts}
            require(f"the count of each text on the stderr of {name}", found, counts)
        for worker, expected in scenario.get("totals", {}).items():
            require(f"the totals of {worker}", plain(self._peek(worker).worker.totals), expected)

    def close(self) -> str:
        """Leaves the sidecar running on default policy. Returns the drivers' stderr."""
        if self._closed:
            return ""
        self._closed = True
        logs = {name: driver.kill() for name, driver in self._drivers.items()}
        self._relay.close()
        if self._jam:
            self._jam.release()
        if self._sidecar.process.poll() is not None or self._sidecar.config.read_text():
            self._sidecar.kill()
            self._start()
        return "\n".join(f"stderr of {name}:\n{log}" for name, log in logs.items() if log)

    def _start(self, policy: str = "", empty: bool = False) -> None:
        self._sidecar.config.write_text(policy)
        if empty:
            shutil.rmtree(self._sidecar.data_dir)
        self._sidecar.start()

    def _driver(self, name: str) -> Driver:
        if name not in self._drivers:
            self._drivers[name] = Driver(self._command, self._env)
        return self._drivers[name]

    def _check_reply(self, name: str, step: Json) -> None:
        reply = self._driver(name).reply()
        require("the reply", reply, {"error": None, **step.get("reply", {})})
        self._child_env = reply.get("env", self._child_env)

    def _ref(self, worker: str) -> record_pb2.WorkerRef:
        return record_pb2.WorkerRef(run_id=self._run_id, worker_id=worker)

    def _peek(self, worker: str) -> state_pb2.Report:
        request = service_pb2.PeekRequest(worker=self._ref(worker))
        report: state_pb2.Report = self._sidecar.stub.Peek(request).report
        return report

    def _issue(self, worker: str, fields: Json) -> None:
        request = service_pb2.CommandRequest(target=self._ref(worker), actor="runner")
        ParseDict(fields, request)
        if request.HasField("answer"):
            asked = _until(lambda: self._peek(worker).worker.open_requests, "nothing was asked")
            request.answer.request_id = asked[0].request_id
        self._sidecar.stub.Command(request)

    def _await(self, worker: str, expected: Json) -> None:
        _until(
            lambda: any(matches(record, expected) for record in self._records(worker)),
            "no such record was stored",
        )

    def _state(self, worker: str) -> Json:
        """Empty if the sidecar does not know the worker."""
        with contextlib.suppress(grpc.RpcError):
            return plain(self._peek(worker).worker)
        return {}

    def _check_state(self, worker: str, expected: Json) -> None:
        found = _until(lambda: self._state(worker), "the sidecar did not learn of the worker")
        require(f"the state of {worker}", found, expected)

    def _records(self, worker: str) -> list[Json]:
        """As `roundabout export` gives them."""
        request = service_pb2.TimelineRequest(scope=service_pb2.Scope(run_id=self._run_id))
        return [
            json.loads(json_line(flatten(record)))
            for page in self._sidecar.stub.Timeline(request)
            for record in page.records
            if record.worker_id == worker
        ]


def _until(look: Callable[[], _Found], complaint: str) -> _Found:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := look()):
        if time.monotonic() > deadline:
            raise Failure(f"{complaint} in {PATIENCE_SECONDS} s")
        time.sleep(0.02)
    return found
