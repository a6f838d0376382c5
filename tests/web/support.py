from roundabout.v1 import service_pb2

# So that no alert comes of a test's own slowness. A call's own timeout still counts.
NEVER_STUCK = "[stuck]\ntool_seconds = 600\nsilent_seconds = 600"


def publish(sidecar, *events, acks=()):
    for start in range(0, len(events) or 1, 1000):
        request = service_pb2.PublishRequest(events=events[start : start + 1000], acks=acks)
        response = sidecar.stub.Publish(request)
        assert all(each.status == service_pb2.RECEIPT_STATUS_STORED for each in response.receipts)
    return response


def publish_unseen(sidecar, *events):
    """Runs a stopped sidecar for a moment, on a web port that no page knows."""
    publish(sidecar.start("--web", "127.0.0.1:0"), *events)
    sidecar.kill()


def visit(page, sidecar, path="/"):
    page.goto(f"http://{sidecar.web}{path}")


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()
