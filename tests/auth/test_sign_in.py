import pytest
from playwright.sync_api import expect

from roundabout.v1 import service_pb2 as pb
from tests.auth.support import metadata, new_token
from tests.support.events import Sender
from tests.web.conftest import browser, page  # noqa: F401


def test_the_console_signs_in_and_out(unstarted, page):  # noqa: F811
    agent, token = new_token(), new_token()
    unstarted.tokens.write_text(f"agents worker {agent}\nann viewer {token} acme\n")
    sidecar = unstarted.start("--tokens-file", unstarted.tokens)
    starts = [Sender(owner=owner).started(task=f"{owner} task") for owner in ("acme", "rival")]
    sidecar.stub.Publish(pb.PublishRequest(events=starts), metadata=metadata(agent))

    def sign_in(token):
        page.get_by_label("Token").fill(token)
        page.get_by_role("button", name="Sign in").click()

    page.goto(f"http://{sidecar.web}/")
    sign_in(new_token())
    expect(page.get_by_text("does not know that token")).to_be_visible()
    sign_in(token)
    expect(page.get_by_text("acme task")).to_be_visible()
    expect(page.get_by_text("rival task")).to_have_count(0)
    [cookie] = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Strict")
    assert token not in cookie["value"]

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    page.context.add_cookies([cookie])
    assert page.request.get(f"http://{sidecar.web}/api/runs").status == 401

    sign_in(token)
    expect(page.get_by_text("acme task")).to_be_visible()
    sidecar.tokens.write_text("")
    expect(page.get_by_label("Token")).to_be_visible()


@pytest.mark.parametrize(("role", "offered"), [("viewer", 0), ("supervisor", 1)])
def test_commands_are_offered_only_to_who_may_send_them(unstarted, page, role, offered):  # noqa: F811
    agent, token = new_token(), new_token()
    unstarted.tokens.write_text(f"agents worker {agent}\nann {role} {token}\n")
    sidecar = unstarted.start("--tokens-file", unstarted.tokens)
    question = {"request_id": "q", "question": {"text": "Which region?"}}
    events = [{"run_id": "r", "worker_id": "w", "request": question}]
    sidecar.stub.Publish(pb.PublishRequest(events=events), metadata=metadata(agent))

    page.goto(f"http://{sidecar.web}/")
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()
    for row, names in ((".concern", ("Answer", "Cancel")), (".worker", ("Steer", "Cancel"))):
        expect(page.locator(row)).to_be_visible()
        for name in names:
            expect(page.locator(row).get_by_role("button", name=name)).to_have_count(offered)
