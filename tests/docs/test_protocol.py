from tests.docs.console import examples
from tests.support.process import need_program


def test_grpcurl_takes_a_worker_from_its_start_to_its_cancel(sidecar):
    need_program("grpcurl")
    steps = examples("docs/protocol.md")
    for step in steps:
        assert "127.0.0.1:7411" in step.command
        command = step.command.replace("127.0.0.1:7411", sidecar.address)
        step._replace(command=command).check(sidecar.env)
    methods = {step.command.rpartition("/")[2] for step in steps}
    assert methods == {"Publish", "Command", "Work", "Peek"}
