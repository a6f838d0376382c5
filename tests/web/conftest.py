import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.process import need_program

expect.set_options(timeout=20_000)


# Not for the whole session: while Playwright runs, no async test can start its own loop.
@pytest.fixture(scope="module")
def browser():
    chromium = need_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """Fails the test on an uncaught exception or a console error, such as a CSP violation."""
    problems = []

    def note(message):
        # The browser logs refusals and outages by itself, and tests cause those on purpose.
        expected = message.text.startswith("Failed to load resource") or "CORS" in message.text
        if message.type == "error" and not expected:
            problems.append(message.text)

    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        page = context.new_page()
        page.on("console", note)
        page.on("pageerror", lambda error: problems.append(error.stack))
        yield page
    assert not problems
