import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import roundabout
from tests.sdk.support import notes
from tests.support.nginx import nginx
from tests.support.process import ROUNDABOUT


def test_every_client_resumes_when_a_sidecar_restarts_behind_nginx(sidecar, tmp_path, monkeypatch):
    with nginx(tmp_path / "nginx", sidecar.address) as address, ThreadPoolExecutor() as pool:
        monkeypatch.setenv("ROUNDABOUT_ADDRESS", address)
        arguments = ["watch", "--from-start", "--json", "--type", "worker_note"]
        watch = subprocess.Popen([*ROUNDABOUT, *arguments], stdout=subprocess.PIPE)
        try:
            subscribed = Event()
            with roundabout.worker("t", worker_id="w", run_id="r") as w:
                assert w.progress("before").wait(20).ok
                outcome = pool.submit(
                    roundabout.supervise,
                    "r/w",
                    on_checkin=lambda _: subscribed.set(),
                    check_in_seconds=0.1,
                    timeout=60,
                )
                assert subscribed.wait(20)
                assert json.loads(watch.stdout.readline())["preview"] == "before"

                sidecar.kill()
                w.progress("during")
                sidecar.start()
                roundabout.steer("r/w", "carry on")
                assert [each.text for each in w.messages(timeout=20)] == ["carry on"]
                w.result(7)

            assert outcome.result().value == 7
            assert json.loads(watch.stdout.readline())["preview"] == "during"
        finally:
            watch.kill()
            watch.communicate()
    assert notes(sidecar) == ["before", "during"]
